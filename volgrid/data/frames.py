"""Datasets of what `volgrid.render` makes: frames, and the arrays of whole-volume models."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
import torch

from volgrid import render
from volgrid.data.base import Item, StoreDataset, Transform
from volgrid.data.cases import DrawnBoxes
from volgrid.data.cohort import Selection, Visit, chosen_visits
from volgrid.data.workers.packed import Packed
from volgrid.errors import InputError, require
from volgrid.geometry import Boxes, View
from volgrid.geometry.view import WindowLike
from volgrid.lesions.outlines import frame_outlines
from volgrid.lesions.sources import BoxSources, MaskSource
from volgrid.store import Scan, StoreLike
from volgrid.store import open as open_store
from volgrid.store.fast_reads import Snapshot
from volgrid.store.fields import Value
from volgrid.store.keys import sequence_of


class _SessionFrames(msgspec.Struct, frozen=True, array_like=True):
    """`drawn` has the frame, the corners and the label of each drawn box. The `masks` are outlined later."""

    key: str
    scans: list[Snapshot]
    view: dict[str, Any]
    boxes: DrawnBoxes
    drawn: list[tuple[int, list[float], str]]
    masks: list[tuple[Snapshot, dict[int, str]]]
    reviewed: bool


class _ViewSettings(NamedTuple):
    """A render preset, and the arguments of `View.of`. None leaves one to the preset or to its default."""

    preset: str | None
    plane: str | Sequence[float] | None
    size: int | tuple[int, int] | None
    slices: int | slice | Iterable[int] | None
    window: WindowLike | Sequence[WindowLike] | None
    slab: int | None
    crop: tuple[int, int, int, int] | None
    pad: bool | None

    def view_of(self, scan: Scan) -> View:
        given = {name: value for name, value in self._asdict().items() if name != "preset" and value is not None}
        if self.preset:
            return render.preset(self.preset, scan, **given)
        return View.of(scan.grid, **given)


class FrameDataset(StoreDataset):
    """Each session as uint8 (frame, channel, height, width), from one sequence in grey or three as RGB.

    The arguments from `plane` on are those of `View.of`, or of the render `preset`. Items have the "view", "boxes" in
    voxels, and tight "frame_boxes" in pixels. With `tv_tensors` those are a `Video` and `BoundingBoxes`, beside
    "frames" and "labels". The "view" describes the frames before any `transform`.
    """

    def __init__(
        self,
        store: StoreLike,
        sequences: Sequence[str],
        *,
        preset: str | None = None,
        subjects: Sequence[str] | None = None,
        where: Mapping[str, object] | None = None,
        boxes: str | None = None,
        missing: Literal["error", "skip"] = "error",
        tv_tensors: bool = False,
        transform: Transform | None = None,
        seed: int = 0,
        plane: str | Sequence[float] | None = None,
        size: int | tuple[int, int] | None = None,
        slices: int | slice | Iterable[int] | None = None,
        window: WindowLike | Sequence[WindowLike] | None = None,
        slab: int | None = None,
        crop: tuple[int, int, int, int] | None = None,
        pad: bool | None = None,
    ) -> None:
        if len(sequences) not in (1, 3) or missing not in ("error", "skip"):
            raise InputError(
                'Frames take a list of one sequence or of three, and missing="error" or "skip"; '
                f"not {sequences!r} and {missing!r}."
            )
        self._store = open_store(store)
        self._tv_tensors = tv_tensors
        settings = _ViewSettings(preset, plane, size, slices, window, slab, crop, pad)
        selection = Selection(subjects, where, boxes=boxes, missing=missing)
        visits, skipped = chosen_visits(self._store, selection, sequences)
        self._stacks = Packed((self._planned(visit, sequences, boxes, settings) for visit in visits), _SessionFrames)
        super().__init__(len(self._stacks), skipped, seed, transform)

    def _planned(
        self, visit: Visit, sequences: Sequence[str], boxes: str | None, settings: _ViewSettings
    ) -> _SessionFrames:
        names = [*sequences, boxes] if boxes else sequences
        scans = visit.store[visit.key].aligned([sequence_of(visit.scans[name].key) for name in names])
        try:
            view = settings.view_of(scans[0])
        except InputError as error:
            raise InputError(f"{scans[0].key}: {error}") from None
        sources = BoxSources.named(scans[-1], boxes) if boxes else BoxSources.of_findings(scans)
        if boxes and not sources.drawn:  # it names a mask
            in_voxels = [scans[-1].components]
        elif boxes and boxes != sequence_of(scans[-1].key):  # it names a box set
            in_voxels = [scans[-1].box_sets.counted(boxes)]
        else:
            in_voxels = [source.scan.boxes for source in sources.drawn]
        shown = frame_outlines(sources._replace(masks=[]), scans[0], view)
        drawn = list(zip(shown.frame.tolist(), shown.corners.tolist(), np.asarray(shown.label).tolist(), strict=True))
        masks = [(Snapshot.of(source.mask), source.names) for source in sources.masks]
        snapshots = list(map(Snapshot.of, scans[: len(sequences)]))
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
        view = View.from_dict(stack.view)
        pixels = torch.from_numpy(render.frames(scans if len(scans) == 3 else scans[0], view))
        item = {
            "key": stack.key,
            "image": pixels[:, None] if pixels.ndim == 3 else pixels.permute(0, 3, 1, 2).contiguous(),
            "view": view,
            "boxes": stack.boxes.boxes,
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
        where: Mapping[str, object] | None = None,
        fields: Sequence[str] = (),
        missing: Literal["error", "skip"] = "error",
        transform: Transform | None = None,
        seed: int = 0,
    ) -> None:
        if not isinstance(preset, render.VolumePreset) and preset not in render.VOLUME_PRESETS:
            raise InputError(f"preset is a VolumePreset, or one of {', '.join(render.VOLUME_PRESETS)}; not {preset!r}.")
        self._store = open_store(store)
        self._preset = preset
        selection = Selection(subjects, where, fields=fields, missing=missing)
        visits, skipped = chosen_visits(self._store, selection, [sequence])
        scans = ((Snapshot.of(visit.scans[sequence]), visit.fields) for visit in visits)
        self._scans = Packed(scans, tuple[Snapshot, dict[str, Value]])
        super().__init__(len(visits), skipped, seed, transform)

    def _item(self, index: int, rng: np.random.Generator) -> Item:
        snapshot, fields = self._scans[index]
        scan = snapshot.scan_in(self._store)
        view = render.preset(self._preset, scan)
        return fields | {
            "key": scan.key.rpartition("/")[0],
            "image": torch.from_numpy(np.ascontiguousarray(render.volume(scan, view))),
            "view": view,
            "boxes": scan.boxes,
            "volume_boxes": view.to_volume(scan.boxes),
            "reviewed": scan.reviewed,
        }


def _as_tv_tensors(item: Item) -> Item:
    tv = require("torchvision.tv_tensors", "torch")
    shown = item["frame_boxes"]
    corners = torch.tensor(shown.corners, dtype=torch.float32)
    return item | {
        "image": tv.Video(item["image"]),
        "frame_boxes": tv.BoundingBoxes(corners, format="XYXY", canvas_size=item["view"].size[::-1]),
        "frames": torch.tensor(shown.frame),
        "labels": shown.label.tolist(),
    }
