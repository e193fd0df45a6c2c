"""Training on a GPU: a batch that is augmented there, and nnU-Net's trainer. These figures have no targets."""

import re
import time

import nibabel as nib
import numpy as np
import pytest
import torch
from monai import transforms as mt
from torch.utils.data import DataLoader

import volgrid
from benchmarks.gpu import phantom, sized, wait_for_the_device
from tests.interop.rig import Rig, dice_by_case
from volgrid.data import Augment, PatchDataset, warp_batch
from volgrid_kernels.threads import thread_count

pytestmark = pytest.mark.gpu

SHAPE, SIDE, BATCH, BATCHES = sized((192, 256, 256), (24, 32, 32)), sized(128, 16), 2, sized(48, 2)
SEQUENCES = ["T1", "T2", "FLAIR"]


def test_a_training_batch(gpu, race, record, tmp_path):
    """Two patches of three sequences with their mask, each rotated and zoomed."""
    store, grid = volgrid.create(tmp_path / "store"), volgrid.Grid(SHAPE, np.eye(4))
    volumes = [phantom(SHAPE, seed) for seed in range(len(SEQUENCES))]
    for name, (voxels, _) in zip(SEQUENCES, volumes, strict=True):
        store.write(f"a/1/{name}", voxels, grid=grid, modality="MR")
    store.write("a/1/mask", volumes[0][1], like="a/1/T1", kind="mask")

    def loader(deferred, augment, workers):
        patches = PatchDataset(
            store, SEQUENCES, SIDE, mask="mask", augment=augment, deferred=deferred, patches=BATCH * BATCHES
        )
        return DataLoader(patches, BATCH, num_workers=workers, persistent_workers=workers > 0, pin_memory=gpu == "cuda")

    turned = Augment(rotate=30, zoom=(1 / 1.4, 1 / 0.7))
    blocks, want = (next(iter(loader(deferred, turned, 0))) for deferred in (True, False))
    torch.testing.assert_close(warp_batch(blocks, gpu)["image"].cpu(), want["image"], atol=1e-2, rtol=0)
    resident = {"image": np.stack([voxels for voxels, _ in volumes]), "mask": volumes[0][1][None]}
    resident = {name: torch.from_numpy(array).to(gpu, torch.float32) for name, array in resident.items()}
    ranges = {"rotate_range": [np.pi / 6] * 3, "scale_range": [(-0.3, 0.4)] * 3, "padding_mode": "zeros"}
    affine = mt.RandAffined(
        list(resident), (SIDE,) * 3, 1, mode=("bilinear", "nearest"), cache_grid=True, device=gpu, **ranges
    )

    def finished(make):
        return lambda: (make(), wait_for_the_device())

    peer = finished(lambda: [affine(resident) for _ in range(BATCH)])
    seconds = race(finished(lambda: warp_batch(blocks, gpu)), {"MONAI": peer})
    name = "GPU batch, with its upload: against MONAI's RandAffined on resident volumes"
    record(name, seconds["MONAI"] / seconds["volgrid"], detail=seconds)

    workers = min(thread_count(), sized(8, 1))
    for deferred, where in ((True, "on the device"), (False, "in the workers")):
        batches = loader(deferred, Augment.nnunet(), workers)
        for _ in range(2):  # the first epoch starts the workers
            began = time.perf_counter()
            for batch in batches:
                image = warp_batch(batch, gpu)["image"] if deferred else batch["image"].to(gpu, non_blocking=True)
            wait_for_the_device()
        assert image.device.type == gpu and image.isfinite().all()
        record(
            f"GPU batches, Augment.nnunet() {where}, {workers} workers",
            BATCHES / (time.perf_counter() - began),
            unit="/s",
        )


def test_nnunets_trainer(gpu, record, tmp_path):
    """The second of two short epochs with each loader. nnU-Net's own command must then give the validation's masks."""
    pytest.importorskip("nnunetv2", reason="nnU-Net's trainer needs nnunetv2")
    cases = {}
    for number in range(5):
        cases[f"case{number}"] = paths = [tmp_path / f"{kind}{number}.nii.gz" for kind in ("image", "mask")]
        for path, voxels in zip(paths, phantom(sized((160, 160, 160), (32, 32, 32)), number, shells=2), strict=True):
            nib.Nifti1Image(voxels.T, np.eye(4)).to_filename(path)
    rig = Rig(tmp_path / "rig", cases, {"labels": {"background": 0, "outer": 1, "inner": 2}}, "CT", gpu)
    rig.plan("-c", "3d_fullres", "-np", 2, width=sized(32, 8))
    seconds, environment = {}, {"nnUNet_n_proc_DA": str(min(thread_count(), 12)), "nnUNet_compile": "false"}
    for who, trainer in (("volgrid", "ShortVolgrid"), ("nnU-Net", "ShortStock")):
        printed = rig.train(trainer, "3d_fullres", "2 30", **environment)
        seconds[who] = float(re.findall(r"Epoch time: ([\d.]+) s", printed)[-1])
    record(
        "GPU, an epoch of nnU-Net's trainer: against its own loader",
        seconds["nnU-Net"] / seconds["volgrid"],
        detail=seconds,
    )
    theirs = rig.predict("ShortVolgrid", "3d_fullres", tmp_path / "theirs", nnUNet_compile="false")
    ours = rig.results("ShortVolgrid", "3d_fullres") / "fold_0/validation"
    assert min(dice_by_case(ours, rig.raw / "labelsTr").values()) > 0.3, "the model has learnt nothing"
    least = min(dice_by_case(theirs, ours).values())
    record("GPU, nnU-Net's validation: the least Dice with its own masks", 100 * least, at_least=99, unit="%")
