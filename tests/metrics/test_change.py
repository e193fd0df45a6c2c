from types import SimpleNamespace

import nibabel as nib
import numpy as np
import polars as pl
import pytest
from scipy import ndimage

import volgrid
from volgrid.errors import InputError
from volgrid.geometry import Grid
from volgrid.metrics.masks.change import lesion_changes

GRID = Grid.unoriented((1, 1, 34), (3, 1, 0.5))
EXACT = {"error_mm": 0, "least_mm3": 0}


def row(text):
    return np.array([[[int(cell) for cell in text.replace(".", "0")]]])


BEFORE = row("11..11111...11...1111..11.11..1...")
AFTER = row("....111111..1111..1....11111..2..1")


def test_each_lesion_gets_its_status_and_volumes():
    changes = lesion_changes(BEFORE, AFTER, GRID, **EXACT)
    assert [(c.status, c.label, c.before, c.after) for c in changes] == [
        ("resolved", 1, (0,), ()),
        ("stable", 1, (1,), (0,)),
        ("grown", 1, (2,), (1,)),
        ("shrunk", 1, (3,), (2,)),
        ("grown", 1, (4, 5), (3,)),
        ("resolved", 1, (6,), ()),
        ("new", 2, (), (4,)),
        ("new", 1, (), (5,)),
    ]
    assert (changes[4].before_mm3, changes[4].after_mm3) == pytest.approx((6, 7.5))
    assert changes[2].corners == (12, 0, 0, 16, 1, 1)
    assert lesion_changes(BEFORE, AFTER, GRID, tolerance=0.1, **EXACT)[1].status == "grown"


def test_visits_without_lesions():
    assert lesion_changes(BEFORE * 0, AFTER * 0, GRID) == []
    assert {change.status for change in lesion_changes(BEFORE * 0, AFTER, GRID, **EXACT)} == {"new"}


def test_masks_must_share_a_known_grid():
    shifted = Grid(GRID.shape, GRID.affine + np.eye(4, k=3) * 0.25, oriented=False)
    with pytest.raises(InputError, match=r"0\.25 mm apart.*--register"):
        lesion_changes(SimpleNamespace(grid=GRID), SimpleNamespace(grid=shifted))
    with pytest.raises(InputError, match="need the masks' grid"):
        lesion_changes(BEFORE, AFTER)
    with pytest.raises(InputError, match="not both on the grid"):
        lesion_changes(BEFORE, AFTER[..., 1:], GRID)


def test_one_slice_without_a_thickness_has_no_volumes():
    with pytest.raises(InputError, match="one slice with no stated thickness"):
        lesion_changes(BEFORE, AFTER, Grid.unoriented(GRID.shape, (1, 1, 0.5)))


@pytest.fixture(scope="module")
def real(shared_data):
    """A real mask of MS lesions, cut to the box round them."""
    image = nib.load(shared_data / "scans/ms-longitudinal/gt.nii.gz")
    mask = np.asarray(image.dataobj).T > 0
    mask = np.pad(mask[ndimage.find_objects(mask.view(np.uint8))[0]], 4)
    return mask, Grid(mask.shape, image.affine[:, [2, 1, 0, 3]])


def moved(mask, seed, order):
    """By fractions of a voxel, which differ across the mask."""
    rng = np.random.default_rng(seed)
    tilt = np.eye(3) + rng.uniform(-0.5, 0.5, (3, 3)) / mask.shape
    return ndimage.affine_transform(mask.astype("f4"), tilt, rng.uniform(-0.6, 0.6, 3), order=order) >= 0.5


@pytest.mark.parametrize("order", [0, 1])
def test_a_real_mask_that_only_moved_has_not_changed(real, order):
    (mask, grid), exact = real, set()
    for seed in range(8):
        after = moved(mask, seed, order)
        assert {change.status for change in lesion_changes(mask, after, grid)} <= {"stable", "too_small"}, seed
        exact |= {change.status for change in lesion_changes(mask, after, grid, **EXACT)}
    assert exact > {"stable"}


def test_true_changes_of_a_real_mask_are_found_through_the_move(real, cli, tmp_path):
    mask, grid = real
    parts = ndimage.label(mask, np.ones((3, 3, 3)))[0]
    gone, grown = np.argsort(-np.bincount(parts.ravel()))[2:4]
    after = mask & (parts != gone) | ndimage.binary_dilation(parts == grown, np.ones((1, 5, 5)))
    after[1:3, 1:6, 1:6] = True
    store = volgrid.create(tmp_path / "store")
    for visit, voxels in enumerate((mask, moved(after, 0, 1))):
        store.write(f"a/{visit}/lesions", voxels, grid=grid, names={1: "=plaque"})
    outcome = cli("change", store.url, "a/0/lesions", "a/1/lesions", "--out", tmp_path / "change.csv")
    assert outcome.status == 0 and "1 new, 1 grown, 1 resolved" in outcome.out
    table = pl.read_csv(tmp_path / "change.csv")
    resolved = table.row(by_predicate=pl.col("status") == "resolved", named=True)
    assert resolved["before_mm3"] == pytest.approx((parts == gone).sum() * grid.voxel_volume_mm3, abs=0.1)
    places = np.argwhere(parts == gone)
    middle = grid.to_mm((places.min(axis=0) + places.max(axis=0)) / 2)
    assert [resolved[f"{axis}_mm"] for axis in ("right", "anterior", "superior")] == pytest.approx(middle, abs=0.1)
    assert resolved["label"] == "'=plaque"
    store.write("a/0/T1", mask.astype("i2"), grid=grid, kind="image")
    assert "not a mask" in cli("change", store.url, "a/0/T1", "a/1/lesions", "--out", tmp_path / "x.csv").err
