"""Each family of Triton kernels against its torch twin, on a tiny input. A trial raises unless they agree."""

import torch

from volgrid_kernels import draw_torch, overlap_torch
from volgrid_kernels.measures import IOU
from volgrid_kernels.taps import Axis


def overlap(device: torch.device) -> None:
    from volgrid_kernels import overlap_triton

    corners = [[0, 0, 4, 4], [1, 2, 5, 3], [6, 6, 7, 9]]
    boxes = torch.tensor([corners], dtype=torch.float32, device=device)
    others = boxes.roll(1, dims=1)
    table, _ = overlap_triton.overlap(boxes, others, None, IOU, aligned=False, check=True)
    torch.testing.assert_close(table, overlap_torch.overlap(boxes[:, :, None], others[:, None], IOU))
    rows, _ = overlap_triton.overlap(boxes, others, None, IOU, aligned=True, check=True)
    torch.testing.assert_close(rows, overlap_torch.overlap(boxes, others, IOU))


def draw(device: torch.device) -> None:
    from volgrid_kernels import draw_triton

    voxels = torch.arange(2 * 4 * 4, dtype=torch.int16, device=device).view(2, 4, 4)
    doubled = Axis(length=4, flip=True, start=0, stop=4, pixels=8, before=0, after=0)
    unchanged = torch.tensor([[1, 0]], dtype=torch.float32, device=device)
    slabs = torch.zeros((2, 1, 4, 4), dtype=torch.float32, device=device)
    frames = torch.zeros((2, 1, 1, 8, 8), dtype=torch.uint8, device=device)
    for at, kernels in enumerate((draw_triton, draw_torch)):
        kernels.cut(voxels, None, ((0, 2),), 2.0, 1.0, slabs[at])
        kernels.draw(voxels, (1,), (0.0, 8.0), doubled, doubled, unchanged, frames[at])
    torch.testing.assert_close(slabs[0], slabs[1])
    torch.testing.assert_close(frames[0].float(), frames[1].float(), atol=1, rtol=0)  # rounding may differ by a level
