from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import volgrid
from volgrid.data import Augment, PatchDataset, VolumeDataset
from volgrid.errors import InputError

pytestmark = pytest.mark.torch

SLOPE = np.array([3.0, -2.0, 1.0])


@pytest.fixture
def store(tmp_path):
    """An oblique scan whose value is linear in millimetres, which no number of interpolations changes."""
    affine = np.eye(4)
    affine[:3] = np.c_[Rotation.from_euler("xy", [10, 20], degrees=True).as_matrix() * (3, 0.7, -0.7), (5, -9, 2)]
    store, grid = volgrid.create(tmp_path / "store"), volgrid.Grid((20, 81, 90), affine)
    ramp = (grid.to_mm(np.indices(grid.shape).reshape(3, -1).T) @ SLOPE).reshape(grid.shape)
    store.write("p/1/ramp", ramp.astype("f4"), grid=grid)
    store.write(
        "p/1/mask", np.pad(np.full((6, 21, 20), 7, "u1"), ((7, 7), (30, 30), (35, 35))), like="p/1/ramp", kind="mask"
    )
    store.write("q/1/thick", np.zeros((4, 4, 4), "i2"), grid=volgrid.Grid.unoriented((4, 4, 4), (3, 2, 2)))
    return store


def test_patches_come_from_the_level_and_lie_where_their_affine_says(store):
    options = {"subjects": ["p"], "normalise": None}
    before = VolumeDataset(store, ["ramp"], mask="mask", spacing=(3, 1.5, 1.5), **options)[0]
    assert store.coarsen(1.5) == ["p/1/mask", "p/1/ramp"]
    for shard in Path(store["p/1/ramp"].url).glob("c.*"):  # so that only the level can be read
        shard.unlink()
    after = VolumeDataset(store, ["ramp"], mask="mask", spacing=(3, 1.5, 1.5), **options)[0]
    np.testing.assert_allclose(after["image"], before["image"], atol=1e-3)
    assert after["mask"].equal(before["mask"]) and after["mask"].any()
    options |= {"mask": "mask", "sampling": "lesions", "augment": Augment(rotate=30)}
    for item in PatchDataset(store, ["ramp"], 8, spacing=2, orientation="SAR", **options):
        places = volgrid.Grid((8, 8, 8), item["affine"].numpy()).to_mm(np.indices((8, 8, 8)).reshape(3, -1).T)
        np.testing.assert_allclose(item["image"].ravel(), places @ SLOPE, atol=1e-2)
    with pytest.raises(volgrid.errors.DamageError):
        VolumeDataset(store, ["ramp"], subjects=["p"], spacing=(3, 1, 1))[0]


def test_a_level_is_ome_zarr_and_follows_its_scan(store, cli):
    import yaozarrs
    import zarr

    def levels(key):
        return zarr.open_group(f"{store.url}/{key}", mode="r").attrs["ome"]["multiscales"][0]["datasets"]

    store.coarsen(1.4)
    store.rename("p", "r")
    yaozarrs.validate_zarr_store(f"{store.url}/r/1/ramp")
    scale, shift = levels("r/1/ramp")[1]["coordinateTransformations"]
    native = levels("r/1/ramp")[0]["coordinateTransformations"][1]["translation"]
    assert scale["scale"] == [3, 1.4, 1.4]
    np.testing.assert_allclose(np.subtract(shift["translation"], native), [0, 0, 0.35], atol=1e-5)
    assert cli("check", store.url).status == 0
    store.write("r/1/mask", store["r/1/mask"][...] * 2, like="r/1/ramp", kind="mask")
    assert len(levels("r/1/mask")) == 2
    assert store.coarsen(None) == [] and len(levels("r/1/ramp")) == 1
    with pytest.raises(InputError, match="millimetres above 0"):
        store.coarsen(-1)
