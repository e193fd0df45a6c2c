import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from scipy.spatial.transform import Rotation

import volgrid
from tests.ingest.files import noise
from volgrid import Grid
from volgrid.report.cohort.sequences import SequenceScans
from volgrid.store import Scan
from volgrid.store.fields import PlainGrid

AFFINE = np.array([[0, 0, 1.0, 5], [0, 1, 0, 6], [2, 0, 0, 7], [0, 0, 0, 1]])
ODD = {
    "s1/1/mask": "mask off its image",
    "s2/1/mask": "mask off its image",
    "s4/1/T1": "duplicate",
    "s5/1/PET": "units",
    "s6/1/T1": "spacing",
    "s7/1/T1": "orientation",
    "s9/1/mask": "label",
    "s10/1/T1": "values",
}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Twelve subjects, of whom the last has no PET. MR may have any scale. No voxels stay, as none may be read."""
    store = volgrid.create(tmp_path_factory.mktemp("cohort"))
    for at in range(12):
        grid = Grid((6, 10, 12), AFFINE * {6: [9, 1, 1, 1], 7: [1, 1, -1, 1]}.get(at, 1))
        voxels = noise(3)[::-1] if at == 4 else noise(at) * {8: 100.0}.get(at, 1.0)
        voxels[0, 0, 0] = np.nan if at == 10 else voxels[0, 0, 0]
        image = store.write(
            f"s{at}/1/T1", voxels, grid=grid, modality="MR", meta={"site": "<b>A" if at else "B", "age": at}
        )
        if at < 11:
            store.write(
                f"s{at}/1/PET",
                noise(20 + at) / 9,
                grid=Grid(grid.shape, AFFINE),
                modality="PT",
                units="Bq/ml" if at == 5 else "SUV",
            )
        labels = np.zeros(grid.shape, np.uint8)
        labels[1:3, 2:7, 2:7], labels[4, 1:3, 1:6] = 1, 2 * (at % 2)
        store.write(f"s{at}/1/mask", labels, like=image, names={1: "cyst" if at == 9 else "liver", 2: "node"})
        if at in (1, 2):
            store.write(
                f"s{at}/1/mask",
                labels[1:] if at == 1 else labels,
                grid=Grid((4 + at, 10, 12), AFFINE + 90 * np.eye(4, k=3) if at == 1 else np.eye(4)),
            )
    for shard in list(Path(store.url).rglob("c.*")):
        shard.unlink()
    return store


def test_the_counts_ranges_and_outliers(store):
    description = store.describe()
    assert (len(description.subjects), description.lacking("PET"), description.lacking("T1")) == (12, ["s11/1"], [])
    assert sorted((one.key, one.topic) for one in description.outliers) == sorted(ODD.items())
    first = next(one for one in description.sequences if one["name"] == "T1")
    assert (first["spacing_mm"][0], first["shape"][2], first["axes"]) == ([2, 18], [12, 12], {"SAR": 11, "SAL": 1})
    assert [(one["name"], one["scans"]) for one in description.labels] == [("liver", 12), ("node", 6)]
    assert description.labels[0]["volume_ml"] == pytest.approx([0.05, 0.1, 0.9])
    assert [(one["values"], one["range"]) for one in description.metadata] == [
        ({}, [0, 11]),
        ({"<b>A": 11, "B": 1}, None),
    ]
    assert store.describe(site="B").subjects == ["s0"] and not store.describe(site="B").outliers


def test_the_terminal_the_notebook_and_the_page(store, tmp_path, cli):
    shown = cli("describe", store.url, "--out", tmp_path / "cohort.html")
    page, cell = (tmp_path / "cohort.html").read_text(), store.describe()._repr_html_()
    for text in (shown.out, page, cell):
        assert all(name in text for name in (*ODD, "s11/1", "12 subjects", "--copy-grid"))
    assert "<b>" not in page + cell and page.count("data:image/svg+xml") == 5
    assert json.loads(cli("describe", store.url, "--json").out)["lacking"]["PET"] == ["s11/1"]


def test_an_empty_store_and_a_damaged_record(store, tmp_path, cli):
    assert "0 subjects" in cli("describe", volgrid.create(tmp_path / "empty").url, "--out", tmp_path / "x.html").out
    (shutil.copytree(store.url, tmp_path / "copy") / "s0/1/T1/zarr.json").write_text("{")
    assert volgrid.open(tmp_path / "copy").describe().outliers[0][:2] == ("s0/1/T1", "damage")


@given(st.integers(0, 10**6))
def test_a_groups_geometry_is_that_of_its_grids(store, seed):
    record, affine = store["s0/1/T1"]._record, np.eye(4)
    affine[:3, :3] = Rotation.random(random_state=seed).as_matrix() * np.random.default_rng(seed).uniform(-3, 3, 3)
    grid = Grid((6, 10, 12), affine)
    record = replace(record, native=replace(record.native, grid=PlainGrid.of(grid)))
    group = SequenceScans("T1", [Scan(store._storage, "a/1/T1", record)])
    assert group.orientations == [grid.axis_codes] and group.voxels_ml[0] == pytest.approx(grid.voxel_volume_mm3 / 1000)
    np.testing.assert_allclose(group.spacings_mm[0], grid.spacing_mm)
