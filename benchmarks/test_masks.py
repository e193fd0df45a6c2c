"""What follows a network: class scores to native labels, and scores for the masks."""

import time

import mikan
import nibabel as nib
import numpy as np
import pytest
import torch
from monai import metrics
from monai.networks.utils import one_hot
from scipy import ndimage

from benchmarks.processes import Process
from tests.metrics import peers
from volgrid import Grid
from volgrid.metrics import mask_scores
from volgrid.metrics.masks.leaderboards import brats_lesions

SPACING, ORGANS = (2.0, 1.0, 1.0), 15
LOAD = """
import time, numpy as np
scores, shape = np.load(sys.argv[1]), (200, 384, 384)
{}
start = time.process_time()
np.save(sys.argv[2], run())
print(time.process_time() - start)
"""
EXPORTS = {
    "volgrid": """
from volgrid import Grid, resample
steps = np.divide(scores.shape[1:], shape)
affine = np.diag([*steps, 1])
affine[:3, 3] = (steps - 1) / 2
grid, onto = Grid(scores.shape[1:], np.eye(4)), Grid(shape, affine)
run = lambda: resample(scores, grid, onto, "argmax")
resample(scores[:2, :9, :9, :9].copy(), Grid((9, 9, 9), np.eye(4)), Grid((9, 9, 9), affine), "argmax")
""",
    "torch": """
import torch
from torch.nn.functional import interpolate
run = lambda: interpolate(torch.from_numpy(scores)[None], shape, mode="trilinear")[0].max(0)[1].byte()
""",
    "nnU-Net": """
from nnunetv2.preprocessing.resampling.default_resampling import resample_data_or_seg_to_shape as resample
run = lambda: resample(scores, shape, (2, 2.4, 2.4), (1, 1, 1), order=1, force_separate_z=None).argmax(0).astype("u1")
""",
}


@pytest.fixture(scope="module")
def organs(shared_data):
    """The 15 largest organs of a real abdomen, as smooth maps of the shape asked for."""
    labels = np.asarray(nib.load(shared_data / "scans/ct-organs/labels.nii.gz").dataobj).T.astype(int)
    largest = np.argsort(-np.bincount(labels.ravel()))[1 : ORGANS + 1]
    parts = torch.from_numpy(np.stack([~np.isin(labels, largest), *(labels == one for one in largest)])).float()
    return lambda shape: torch.nn.functional.interpolate(parts[None], shape, mode="trilinear")[0].numpy()


def disturbed(maps):
    """As a network's scores: each class is off by its own smooth error."""
    errors = torch.randn(1, len(maps), 12, 16, 16, generator=torch.Generator().manual_seed(0))
    return maps + 0.15 * torch.nn.functional.interpolate(errors, maps.shape[1:], mode="trilinear")[0].numpy()


@pytest.fixture(scope="module")
def abdomen(organs):
    maps = organs((120, 256, 256))
    return maps.argmax(0).astype(np.uint8), ndimage.shift(disturbed(maps).argmax(0).astype("u1"), 1, order=0)


@pytest.fixture(scope="module")
def metastases():
    """20 balls of 3 to 14 mm in radius. The prediction misses two, moves and resizes the rest, and adds three."""
    rng, masks = np.random.default_rng(0), np.zeros((2, 155, 240, 240), np.uint8)
    z, y, x = np.ogrid[:155, :240, :240]
    for number, cell in enumerate(rng.permutation(np.argwhere(np.ones((3, 4, 4))))[:23]):
        centre, radius = cell * 45 + (32, 52, 52), rng.uniform(3, 14)
        for mask, has in zip(masks, (number < 20, number > 1), strict=True):
            at, size = centre + rng.normal(0, 1, 3), radius * rng.uniform(0.85, 1.15)
            mask |= has & ((z - at[0]) ** 2 + (y - at[1]) ** 2 + (x - at[2]) ** 2 < size**2)
    return masks


def raced(race, record, name, ours, peer, target):
    found = {}
    seconds = race(
        lambda: found.update(ours=ours()),
        {"peer": lambda: found.update(peer=peer())},
        rounds=3,
        clock=time.process_time,
    )
    np.testing.assert_allclose(found["ours"], found["peer"], atol=1e-6)
    record(name, seconds["peer"] / seconds["volgrid"], at_least=target, detail=seconds)


def test_surfaces_by_area(abdomen, race, record, one_thread):
    def ours():
        return [(one["hd95"], one["nsd"]) for one in mask_scores(*abdomen, spacing=SPACING, surfaces="area").values()]

    def peer():
        found = (peers.area_scores(*(mask == label for mask in abdomen), SPACING, 1) for label in range(1, ORGANS + 1))
        return [(one["hd95"], one["nsd"]) for one in found]

    raced(race, record, "HD95 and surface Dice by area of 15 organs: against surface-distance", ours, peer, 30)


def test_lesion_wise_scores(metastases, race, record, one_thread):
    grid, binary = Grid.unoriented(metastases.shape[1:], (1, 1, 1)), metastases > 0
    raced(
        race,
        record,
        "BraTS' lesion-wise scores of 20 lesions: against SciPy",
        lambda: list(brats_lesions(*metastases, grid, 3, 50, 374).values())[:2],
        lambda: list(peers.brats_lesions(*binary, (1, 1, 1), 3, 50).values()),
        30,
    )


def test_panoptic_quality(metastases, race, record, one_thread):
    raced(
        race,
        record,
        "Panoptic quality of 20 lesions: against panoptica",
        lambda: mask_scores(*metastases, spacing=1, lesions=True, surfaces=None)[1]["pq"],
        lambda: peers.panoptic_quality(*metastases),
        10,
    )


def test_memory_for_noise(record):
    code = """
import numpy as np
from volgrid.metrics import mask_scores
truth = np.broadcast_to(np.arange(1, 101, dtype="u1")[:, None, None], (100, 200, 200)).copy()
noise = np.random.default_rng(0).integers(1, 101, truth.shape, "u1")
mask_scores(truth, {}, spacing=1, lesions=True)
"""
    clean, noisy = Process(code.format("truth")), Process(code.format("noise"))
    for run in (clean, clean, noisy):
        run()
    detail = f"{noisy.megabytes:,.0f} MB and {clean.megabytes:,.0f} MB"
    record(
        "100 labels of noise in 4 million voxels: memory against a clean mask",
        noisy.megabytes / clean.megabytes,
        detail=detail,
    )


@pytest.mark.headline
def test_mask_scores(abdomen, race, record, one_thread):
    truth, predicted = abdomen
    hot = [one_hot(torch.from_numpy(mask)[None, None], ORGANS + 1, torch.uint8) for mask in (predicted, truth)]
    found = {}

    def monai():
        metrics.compute_dice(*hot, include_background=False)
        metrics.compute_surface_dice(*hot, [1.0] * ORGANS, spacing=SPACING)
        found["MONAI"] = metrics.compute_hausdorff_distance(*hot, percentile=95, spacing=SPACING)[0]

    def mikan_rs():
        """It has no surface Dice."""
        mikan.ArrayEvaluator(truth, predicted, SPACING[::-1]).labels("all").metrics(["dice", "hd95"])

    def ours():
        found["volgrid"] = [one["hd95"] for one in mask_scores(truth, predicted, spacing=SPACING).values()]

    seconds = race(ours, {"MONAI": monai, "mikan-rs": mikan_rs}, rounds=3, clock=time.process_time)
    np.testing.assert_allclose(found["volgrid"], found["MONAI"], rtol=1e-5)
    for who, target in (("MONAI", 10), ("mikan-rs", 3)):
        name = f"Dice, HD95 and surface Dice of 15 organs: against {who}"
        record(name, seconds[who] / seconds["volgrid"], at_least=target, detail=seconds)


def test_class_scores_to_native_labels(organs, race, record, tmp_path, monkeypatch):
    """Each runs in its own process, for its peak memory. `max` finds torch's labels faster than its `argmax`."""
    np.save(tmp_path / "scores.npy", disturbed(organs((100, 160, 160))))
    for name in ("VOLGRID_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.setenv(name, "1")
    runs = {who: Process(LOAD.format(code), tmp_path / "scores.npy", tmp_path / who) for who, code in EXPORTS.items()}
    race(runs["volgrid"], {"torch": runs["torch"]}, rounds=3)
    runs["nnU-Net"]()
    assert np.mean(np.load(tmp_path / "volgrid.npy") != np.load(tmp_path / "torch.npy")) < 1e-5
    seconds = {who: np.median([float(text.split()[-1]) for text in run.printed[-3:]]) for who, run in runs.items()}
    megabytes = ", ".join(f"{who} {run.megabytes:,.0f} MB" for who, run in runs.items())
    name = "16 classes to 200×384×384 labels"
    record(f"{name}: against torch", seconds["torch"] / seconds["volgrid"], at_least=10, detail=seconds)
    record(f"{name}: against nnU-Net's export", seconds["nnU-Net"] / seconds["volgrid"])
    record(f"{name}: memory", runs["volgrid"].megabytes / runs["torch"].megabytes, at_most=0.25, detail=megabytes)
