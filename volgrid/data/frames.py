"""Datasets of what `volgrid.render` makes: frames, and the arrays of whole-volume models."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import msgspec
import numpy as np
import torch

from volgrid import render
from volgrid.data.base import Item, StoreDataset, Transform
from volgrid.data.cases import DrawnBoxes
from volgrid.data.cohort import Selection, Visit
from volgrid.data.stores import StoreLike, opened
from volgrid.data.workers.packed import Packed
from volgrid.errors import InputError, require
from volgrid.geometry import Boxes, View
from volgrid.lesions.outlines import frame_outlines
from volgrid.lesions.sources import BoxSources, MaskSource
from volgrid.store import Scan
from volgrid.store.keys import sequence_of
from volgrid.store.records import Value
from volgrid.store.snapshot import Snapshot


class _SessionFrames(msgspec.Struct, frozen=True, array_like=True):
    """`drawn` has the frame, the corners and the label of each drawn box. The `masks` are outlined later."""

    key: str
    scans: list[Snapshot]
    view: dict[str, Any]
    boxes: DrawnBoxes
    drawn: list[tuple[int, list[float], str]]
    masks: list[tuple[Snapshot, dict[int, str]]]
    reviewed: bool


class FrameDataset(StoreDataset):
    """Each session as uint8 (frame, channel, height, width), from one sequence in grey or three as RGB.

    `view` takes the options of `View.of`, or of the render `preset`. Items have the "view", "boxes" in voxels, and
    tight "frame_boxes" in pixels. With `tv_tensors` those are a `Video` and `BoundingBoxes`, beside "frames" and
    "labels".
    """

    def __init__(
        self,
        store: StoreLike,
        sequences: Sequence[str],
        *,
        preset: str | None = None,
        subjects: Sequence[str] | None = None,
        where: Mapping[str, Any] | None = None,
        boxes: str | None = None,
        missing: Literal["error", "skip"] = "error",
        tv_tensors: bool = False,
        transform: Transform | None = None,
        seed: int = 0,
        **view: Any,
    ) -> None:
        if len(sequences) not in (1, 3) or missing not in ("error", "skip"):
            raise InputError(
                'Frames take a list of one sequence or of three, and missing="error" or "skip"; '
                f"not {sequences!r} and {missing!r}."
            )
        self._store, self._tv_tensors = opened(store), tv_tensors
        visits, skipped = Selection(subjects, where, boxes=boxes, missing=missing).visits(self._store, sequences)
        self._stacks = Packed(
            (self._planned(visit, sequences, boxes, preset, view) for visit in visits), _SessionFrames
        )
        super().__init__(len(self._stacks), skipped, seed, transform)

    def _planned(
        self, visit: Visit, names: Sequence[str], boxes: str | None, preset: str | None, options: Any
    ) -> _SessionFrames:
        scans = self._store[visit.key].aligned(
            [sequence_of(visit.scans[name].key) for name in (*names, *filter(None, [boxes]))]
        )
        try:
            view = render.preset(preset, scans[0], **options) if preset else View.of(scans[0].grid, **options)
        except InputError as error:
            raise InputError(f"{scans[0].key}: {error}") from None
        sources = BoxSources.named(scans[-1], boxes) if boxes else BoxSources.of_findings(scans)
        if boxes and not sources.drawn:
            in_voxels = [scans[-1].components]
        elif boxes and boxes != sequence_of(scans[-1].key):
            in_voxels = [scans[-1].box_sets.counted(boxes)]
        else:
            in_voxels = [source.scan.boxes for source in sources.drawn]
        shown = frame_outlines(sources._replace(masks=[]), scans[0], view)
        drawn = list(zip(shown.frame.tolist(), shown.corners.tolist(), np.asarray(shown.label).tolist(), strict=True))
        masks = [(Snapshot.of(source.mask), source.names) for source in sources.masks]
        snapshots = list(map(Snapshot.of, scans[: len(names)]))
        return _SessionFrames(
            visit.key, snapshots, view.to_dict(), DrawnBoxes.of(in_voxels), drawn, masks, sources.reviewed
        )

    def _frame_boxes(self, stack: _SessionFrames, scan: Scan, view: View) -> Boxes:
        frames, corners, labels = zip(*stack.drawn, strict=True) if stack.drawn else ((), (), ())
        drawn = Boxes(np.reshape(corners, (-1, 4)), frame=np.array(frames, np.int64), label=np.array(labels, object))
        masks = [MaskSource(snapshot.scan_in(self._store), names) for snapshot, names in stack.masks]
        outlined = frame_outlines(BoxSources(masks, [], True), scan, view)
        return Boxes.concatenate([drawn, outlined.replace(item=None)])

    def _item(self, index: int, rng: np.random.Generator) -> Item:
        stack = self._stacks[index]
        scans = [snapshot.scan_in(self._store) for snapshot in stack.scans]
        view, boxes = View.from_dict(stack.view), stack.boxes.boxes
        pixels = torch.from_numpy(render.frames(scans if len(scans) == 3 else scans[0], view))
        item = {
            "key": stack.key,
            "image": pixels[:, None] if pixels.ndim == 3 else pixels.permute(0, 3, 1, 2).contiguous(),
            "view": view,
            "boxes": boxes,
            "frame_boxes": self._frame_boxes(stack, scans[0], view),
            "reviewed": stack.reviewed,
            "affine": torch.tensor(view.grid.affine),
        }
        return _as_tv_tensors(item) if self._tv_tensors else item


class PresetDataset(StoreDataset):
    """Each session's `sequence` as the float32 array that a whole-volume model reads, by `render.volume`.

    Items have the "view", the scan's "boxes" in voxels, "volume_boxes" in the array, and any metadata `fields`.
    """

    def __init__(
        self,
        store: StoreLike,
        sequence: str,
        preset: "str | render.VolumePreset",
        *,
        subjects: Sequence[str] | None = None,
        where: Mapping[str, Any] | None = None,
        fields: Sequence[str] = (),
        missing: Literal["error", "skip"] = "error",
        transform: Transform | None = None,
        seed: int = 0,
    ) -> None:
        if not isinstance(preset, render.VolumePreset) and preset not in render.VOLUME_PRESETS:
            raise InputError(f"preset is a VolumePreset, or one of {', '.join(render.VOLUME_PRESETS)}; not {preset!r}.")
        self._store, self._preset = opened(store), preset
        visits, skipped = Selection(subjects, where, fields=fields, missing=missing).visits(self._store, [sequence])
        scans = ((Snapshot.of(visit.scans[sequence]), visit.fields) for visit in visits)
        self._scans = Packed(scans, tuple[Snapshot, dict[str, Value]])
        super().__init__(len(visits), skipped, seed, transform)

    def _item(self, index: int, rng: np.random.Generator) -> Item:
        snapshot, fields = self._scans[index]
        view = render.preset(self._preset, scan := snapshot.scan_in(self._store))
        return fields | {
            "key": scan.key.rpartition("/")[0],
            "image": torch.from_numpy(np.ascontiguousarray(render.volume(scan, view))),
            "view": view,
            "boxes": scan.boxes,
            "volume_boxes": view.to_volume(scan.boxes),
            "reviewed": scan.reviewed,
        }


def _as_tv_tensors(item: Item) -> Item:
    tv, shown = require("torchvision.tv_tensors", "torch"), item["frame_boxes"]
    corners = torch.tensor(shown.corners, dtype=torch.float32)
    return item | {
        "image": tv.Video(item["image"]),
        "frame_boxes": tv.BoundingBoxes(corners, format="XYXY", canvas_size=item["view"].size[::-1]),
        "frames": torch.tensor(shown.frame),
        "labels": shown.label.tolist(),
    }
