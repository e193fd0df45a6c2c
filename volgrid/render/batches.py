"""Batches of model-ready frames on a torch device."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

from volgrid.errors import InputError, require
from volgrid.geometry import Boxes, View
from volgrid.render.layers import Layer, read_layers
from volgrid.render.overlay import outlines
from volgrid.render.volumes import Renderable, renderable

Batch = Sequence[tuple[Any, ...]]
Norm = float | Sequence[float]


class _FrameJob(NamedTuple):
    layers: list[Layer]
    view: View
    boxes: Boxes | None


def resident(scan: Any, device: Any) -> Renderable:
    """The scan on a device in its stored dtype, with its scaling and statistics, to render from again and again."""
    backend, source = _backend(), Renderable.of(scan)
    return replace(source, stored=backend.upload(renderable(source.stored[...]), backend.checked_device(device)))


def tensors(batch: Batch, device: Any, *, dtype: Any = None, mean: Norm = 0.0, std: Norm = 1.0, volume: int = 0) -> Any:
    """The frames of each (scan, view) or (scan, view, boxes), joined as (frames, channels, height, width).

    The result is uint8, or with a floating `dtype` (grey / 255 - mean) / std. It has three channels if anything
    is in colour or `mean` or `std` has three values, and otherwise one. All the views must have one size.
    """
    target = _backend().checked_device(device)
    return _draw(_load(batch, target, volume), target, dtype, mean, std)


def stream(
    batches: Iterable[Batch], device: Any, *, dtype: Any = None, mean: Norm = 0.0, std: Norm = 1.0, volume: int = 0
) -> Iterator[Any]:
    """`tensors` of each batch. The next is read and uploaded, on a thread and a CUDA stream of its own, meanwhile."""
    cuda, target = require("torch", "torch").cuda, _backend().checked_device(device)
    side = cuda.Stream(target) if target.type == "cuda" else None

    def load(batch: Batch) -> tuple[list[_FrameJob], Any]:
        if side is None:  # even `cuda.stream(None)` starts CUDA, which a forked worker cannot do
            return _load(batch, target, volume), None
        with cuda.stream(side):
            return _load(batch, target, volume), side.record_event()

    def draw(jobs: list[_FrameJob], uploaded: Any) -> Any:
        if side is not None:
            main = cuda.current_stream(target)
            main.wait_event(uploaded)
            for part in (part for job in jobs for layer in job.layers for part in (layer.voxels, layer.ends)):
                if getattr(part, "is_cuda", False):
                    part.record_stream(main)  # or its memory could go to the next upload while it is being read
        return _draw(jobs, target, dtype, mean, std)

    with ThreadPoolExecutor(1) as loader:
        pending = None
        for batch in batches:
            if side is not None:
                side.wait_stream(cuda.current_stream(target))  # tensors in the batch may still be being written
            ready, pending = pending, loader.submit(load, batch)
            if ready is not None:
                yield draw(*ready.result())
        if pending is not None:
            yield draw(*pending.result())


def _backend() -> Any:
    require("torch", "torch")
    from volgrid.render import torch_backend

    return torch_backend


def _load(batch: Batch, target: Any, volume: int) -> list[_FrameJob]:
    if not batch or not all(isinstance(entry, tuple | list) and len(entry) in (2, 3) for entry in batch):
        raise InputError("A batch is a list of at least one (scan, view) or (scan, view, boxes).")
    if len(sizes := {entry[1].size for entry in batch}) > 1:
        raise InputError(f"The frames of a batch have the sizes {sorted(sizes)}. Give every view the same size.")
    upload = _backend().upload_layers
    return [
        _FrameJob(upload(read_layers(scan, view, volume), target), view, boxes[0] if boxes else None)
        for scan, view, *boxes in batch
    ]


def _draw(jobs: list[_FrameJob], target: Any, dtype: Any, mean: Norm, std: Norm) -> Any:
    torch, backend = require("torch", "torch"), _backend()
    colour = any(len(job.layers) == 3 or job.boxes is not None for job in jobs)
    dtype = dtype or torch.uint8
    finish = backend.finish_table(dtype, mean, std, colour, target)
    counts = [len(job.view) for job in jobs]
    out = torch.empty((sum(counts), len(finish), *jobs[0].view.size[::-1]), dtype=dtype, device=target)
    for (layers, view, boxes), part in zip(jobs, out.split(counts), strict=True):
        backend.draw_layers(layers, view, finish, part)
        if boxes is not None:
            found = outlines(view.to_frames(boxes) if boxes.ndim == 3 else boxes, len(view), view.size)
            (frame, y, x), colours = (backend.upload(table, target) for table in found)
            part[frame, :, y, x] = (colours * finish[:, 0] + finish[:, 1]).to(dtype)
    return out
