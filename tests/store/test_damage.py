"""A damaged store gives errors, never wrong voxels, and `volgrid check` finds the damage."""

import shutil
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import google_crc32c
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

import volgrid
from tests.ingest.files import noise, write_nifti, write_table
from volgrid import DamageError, InputError, VolgridError
from volgrid.ingest import ingest
from volgrid.store import commits, layout
from volgrid.store.check import check

VOXELS = noise(shape=(6, 70, 20))
INDEX_BYTES = 4 * 16


@pytest.fixture(scope="module")
def scan(stored):
    return stored(VOXELS)


@contextmanager
def holding(path, content):
    intact = path.read_bytes()
    path.write_bytes(content)
    try:
        yield
    finally:
        path.write_bytes(intact)


def sealed(content):
    return bytes(content) + google_crc32c.value(bytes(content)).to_bytes(4, "little")


@settings(max_examples=150)
@given(data=st.data(), cut=st.booleans())
def test_a_flipped_bit_or_a_cut_in_a_shard_is_an_error(scan, data, cut):
    content = bytearray((shard := Path(scan.url, "c.0.0.0")).read_bytes())
    at = data.draw(st.integers(0, INDEX_BYTES + 24) | st.integers(0, len(content) - 1))
    content[at] ^= 1 << data.draw(st.integers(0, 7))
    with holding(shard, content[:at] if cut else content), pytest.raises(DamageError, match=r"c\.0\.0\.0 is damaged"):
        scan[...]


@settings(max_examples=150)
@given(entry=st.integers(0, 7), value=st.integers(0, 99) | st.integers(0, 2**64 - 1) | st.just(2**64 - 1))
def test_a_wrong_index_with_a_right_checksum_is_an_error(scan, entry, value):
    content = (shard := Path(scan.url, "c.0.0.0")).read_bytes()
    index = np.frombuffer(content[:INDEX_BYTES], "<u8").copy()
    index[entry] = value + (value == int(index[entry]))
    rest = content[INDEX_BYTES + 4 :] + b"!"  # or too long a last chunk would be read as it is
    with holding(shard, sealed(index.tobytes()) + rest), pytest.raises(DamageError):
        scan[...]


@pytest.mark.parametrize("field", [0, 4, 8, 12, 16])
def test_a_wrong_blosc_header_with_a_right_checksum_is_an_error(scan, field):
    content = bytearray((shard := Path(scan.url, "c.0.0.0")).read_bytes())
    start, length = np.frombuffer(content[:16], "<u8").tolist()
    content[start + field : start + field + 4] = b"\x7f\x7f\x00\x7f"
    content[start : start + length] = sealed(content[start : start + length - 4])
    with holding(shard, content), pytest.raises(DamageError):
        scan[...]


@settings(max_examples=300)
@given(data=st.data(), cut=st.booleans())
def test_check_finds_a_flipped_bit_or_a_cut_in_any_file(scan, data, cut):
    folder = Path(scan.url).parents[3]
    files = [*sorted((folder / "a").rglob("*.*")), folder / "zarr.json", *folder.glob("_volgrid/catalog/*.page")]
    content = bytearray((path := data.draw(st.sampled_from(files))).read_bytes())
    at = data.draw(st.integers(0, len(content) - 1))
    content[at] ^= 1 << data.draw(st.integers(0, 4))  # bit 5 can turn an exponent's e into E, which changes nothing
    with holding(path, content[:at] if cut else content):
        with suppress(VolgridError):
            np.testing.assert_array_equal(volgrid.open(folder)["a/1/x"][...], VOXELS)
        with suppress(VolgridError) if path == folder / "zarr.json" else nullcontext():  # then it cannot be opened
            assert check(volgrid.open(folder)).problems


@pytest.mark.parametrize("change", [{"path": "../../b"}, {"dtype": "object"}, {"chunks": (0, 1, 1)}])
def test_a_record_cannot_point_outside_its_scan_or_to_other_than_numbers(stored, change):
    scan = stored(VOXELS)
    native = replace(scan._record.native, layout=replace(scan._record.native.layout, **change))
    commits.swap(scan._storage, scan.key, type(scan._record), lambda record: replace(record, native=native))
    with pytest.raises(DamageError, match=next(iter(change))):
        volgrid.open(scan._storage.url)[scan.key]


def test_check_names_damage_and_force_repairs_it(tmp_path, cli):
    store, command = tmp_path / "store", ("ingest", tmp_path / "in", "--store", tmp_path / "store")
    for name in "xy":
        write_nifti(tmp_path / f"in/a/{name}.nii", VOXELS)
    cli(*command)
    assert cli("check", store) == (0, "Scans checked: 2. Problems: 0.\n", "")
    Path(volgrid.open(store)["a/1/y"].url, "c.0.0.0").unlink()
    found = cli("check", store)
    assert found.status == 1 and "a/1/y: " in found.out and "a/1/x" not in found.out and "--force" in found.out
    assert cli("export", store, "a/1/y", tmp_path / "y.nii").status == 1 and not (tmp_path / "y.nii").exists()
    cli(*command, "--force")
    assert cli("check", store).status == 0


def test_check_finds_grids_that_disagree_and_boxes_outside(tmp_path):
    write_nifti(tmp_path / "x.nii")
    write_nifti(tmp_path / "m.nii")
    manifest = write_table(tmp_path / "m.csv", "subject,session,sequence,path,mask_of", "a,1,x,x.nii,", "a,1,m,m.nii,x")
    boxes = write_table(tmp_path / "b.csv", "key,slice,x1,y1,x2,y2", "a/1/x,5,1,1,4,4")
    ingest(manifest, tmp_path / "store", annotations=boxes)
    store = volgrid.open(tmp_path / "store")
    assert not check(store).problems
    write_nifti(tmp_path / "x.nii", noise(shape=(3, 10, 12)), np.eye(4) + 90 * np.eye(4, k=3))
    ingest(manifest, tmp_path / "store")
    problems = "\n".join(check(store).problems)
    assert "a/1/m: the mask's" in problems and "1 of its 1 boxes reach outside" in problems
    with pytest.raises(InputError, match="another grid"):
        _ = store["a/1/x"].boxes


def test_repair_rebuilds_the_catalog_and_sweeps_only_old_unused_arrays(tmp_path):
    folder = tmp_path / "store"
    for seed, key in enumerate(["a/1/x", "b/1/x", "c/1/x", "a/1/x"]):
        ingest(write_nifti(tmp_path / "x.nii", noise(seed)), folder, key=key)
    shutil.rmtree(folder / "b")
    assert "b/1/x: the catalog lists it" in check(volgrid.open(folder)).problems[0]
    assert check(volgrid.open(folder), repair=True).files_removed == 0
    swept = check(volgrid.open(folder), repair=True, grace_hours=0)
    assert (swept.files_removed, swept.problems) == (2, [])
    assert list(volgrid.open(folder)) == ["a/1/x", "c/1/x"]
    np.testing.assert_array_equal(volgrid.open(folder)["a/1/x"][...], noise(3))
    shutil.rmtree(folder / "_volgrid/catalog")
    assert list(volgrid.open(folder)) == ["a/1/x", "c/1/x"]


def test_a_newer_format_is_refused_by_name(tmp_path, monkeypatch, cli):
    with monkeypatch.context() as patch:
        patch.setattr(layout, "FORMAT", 5)
        ingest(write_nifti(tmp_path / "x.nii"), tmp_path / "store", key="a/1/x")
    for command in (["ls"], ["check"], ["ingest", tmp_path / "x.nii", "--store"]):
        refused = cli(*command, tmp_path / "store")
        assert refused.status == 2 and "store format 5" in refused.err and "Upgrade" in refused.err
