"""A dataset of rendered frames, for vision-language and 2D models."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, cast

import msgspec
import numpy as np
import torch

from volgrid import render
from volgrid.data.base import Item, StoreDataset, StoreLike, Transform
from volgrid.data.packed import Packed
from volgrid.data.selection import Selection, Where
from volgrid.data.visits import BoxSet, Visit
from volgrid.errors import InputError, require
from volgrid.geometry import View
from volgrid.store.snapshot import Snapshot


class _Stack(msgspec.Struct, frozen=True, array_like=True):
    visit: Visit
    scans: list[Snapshot]
    view: dict[str, Any]


class FrameDataset(StoreDataset):
    """Each session as uint8 (frame, channel, height, width), from one sequence in grey or three as RGB.

    `view` takes the options of `View.of`, or of the render `preset`. Items have the "view", "boxes" in voxels, and
    "frame_boxes" in pixels. With `tv_tensors` those are a `Video` and `BoundingBoxes`, beside "frames" and "labels".
    """

    def __init__(
        self,
        store: StoreLike,
        sequences: Sequence[str],
        *,
        preset: str | None = None,
        subjects: Sequence[str] | None = None,
        where: Where = None,
        boxes: str | None = None,
        missing: Literal["error", "skip"] = "error",
        tv_tensors: bool = False,
        transform: Transform | None = None,
        seed: int = 0,
        **view: Any,
    ) -> None:
        super().__init__(store, Selection(sequences, None, boxes, missing, None, where=where), seed, transform)
        if len(sequences) not in (1, 3) or missing not in ("error", "skip"):
            raise InputError(
                'Frames take a list of one sequence or of three, and missing="error" or "skip"; '
                f"not {sequences!r} and {missing!r}."
            )
        self._tv_tensors = tv_tensors
        self._stacks = Packed(self._planned(subjects, preset, view), _Stack)

    def __len__(self) -> int:
        return len(self._stacks)

    def _planned(self, subjects: Sequence[str] | None, preset: str | None, options: dict[str, Any]) -> Iterator[_Stack]:
        for visit in self._selection.visits(self._store, subjects):
            scans = self._store[visit.key].aligned(self._selection.sequences)
            try:
                view = render.preset(preset, scans[0], **options) if preset else View.of(scans[0].grid, **options)
            except InputError as error:
                raise InputError(f"{scans[0].key}: {error}") from None
            yield _Stack(visit, [Snapshot.of(scan) for scan in scans], view.to_dict())

    def _item(self, index: int, rng: np.random.Generator) -> Item:
        stack = self._stacks[index]
        scans = [snapshot.scan_in(self._store) for snapshot in stack.scans]
        view, boxes = View.from_dict(stack.view), cast(list[BoxSet], stack.visit.boxes)[0].boxes
        pixels = torch.from_numpy(render.frames(scans if len(scans) == 3 else scans[0], view))
        item = {
            "key": stack.visit.key,
            "image": pixels[:, None] if pixels.ndim == 3 else pixels.permute(0, 3, 1, 2).contiguous(),
            "view": view,
            "boxes": boxes,
            "frame_boxes": view.to_frames(boxes),
            "reviewed": stack.visit.reviewed,
            "affine": torch.tensor(view.grid.affine),
        }
        return _as_tv_tensors(item) if self._tv_tensors else item


def _as_tv_tensors(item: Item) -> Item:
    tv, shown = require("torchvision.tv_tensors", "torch"), item["frame_boxes"]
    corners = torch.tensor(shown.corners, dtype=torch.float32)
    return item | {
        "image": tv.Video(item["image"]),
        "frame_boxes": tv.BoundingBoxes(corners, format="XYXY", canvas_size=item["view"].size[::-1]),
        "frames": torch.tensor(shown.frame),
        "labels": shown.label.tolist(),
    }
