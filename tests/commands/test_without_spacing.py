"""A scan without a spacing has no millimetres."""

import polars as pl
import pytest

import volgrid
from tests.lesion_cohort import SHAPE, balls
from volgrid.ingest import ingest


@pytest.fixture
def store(tmp_path):
    store = volgrid.create(tmp_path / "store")
    for number in range(3):
        mask = balls(SHAPE, [(7, 20, 10 + 10 * number)], [(2, 5, 5)])
        store.write(f"p{number}/1/T1", mask * 90.0 + 10, grid=volgrid.Grid.unoriented(SHAPE), kind="image")
        store.write(f"p{number}/1/mask", mask, like=f"p{number}/1/T1", names={1: "tumour"})
    assert not ingest([], store.url, boxes_from="mask").failed
    return store.url


def test_a_table_of_its_boxes_has_only_voxels(store, cli, tmp_path):
    assert cli("export", store, "*/T1", tmp_path / "boxes.csv").status == 0
    table = pl.read_csv(tmp_path / "boxes.csv")
    assert table["x1"].count() == len(table) > 0
    assert table.select("^.*_mm$").count().row(0) == (0,) * 6
    assert not ingest([], store, annotations=tmp_path / "boxes.csv", box_set="back").failed


def test_its_questions_state_no_size(store, cli, tmp_path):
    assert cli("questions", store, "--out", tmp_path / "q.jsonl").status == 0
    text = (tmp_path / "q.jsonl").read_text()
    assert "A finding (tumour) lies" in text and " mm" not in text


def test_its_export_says_so(store, cli, tmp_path):
    assert "p0/1/T1 has no spacing" in cli("export", store, "p0/1/T1", tmp_path / "t1.nii.gz").err
