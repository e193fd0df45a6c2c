"""IoU and rendering on a GPU. The targets are for an H100.

Each time is the wall time of several calls, from an idle device until it is idle again, so launches count.
"""

import numpy as np
import pytest
import torch
from torchvision.ops import box_iou

import volgrid
from benchmarks.gpu import phantom, sized, wait_for_the_device
from benchmarks.random_boxes import random_corners
from volgrid.geometry import Grid, View
from volgrid.render import frames, resident, stream, tensors

pytestmark = pytest.mark.gpu

CALLS, BOXES = sized(10, 1), sized(16_384, 64)
VOLUMES, SHAPE, SIZE, WINDOW = sized(8, 2), sized((192, 320, 320), (4, 40, 40)), sized(448, 56), (-200, 680)
MEAN, STD = (0.48, 0.46, 0.41), (0.27, 0.26, 0.28)


@pytest.fixture
def device_race(race):
    """As `race`, giving the seconds of one call."""

    def finished(function):
        def run():
            for _ in range(CALLS):
                function()
            wait_for_the_device()

        return run

    def run(ours, peers):
        seconds = race(finished(ours), {name: finished(peer) for name, peer in peers.items()})
        return {name: total / CALLS for name, total in seconds.items()}

    return run


def test_iou(gpu, device_race, record):
    a, b = (torch.from_numpy(random_corners(BOXES, 2, seed)).to(gpu) for seed in (0, 1))
    torch.testing.assert_close(volgrid.box_iou(a, b), box_iou(a, b))
    peers = {
        "torchvision": lambda: box_iou(a, b),
        "fill": lambda: torch.empty((BOXES, BOXES), device=gpu).fill_(0.5),
        "volgrid with its input check": lambda: volgrid.box_iou(a, b),
    }
    seconds = device_race(lambda: volgrid.box_iou(a, b, check=False), peers)
    for name, ours in (("unchecked", seconds["volgrid"]), ("checked", seconds["volgrid with its input check"])):
        record(f"GPU IoU, {name}, against torchvision", seconds["torchvision"] / ours, at_least=10, detail=seconds)
        record(f"GPU IoU, {name}, over filling its output", ours / seconds["fill"], at_most=1.5)


def test_rendering_resident_volumes(gpu, device_race, record):
    scans = [resident(phantom(SHAPE, seed)[0], gpu) for seed in range(VOLUMES)]
    view, stacked = View.of(Grid.unoriented(SHAPE), size=SIZE, window=WINDOW), torch.cat([s.stored for s in scans])
    mean, std = (torch.tensor(values, device=gpu)[:, None, None] for values in (MEAN, STD))
    scale, shift = (1 / std).half(), (-mean / std).half()

    def ours():
        return tensors([(scan, view) for scan in scans], gpu, dtype=torch.float16, mean=MEAN, std=STD)

    def eager():
        grey = stacked[:, None].half().sub_(WINDOW[0]).div_(WINDOW[1] - WINDOW[0]).clamp_(0, 1)
        return torch.addcmul(shift, torch.nn.functional.interpolate(grey, SIZE, mode="bilinear"), scale)

    out = ours()
    torch.testing.assert_close(out, eager(), atol=1 / 255 / min(STD), rtol=0)
    # A copy reads and writes each byte, so half as many bytes make the same traffic.
    source, target = torch.empty((2, (stacked.nbytes + out.nbytes) // 2), dtype=torch.uint8, device=gpu)
    seconds = device_race(ours, {"eager torch": eager, "moving the bytes": lambda: target.copy_(source)})
    record("GPU frames against eager torch", seconds["eager torch"] / seconds["volgrid"], at_least=3, detail=seconds)
    record("GPU frames over moving their bytes", seconds["volgrid"] / seconds["moving the bytes"], at_most=2)


def test_from_a_store_to_the_gpu(gpu, tmp_path, device_race, record):
    store = volgrid.create(tmp_path / "store")
    for seed in range(VOLUMES):
        store.write(f"s{seed}/1/CT", phantom(SHAPE, seed)[0], grid=Grid(SHAPE, np.eye(4)), kind="image")
    batches = [[(scan, View.of(scan.grid, size=SIZE))] for scan in store.values()]
    first = next(stream(batches[:1], gpu))[:, 0].numpy(force=True)
    assert np.abs(first.astype(int) - frames(*batches[0][0])).max() <= 1

    def ours():
        return sum(map(len, stream(batches, gpu, dtype=torch.float16, mean=MEAN, std=STD)))

    record("store to GPU", ours() / device_race(ours, {})["volgrid"], unit=" frames/s")
