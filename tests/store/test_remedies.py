"""Each remedy that a message about a damaged group gives is followed, and works."""

import shutil
from pathlib import Path

import pytest

import volgrid
from tests.ingest.files import noise, write_series, write_table
from volgrid.ingest import ingest


def flip(path, at=0.9):
    content = bytearray(path.read_bytes())
    content[int(len(content) * at)] ^= 1
    path.write_bytes(content)


@pytest.fixture
def made(tmp_path):
    """A registered subject with two scans, the first of which has a box."""
    for series in "12":
        write_series(tmp_path / "in", noise(), series=series)
    keys = ingest(tmp_path / "in", tmp_path / "store", register=True).stored
    boxes = write_table(tmp_path / "b.csv", "key,slice,x1,y1,x2,y2", f"{keys[0]},3,1,1,4,4")
    ingest([], tmp_path / "store", annotations=boxes)
    return tmp_path / "store", keys


def group(folder, key, parts):
    return Path(folder, *key.split("/")[:parts], "zarr.json")


@pytest.mark.parametrize("parts", [0, 1, 2, 3], ids=["root", "subject", "session", "scan"])
@pytest.mark.parametrize("damage", [flip, lambda path: flip(path, 0.05), lambda path: path.write_bytes(b"")])
def test_repair_restores_any_group_exactly(made, cli, parts, damage):
    folder, keys = made
    intact = (path := group(folder, keys[0], parts)).read_bytes()
    damage(path)
    found = cli("check", folder)
    assert found.status == 1 and "check --repair" in found.out + found.err
    assert cli("check", folder, "--repair").status == 0 and path.read_bytes() == intact


@pytest.mark.parametrize("parts", [0, 1, 3], ids=["root", "subject", "scan"])
def test_ingesting_again_restores_a_record_with_its_annotations(made, cli, parts):
    folder, keys = made
    flip(group(folder, keys[0], parts))
    assert cli("ingest", folder.with_name("in"), "--store", folder).status == 0
    assert len(volgrid.open(folder)[keys[0]].boxes) == 1 and cli("check", folder).status == 0


@pytest.mark.parametrize("parts", [0, 1, 2], ids=["root", "subject", "session"])
def test_repair_needs_no_copy_above_the_scans(made, cli, parts):
    folder, keys = made
    shutil.rmtree(folder / "_volgrid/copies")
    group(folder, keys[0], parts).unlink()
    found = cli("check", folder)
    assert "check --repair" in found.out + found.err
    repaired = cli("check", folder, "--repair")
    assert repaired.status == 0 and ("day 0 was lost" in repaired.err) == (parts == 1)
    assert ingest(folder.with_name("in"), folder, register=True, reference=keys[0]).unchanged == keys


@pytest.mark.parametrize("remedy", ["ingest", "rm"])
def test_a_scan_without_a_copy_is_listed_around_and_its_loss_is_told(made, cli, remedy):
    folder, keys = made
    shutil.rmtree(folder / "_volgrid/copies")
    flip(group(folder, keys[0], 3))
    listed = cli("ls", folder)
    assert listed.status == 1 and keys[1] in listed.out and keys[0] in listed.err
    assert "ingest its source and its annotations again, or remove it" in cli("check", folder, "--repair").out
    if remedy == "ingest":
        assert "any annotations" in cli("ingest", folder.with_name("in"), "--store", folder, "--register").err
    else:
        cli("rm", folder, keys[0], "--force")
    assert cli("check", folder).status == cli("ls", folder).status == 0


def test_repair_rebuilds_a_damaged_page_of_the_catalog(made, cli):
    folder, keys = made
    flip(*(folder / "_volgrid/catalog").glob("*.page"), 0.5)
    assert "check --repair" in cli("ls", folder).err and cli("check", folder, "--repair").status == 0
    assert volgrid.open(folder).select(modality="CT") == keys
