"""Faults come first, by kind, and what is normal for a modality is no outlier."""

import json
import shutil

import nibabel
import numpy as np
import pytest
from msgspec.structs import replace

import volgrid
from tests.report.browser import LAPTOP, PHONE, browser, in_sight, overflowing  # noqa: F401
from volgrid import Grid
from volgrid.ingest import ingest
from volgrid.report.cohort import description as descriptions
from volgrid.store import Scan

# ruff: noqa: F811

SHAPE = (6, 10, 12)
PLANTED = [
    ("hippocampus_003/1/label", "mask off its image"),
    ("hippocampus_001/1/label", "empty mask"),
    ("hippocampus_007/1/image", "duplicate"),
    ("hippocampus_044/1/image", "spacing"),
    ("hippocampus_065/1/image", "values"),
    ("hippocampus_075/1/label", "label"),
]


def found(description):
    return [(one.key, one.topic) for one in description.outliers]


def grid(spacing=(2, 1, 1), shape=SHAPE):
    return Grid(shape, np.diag([*spacing[::-1], 1.0])[:, [2, 1, 0, 3]])


def body(seed, shape=SHAPE):
    """In Hounsfield units: soft tissue, with air beside it."""
    voxels = np.random.default_rng(seed).normal(40, 30, shape)
    voxels[:, :3] = -1000
    return voxels


def lesion(voxels, shape=SHAPE):
    return (np.arange(np.prod(shape)) < voxels).reshape(shape)


@pytest.fixture(scope="module")
def hippocampus(shared_data, tmp_path_factory):
    """The description of the cohort as it is, and its store after faults were planted in its files."""
    folder = tmp_path_factory.mktemp("hippocampus")
    files = shutil.copytree(shared_data / "hippocampus", folder / "files", copy_function=shutil.copyfile)
    assert not ingest(files, folder / "store", workers=1).failed
    clean = volgrid.describe(folder / "store")

    def change(name, number, voxels=lambda same: same, affine=lambda same: same):
        path = files / f"{name}Tr/hippocampus_{number:03}.nii.gz"
        scan = nibabel.load(path)
        nibabel.Nifti1Image(voxels(np.asarray(scan.dataobj)), affine(scan.affine)).to_filename(path)

    change("labels", 1, voxels=np.zeros_like)
    change("labels", 3, affine=lambda affine: affine + 5 * np.eye(4, k=3))
    change("images", 65, voxels=np.zeros_like)
    change("labels", 75, voxels=lambda labels: np.where(labels == 2, 7, labels))
    for name in ("images", "labels"):
        shutil.copyfile(files / f"{name}Tr/hippocampus_006.nii.gz", files / f"{name}Tr/hippocampus_007.nii.gz")
        change(name, 44, affine=lambda affine: affine @ np.diag([1, 1, 2, 1]))
    assert not ingest(files, folder / "planted", workers=1).failed
    return clean, folder / "planted"


@pytest.mark.slow
def test_the_hippocampus_cohort_has_only_the_faults_that_are_planted(hippocampus, cli):
    clean, planted = hippocampus
    assert clean.outliers == [] and "Faults: none found" in clean.headline
    assert found(volgrid.describe(planted)) == PLANTED
    headline, *tables = cli("describe", planted).out.split("\n\n")
    assert "Faults: mask off its image (1), empty mask (1), duplicate (1)" in headline
    for table, (key, topic) in zip(tables, PLANTED, strict=False):
        assert table.startswith(f"Fault: {topic}\n") and key in table


@pytest.mark.slow
@pytest.mark.parametrize("size", [LAPTOP, PHONE])
def test_the_page_leads_with_the_faults(hippocampus, tmp_path, browser, size):
    volgrid.describe(hippocampus[1]).save(tmp_path / "cohort.html")
    page = browser.new_page(viewport={"width": size[0], "height": size[1]})
    page.goto((tmp_path / "cohort.html").as_uri())
    assert page.locator("h3").all_inner_texts()[:7] == [*(f"Fault: {topic}" for _, topic in PLANTED), "Sequences"]
    assert in_sight(page.get_by_text("hippocampus_001/1/label"), page.get_by_text("it is empty"))
    assert overflowing(page) == []
    page.close()


@pytest.mark.parametrize("modality", ["CT", None])
def test_a_ct_that_is_not_in_hounsfield_units_is_a_fault(tmp_path, modality):
    store, scans = volgrid.create(tmp_path), [body(seed) for seed in range(12)]
    scans[0] += 1024
    scans[1] = np.clip(scans[1], 0, 255)
    scans[2] = (scans[2] - scans[2].mean()) / scans[2].std()
    scans[3] += 1024
    scans[3][:, 0] = -2000  # outside the field of view
    scans[4] *= 10
    for at, voxels in enumerate(scans):
        store.write(f"s{at}/1/image", voxels, grid=grid(), kind="image", modality=modality)
    assert found(store.describe()) == [(f"s{at}/1/image", "units") for at in range(5)]


@pytest.mark.parametrize(
    ("modality", "units", "scaled", "listed"),
    [("MR", None, 1, 0), ("MR", "ms", 1, 1), ("PT", None, 3, 3), (None, None, 1, 1), (None, None, 3, 0)],
)
def test_a_scale_is_compared_only_where_values_have_one(tmp_path, modality, units, scaled, listed):
    store = volgrid.create(tmp_path)
    for at in range(10):
        voxels = np.abs(body(at)) * (300 if at < scaled else 1)
        store.write(f"s{at}/1/image", voxels, grid=grid(), kind="image", modality=modality, units=units)
    assert found(store.describe()) == [(f"s{at}/1/image", "intensity") for at in range(listed)]


def test_a_store_of_masks_tells_a_wrong_spacing_from_another_resolution(tmp_path):
    store = volgrid.create(tmp_path / "store")
    for at in range(12):
        own = {0: grid((4, 1, 1)), 1: grid((0.25, 1, 1), (48, 10, 12))}.get(at, grid())
        store.write(f"s{at}/1/mask", lesion({2: 0, 4: 103}.get(at, 100 + at), own.shape), grid=own)
    description = store.describe()
    faults = [("s2/1/mask", "empty mask"), ("s4/1/mask", "duplicate"), ("s0/1/mask", "spacing")]
    assert found(description) == [*faults, ("s1/1/mask", "resolution")]
    assert [one[:2] for one in description.faults] == faults
    description.save(tmp_path / "cohort.html")
    assert 'alt="Slice spacing, mm"' in (tmp_path / "cohort.html").read_text()


@pytest.mark.parametrize(("others", "listed"), [([0.8] * 9, [("s0/1/CT", "spacing")]), ([0.78, 0.8, 0.82] * 3, [])])
def test_a_smaller_field_of_view_is_no_fault_where_the_spacing_varies(tmp_path, others, listed):
    store = volgrid.create(tmp_path)
    for at, step in enumerate([0.5, *others]):
        store.write(f"s{at}/1/CT", body(at), grid=grid((2, step, step)), kind="image", modality="CT")
    assert found(store.describe()) == listed


def test_scans_without_a_spacing_have_no_millimetres(tmp_path, cli):
    store = volgrid.create(tmp_path / "store")
    for at in range(6):
        image = store.write(f"s{at}/1/image", np.abs(body(at)), grid=Grid.unoriented(SHAPE), kind="image")
        store.write(f"s{at}/1/mask", lesion(300 + at if at else 3), like=image)
    shown = cli("describe", store.url, "--out", tmp_path / "cohort.html").out
    assert "label 1 has 3 voxels" in shown and " ml" not in shown and "1 × 1 × 1" not in shown
    page = (tmp_path / "cohort.html").read_text()
    assert 'mm">' not in page and 'ml">' not in page and "Voxels of each label" in page
    assert "1×1×1" not in store._repr_html_()
    whole = json.loads(cli("describe", store.url, "--json").out)
    assert [one["spacing_mm"] for one in whole["sequences"]] == [None, None]
    assert [(one["volume_ml"], one["volume_voxels"]) for one in whole["labels"]] == [(None, [3, 302.5, 305])]

    image = store.write("t/1/image", np.abs(body(9)), grid=Grid.unoriented(SHAPE, (9, 9, 9)), kind="image")
    store.write("t/1/mask", lesion(299), like=image)
    assert found(store.describe()) == [("s0/1/mask", "label volume")]
    assert "9 × 9 × 9, and unknown in 6" in cli("describe", store.url).out


def test_thousands_of_one_fault_do_not_bury_another(tmp_path, monkeypatch, cli):
    store = volgrid.create(tmp_path / "store")
    image = store.write("a/1/CT", body(0), grid=grid(), kind="image", modality="CT")._record
    blank = replace(image, native=replace(image.native, stats=replace(image.native.stats, max=-1000.0, std=0.0)))
    records = {f"s{at}/1/CT": image if at else blank for at in range(5000)}
    scans = {key: Scan(store._storage, key, record) for key, record in records.items()}
    monkeypatch.setattr(descriptions, "read_scans", lambda *_: (scans, {}))
    lines = cli("describe", store.url).out.splitlines()
    assert "Faults: duplicate (4,998), values (1)." in lines[0]
    assert lines.index("Fault: values") < 30 and len(lines) < 60
