"""The GPU targets, which are stated for an H100: `pytest benchmarks/test_gpu.py`. It needs no data files.

Each time is the wall time of several calls, from an idle device until it is idle again, so launches count.
"""

import numpy as np
import pytest

import volgrid
from benchmarks.random_boxes import random_corners
from volgrid.geometry import Grid, View
from volgrid.render import frames, resident, stream, tensors

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu

DEVICE = "cuda"
CALLS = 10
BOXES = 16_384
VOLUMES, SHAPE, SIZE, WINDOW = 8, (192, 320, 320), 448, (20, 900)
MEAN, STD = (0.48, 0.46, 0.41), (0.27, 0.26, 0.28)


@pytest.fixture
def device_race(race):
    """As `race`, giving the seconds of one call."""

    def finished(function):
        def run():
            for _ in range(CALLS):
                function()
            torch.cuda.synchronize()

        return run

    def run(ours, peers):
        seconds = race(finished(ours), {name: finished(peer) for name, peer in peers.items()})
        return {name: total / CALLS for name, total in seconds.items()}

    return run


def phantom(seed):
    """A smooth ball with noise in it, as int16, so that it compresses about as a scan does."""
    z, y, x = np.ogrid[tuple(slice(-1, 1, length * 1j) for length in SHAPE)]
    ball = np.maximum(1 - z * z - y * y - x * x, 0).astype(np.float32)
    return (800 * ball + np.random.default_rng(seed).integers(0, 60, SHAPE, np.int16) * (ball > 0)).astype(np.int16)


def test_iou(device_race, record):
    from torchvision.ops import box_iou

    a, b = (torch.from_numpy(random_corners(BOXES, 2, seed)).to(DEVICE) for seed in (0, 1))
    torch.testing.assert_close(volgrid.box_iou(a, b), box_iou(a, b))
    peers = {
        "torchvision": lambda: box_iou(a, b),
        "fill": lambda: torch.empty((BOXES, BOXES), device=DEVICE).fill_(0.5),
        "volgrid with its input check": lambda: volgrid.box_iou(a, b),
    }
    seconds = device_race(lambda: volgrid.box_iou(a, b, check=False), peers)
    for name, ours in (("unchecked", seconds["volgrid"]), ("checked", seconds["volgrid with its input check"])):
        record(f"GPU IoU, {name}, against torchvision", seconds["torchvision"] / ours, at_least=10, detail=seconds)
        record(f"GPU IoU, {name}, over filling its output", ours / seconds["fill"], at_most=1.5)


def test_rendering_resident_volumes(device_race, record):
    scans = [resident(phantom(seed), DEVICE) for seed in range(VOLUMES)]
    view, stacked = View.of(Grid.unoriented(SHAPE), size=SIZE, window=WINDOW), torch.cat([s.stored for s in scans])
    mean, std = (torch.tensor(values, device=DEVICE)[:, None, None] for values in (MEAN, STD))
    scale, shift = (1 / std).half(), (-mean / std).half()

    def ours():
        return tensors([(scan, view) for scan in scans], DEVICE, dtype=torch.float16, mean=MEAN, std=STD)

    def eager():
        grey = stacked[:, None].half().sub_(WINDOW[0]).div_(WINDOW[1] - WINDOW[0]).clamp_(0, 1)
        return torch.addcmul(shift, torch.nn.functional.interpolate(grey, SIZE, mode="bilinear"), scale)

    out = ours()
    torch.testing.assert_close(out, eager(), atol=1 / 255 / min(STD), rtol=0)
    # A copy reads and writes each byte, so half as many bytes make the same traffic.
    source, target = torch.empty((2, (stacked.nbytes + out.nbytes) // 2), dtype=torch.uint8, device=DEVICE)
    seconds = device_race(ours, {"eager torch": eager, "moving the bytes": lambda: target.copy_(source)})
    record("GPU frames against eager torch", seconds["eager torch"] / seconds["volgrid"], at_least=3, detail=seconds)
    record("GPU frames over moving their bytes", seconds["volgrid"] / seconds["moving the bytes"], at_most=2)


def test_from_a_store_to_the_gpu(tmp_path, device_race, record):
    """The one figure here that needs the rest of volgrid's dependencies."""
    nibabel, ingest = pytest.importorskip("nibabel"), pytest.importorskip("volgrid.ingest").ingest
    for seed in range(VOLUMES):
        nibabel.Nifti1Image(phantom(seed).T, np.eye(4)).to_filename(tmp_path / "scan.nii")
        ingest(tmp_path / "scan.nii", tmp_path / "store", key=f"s{seed}/1/T2")
    batches = [[(scan, View.of(scan.grid, size=SIZE))] for scan in volgrid.open(tmp_path / "store").values()]
    first = next(stream(batches[:1], DEVICE))[:, 0].numpy(force=True)
    assert np.abs(first.astype(int) - frames(*batches[0][0])).max() <= 1

    def ours():
        return sum(map(len, stream(batches, DEVICE, dtype=torch.float16, mean=MEAN, std=STD)))

    record("store to GPU", ours() / device_race(ours, {})["volgrid"], unit=" frames/s")
