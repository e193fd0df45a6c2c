"""Items to batches. Importing this adds the types that items hold to those that torch's default collate knows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate
from torch.utils.data._utils.collate import default_collate_fn_map  # the table that default_collate's docs name

from volgrid.geometry import Boxes, View

_PER_BOX = ("frame_boxes", "frames", "labels", "box")


class BatchRow(dict[str, Any]):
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
    in_place = (isinstance(item, BatchRow) and item.is_row(images, at) for at, item in enumerate(items))
    ready = images is not None and len(images) == len(items) and all(in_place)
    batch = {"image": images} if ready else {}
    for name in items[0]:
        if name == "label" and "mask" in batch and all(item[name] is item["mask"] for item in items):
            batch[name] = batch["mask"]
        elif name not in batch:
            batch[name] = join(name, [item[name] for item in items])
    return batch


def labelled(item: Any) -> Any:
    """With its "mask" under "label" too, where MONAI's trainers look for it."""
    if isinstance(item, list):
        return list(map(labelled, item))
    if isinstance(item, dict) and "mask" in item:
        item.setdefault("label", item["mask"])
    return item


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


class _Joined(Boxes):
    """The boxes of a batch of `count` items."""

    __slots__ = ("count",)
    count: int

    @classmethod
    def of(cls, boxes: Boxes, count: int) -> "_Joined":
        object.__setattr__(
            joined := cls(boxes.corners, boxes.item, boxes.frame, boxes.label, boxes.score), "count", count
        )
        return joined

    def __iter__(self) -> Iterator[Any]:
        """Each item's boxes as a 0-d array: the one form in which MONAI's `decollate_batch` hands an object on."""
        for at in range(self.count):
            (held := np.empty((), object))[()] = self[self.item == at].replace(item=None)
            yield held

    def __reduce__(self) -> tuple[Any, ...]:
        return self.of, (self.replace(), self.count)


def _joined(batch: Sequence[Boxes], **_: Any) -> Boxes:
    numbered = [boxes.replace(item=np.full(len(boxes), at)) for at, boxes in enumerate(batch)]
    return _Joined.of(Boxes.concatenate(numbered), len(batch))


def collate_as_list(kind: type) -> None:
    default_collate_fn_map[kind] = lambda batch, **_: list(batch)


default_collate_fn_map[Boxes] = _joined
default_collate_fn_map[BatchRow] = lambda batch, **_: _columns(batch, lambda _, values: default_collate(values))
collate_as_list(View)
