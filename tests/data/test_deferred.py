"""Batches that are warped and augmented on a device."""

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from torch.utils.data import DataLoader

import volgrid
from tests.ingest.files import noise, write_nifti
from volgrid import InputError
from volgrid.data import Augment, PatchDataset, warp_batch
from volgrid.ingest import ingest

pytestmark = pytest.mark.torch

EVERY_STEP_BUT_NOISE = {
    "rotate": 30,
    "zoom": (0.7, 1.4),
    "flip": True,
    "elastic": 3,
    "blur": 1,
    "low_resolution": 0.5,
    "contrast": (0.75, 1.25),
    "gamma": (0.7, 1.5),
}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """On an oblique grid, with a scaled T1. The last subject is smaller than a patch, healthy, and has no T2."""
    folder, affine = tmp_path_factory.mktemp("deferred"), np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xz", [10, 20], degrees=True).as_matrix() * [-1, 1, 2]
    for seed, shape in enumerate([(20, 48, 64), (20, 48, 64), (6, 30, 64)]):
        mask = np.zeros(shape, np.uint8)
        mask[7:12, 16:25, 27:40] = 3
        write_nifti(folder / f"in/s{seed}/T1.nii", noise(seed, shape), affine, slope=2.5, intercept=-100)
        write_nifti(folder / f"in/s{seed}/mask.nii", mask, affine)
        if mask.any():
            write_nifti(folder / f"in/s{seed}/T2.nii", noise(seed + 9, shape, np.float32) ** 2, affine)
    assert not ingest(folder / "in", folder / "store").failed
    return volgrid.open(folder / "store")


@pytest.mark.parametrize("options", [{}, {"spacing": 1.3, "augment": Augment(**EVERY_STEP_BUT_NOISE, probability=0.6)}])
def test_a_deferred_batch_is_the_batch_that_the_kernel_gives(store, options, any_device):
    options = options | {"mask": "mask", "boxes": "mask", "missing": "zeros", "patches": 3, "sampling": "lesions"}
    ready, deferred = (
        DataLoader(PatchDataset(store, ["T1", "T2"], (9, 32, 20), deferred=later, **options), 5, num_workers=later)
        for later in (False, True)
    )
    for want, blocks in zip(ready, deferred, strict=True):
        assert blocks["blocks"][0].images[0].voxels.dtype == torch.int16
        got = warp_batch(blocks, any_device)
        assert got.keys() == want.keys() and got["image"].device.type == any_device
        torch.testing.assert_close(got["image"].cpu(), want["image"], atol=1e-3, rtol=0)
        torch.testing.assert_close(got["mask"].cpu(), want["mask"])
        assert torch.equal(got["affine"], want["affine"])
        np.testing.assert_array_equal(got["boxes"].corners, want["boxes"].corners)
    with pytest.raises(InputError, match="deferred=True"):
        warp_batch(want, any_device)
