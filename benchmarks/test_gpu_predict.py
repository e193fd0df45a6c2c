"""Large CTs from their files to their masks' files on a GPU, against MONAI. The targets are for an H100."""

import itertools
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import nibabel as nib
import numpy as np
import pytest
import torch
from monai import transforms as mt
from monai.data import MetaTensor
from monai.inferers import sliding_window_inference
from monai.networks.nets import DynUNet

import volgrid
from benchmarks.gpu import busy_share, phantom, sized, wait_for_the_device
from volgrid.data import PatchDataset, Recipe, predict, save_model, warp_batch

pytestmark = pytest.mark.gpu

SHAPE, SIDE, CASES, STEPS = sized((400, 512, 512), (40, 64, 64)), sized(128, 16), sized(24, 3), sized(80, 40)
FILTERS = sized([32, 64, 128, 256, 320, 320], [8, 16, 16])
CLASSES, NATIVE_MM, SPACING_MM, WINDOW, THREADS = 25, 0.7, 1.5, (-1000, 1000), 8


def trained(patches, device):
    """nnU-Net's usual network, trained for enough steps that its masks are not noise."""
    torch.manual_seed(0)
    strides = [1] + [2] * (len(FILTERS) - 1)
    network = DynUNet(3, 1, CLASSES, [3] * len(FILTERS), strides, strides[1:], FILTERS).to(device)
    optimiser = torch.optim.Adam(network.parameters(), 0.003)
    batches = [warp_batch(blocks, device) for blocks in torch.utils.data.DataLoader(patches, 2)]
    for batch in itertools.islice(itertools.cycle(batches), STEPS):
        optimiser.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            torch.nn.functional.cross_entropy(network(batch["image"]), batch["mask"][:, 0].long()).backward()
        optimiser.step()
    return network.eval()


@torch.no_grad()
def with_monai(network, paths, out, device):
    """Its resampling runs on the device too, in float32, and threads read and write the files beside it."""
    load, scale = mt.LoadImage(ensure_channel_first=True, dtype=np.int16), mt.ScaleIntensityRange(*WINDOW, 0, 1, True)
    forth, back = mt.Spacing(SPACING_MM, dtype=torch.float32), mt.SpatialResample(dtype=torch.float32)
    out.mkdir(exist_ok=True)
    with ThreadPoolExecutor(THREADS) as readers, ThreadPoolExecutor(THREADS) as writers, tuned_cudnn():
        written, coming = [], deque(readers.submit(load, path) for path in paths[:THREADS])
        for number, path in enumerate(paths):
            image = coming.popleft().result().to(device)
            coming.extend(readers.submit(load, later) for later in paths[number + THREADS :][:1])
            resampled = scale(forth(image))
            slices_first = resampled.as_tensor().permute(0, 3, 2, 1).contiguous()  # as the network was trained
            with torch.autocast(device, enabled=device == "cuda"):
                scores = sliding_window_inference(slices_first[None], SIDE, 2, network, 0.25, "gaussian")[0]
            scores = MetaTensor(scores.float().permute(0, 3, 2, 1), resampled.affine)
            mask = back(scores, image.affine, image.shape[1:]).as_tensor().max(0).indices.byte().cpu().numpy()
            written.append(
                writers.submit(nib.Nifti1Image(mask, image.affine.cpu().numpy()).to_filename, out / path.name)
            )
        for one in written:
            one.result()


def tuned_cudnn():
    return torch.backends.cudnn.flags(enabled=True, benchmark=True)


def test_large_cts_with_25_classes(gpu, record, tmp_path):
    """Wall time, once each, after a warm-up on two cases. Both run two windows at a time, in half precision."""
    (voxels, labels), affine = phantom(SHAPE, shells=CLASSES - 1), np.diag([NATIVE_MM] * 3 + [1])
    store = volgrid.create(tmp_path / "store")
    store.write("a/1/CT", voxels, grid=volgrid.Grid(SHAPE, affine[:, [2, 1, 0, 3]]), modality="CT")
    store.write("a/1/shells", labels, like="a/1/CT", kind="mask")
    recipe = Recipe.fit(store, ["CT"], mask="shells", spacing=SPACING_MM, size=SIDE, normalise=WINDOW, quiet=True)
    network = trained(PatchDataset(store, recipe=recipe, mask="shells", deferred=True, patches=16), gpu)
    save_model(tmp_path / "model", network, recipe)
    nib.Nifti1Image(voxels.T, affine).to_filename(tmp_path / "CT.nii.gz")
    (tmp_path / "in").mkdir()
    paths = [tmp_path / f"in/case{number:02}.nii.gz" for number in range(CASES)]
    for path in paths:
        path.symlink_to(tmp_path / "CT.nii.gz")

    runs = {
        "volgrid": lambda some: predict(tmp_path / "model", some, out=tmp_path / "volgrid", device=gpu, resume=False),
        "MONAI": lambda some: with_monai(network, some, tmp_path / "MONAI", gpu),
    }
    seconds = {}
    for who, run in runs.items():
        run(paths[:2])
        wait_for_the_device()
        began = time.perf_counter()
        run(paths)
        wait_for_the_device()
        seconds[who] = (time.perf_counter() - began) / CASES
    record("GPU predict, a large CT: against MONAI", seconds["MONAI"] / seconds["volgrid"], at_least=3, detail=seconds)
    record("GPU predict: the device is busy", 100 * busy_share(lambda: runs["volgrid"](paths)), at_least=80, unit="%")

    # MONAI's grid starts at the first voxel, and volgrid's has the scan's centre, so the borders of labels differ.
    ours, theirs = (np.asarray(nib.load(tmp_path / who / paths[-1].name).dataobj) for who in runs)
    record("GPU predict: voxels in which the masks agree", 100 * np.mean(ours == theirs), unit="%")
    assert np.mean(ours == theirs) > 0.7 and len(np.unique(ours[::4])) > 2
