"""Items to batches. Importing this adds the types that items hold to those that torch's default collate knows."""

from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate
from torch.utils.data._utils.collate import default_collate_fn_map  # the table that default_collate's docs name

from volgrid.data.deferred import Blocks
from volgrid.geometry import Boxes, View

_PER_BOX = ("frame_boxes", "frames", "labels", "box")


class Row(dict[str, Any]):
    """An item whose "image" lies in a row of `images` already, so that collating need not copy it."""

    def __init__(self, item: Mapping[str, Any], images: torch.Tensor | None = None) -> None:
        super().__init__(item)
        self.images = images

    def is_row(self, images: Any, at: int) -> bool:
        """A `collate_fn` may have reordered the items, or given one another image."""
        return type(image := self.get("image")) is torch.Tensor and image.is_set_to(images[at])

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def collate(items: Sequence[Any]) -> dict[str, Any]:
    """As torch's default, for items of any shapes: tensors are padded with zeros at their far ends.

    So boxes and affines stay true. Boxes are joined, with their item's place in the batch as `item`. Tensors with a
    row for each box stay in a list. Where a transform makes a list of crops of each item, they are all batched.
    """
    flat = [crop for item in items for crop in ([item] if isinstance(item, Mapping) else item)]
    return _columns(flat, _column)


def _columns(items: Sequence[Any], join: Callable[[str, list[Any]], Any]) -> dict[str, Any]:
    images = getattr(items[0], "images", None)
    in_place = (isinstance(item, Row) and item.is_row(images, at) for at, item in enumerate(items))
    ready = images is not None and len(images) == len(items) and all(in_place)
    return {
        name: images if ready and name == "image" else join(name, [item[name] for item in items]) for name in items[0]
    }


def _column(name: str, values: list[Any]) -> Any:
    first = values[0]
    if name in _PER_BOX and not isinstance(first, Boxes):
        return values
    if isinstance(first, list):  # by visit, as the default has it
        filler = first[0][:0] if first else None
        return [_column(name, list(visit)) for visit in zip_longest(*values, fillvalue=filler)]
    if isinstance(first, torch.Tensor):
        shape = np.max([value.shape for value in values], axis=0)
        values = [_padded(value, shape, torch.nan if name == "days" else 0) for value in values]
    return default_collate(values)


def _padded(tensor: torch.Tensor, shape: Sequence[int], fill: float) -> torch.Tensor:
    ends = [end for have, want in zip(tensor.shape[::-1], shape[::-1], strict=True) for end in (0, want - have)]
    return torch.nn.functional.pad(tensor, ends, value=fill) if any(ends) else tensor


def _joined(batch: Sequence[Boxes], **_: Any) -> Boxes:
    return Boxes.concatenate([boxes.replace(item=np.full(len(boxes), at)) for at, boxes in enumerate(batch)])


default_collate_fn_map[Boxes] = _joined
default_collate_fn_map[Row] = lambda batch, **_: _columns(batch, lambda _, values: default_collate(values))
default_collate_fn_map[View] = default_collate_fn_map[Blocks] = lambda batch, **_: list(batch)
