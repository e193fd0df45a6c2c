"""Reads one region of a session into a dataset's item."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from volgrid.data.levels import flipped
from volgrid.data.visits import Selection, Source, Visit
from volgrid.store.moving import moved_boxes
from volgrid.store.shards import read_block
from volgrid.store.storage import Storage


class Region(NamedTuple):
    """Each field is (slice, row, column). What `size` has beyond the scan is zeros at the far end, flipped or not."""

    start: Sequence[int]
    size: Sequence[int]
    flips: Sequence[bool] = (False, False, False)


def read_item(
    storage: Storage, selection: Selection, visit: Visit, region: Region, into: torch.Tensor | None = None
) -> dict[str, Any]:
    """The image is written `into` a tensor of its shape, if one is given."""
    spans = [range(length)[at : at + size] for length, at, size in zip(visit.grid.shape, *region[:2], strict=True)]
    shape = [len(span) for span in spans]
    inside: Any = (..., *map(slice, shape))

    def stored(source: Source) -> NDArray[Any]:
        positions: list[Any] = [*map(range, source.layout.shape[:-3]), *spans]
        return read_block(storage, source.key, source.layout, positions).reshape(-1, *shape)

    counts = [selection.channels[name] for name in selection.sequences]
    into = torch.from_numpy(np.empty((sum(counts), *region.size), np.float32)) if into is None else into
    image, first = into.numpy(), 0
    if shape != list(region.size) or not all(visit.images):
        image.fill(0)
    for source, count in zip(visit.images, counts, strict=True):
        if source:
            source.levels.apply(stored(source), region.flips, image[first : first + count])
        first += count

    to_scan = np.diag([-1.0 if flip else 1.0 for flip in (*region.flips, False)])
    to_scan[:3, 3] = [span[-1] if flip else span[0] for span, flip in zip(spans, region.flips, strict=True)]
    item = {
        "key": visit.key,
        "image": into,
        "present": torch.tensor([source is not None for source in visit.images]),
        "boxes": moved_boxes(visit.boxes, np.linalg.inv(to_scan), shape),
        "reviewed": visit.reviewed,
        "affine": torch.from_numpy(np.array(visit.grid.affine) @ to_scan),
        "oriented": visit.grid.oriented,
        "start": torch.tensor(region.start),
        "shape": torch.tensor(shape),
    }
    if visit.mask:
        mask: NDArray[Any] = np.zeros((1, *region.size), selection.mask_dtype)
        mask[inside] = flipped(_labels(stored(visit.mask), visit.mask), region.flips)
        item["mask"] = torch.from_numpy(mask)
    return item


def _labels(stored: NDArray[Any], source: Source) -> NDArray[Any]:
    if stored.dtype.kind in "iu" and (source.levels.gain, source.levels.offset) == (1, 0):
        return stored
    real = np.empty(stored.shape, np.float32)
    source.levels.apply(stored, (False, False, False), real)
    return np.rint(real)
