"""A question's frames at another size, or fewer of them, and its boxes and words carried over."""

import math
import re
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from volgrid.answers import DIALECTS, Dialect
from volgrid.asking.questions.records import PRESET
from volgrid.errors import InputError
from volgrid.geometry import Boxes, Grid, View
from volgrid.render import VOLUME_PRESETS, preset
from volgrid.supervision.claims import BOX_TAG, FRAMES, SENTENCE_END, frame_spans


@dataclass(frozen=True, slots=True)
class Reframing:
    """`shown` has the plane, flips and crop of `asked`, and some or all of its slices."""

    asked: View
    shown: View

    @classmethod
    def of(
        cls, asked: View, modality: str | None, name: str | None, size: int | tuple[int, int] | None, slices: int | None
    ) -> "Reframing":
        """A preset brings its size, its limit on slices and its windows."""
        if name == PRESET:
            raise InputError(
                "Questions bring their own frames. Give a model's preset, or none to keep them as they are."
            )
        if name in VOLUME_PRESETS or (asked.array and (name or size or slices)):
            raise InputError(
                "A volume is shown as its question has it. Give the volume preset to `volgrid questions`, and leave "
                "--preset, --size and --slices out here."
            )
        if asked.array:
            return cls(asked, asked)
        picture = Grid.unoriented((len(asked), asked.resized[1], asked.resized[0]))
        if name is None:
            fitted = View.of(picture, size=size, slices=slices, window=asked.windows)
        else:
            fitted = preset(name, SimpleNamespace(grid=picture, modality=modality), size=size, slices=slices)
        shown = asked.replace(slices=[asked.slices[at] for at in fitted.slices], windows=fitted.windows)
        if name is not None or size is not None:
            shown = shown.replace(resized=fitted.resized, padding=fitted.padding)
        return cls(asked, shown)

    def within(self, pixels: int, dialect: Dialect) -> "Reframing":
        """With frames of at most so many pixels, at a size that the dialect's own resizing leaves alone."""
        shown, step = self.shown, dialect.scale.resize.factor if dialect.scale.resize else 1
        if math.prod(shown.size) <= pixels:
            return self
        shrink = math.sqrt(pixels / math.prod(shown.size))
        size = np.maximum(np.multiply(shown.size, shrink) // step, 1).astype(int) * step
        resized = np.maximum(np.multiply(shown.resized, (size / shown.size).min()).round(), 1).astype(int)
        spare = size - resized
        return Reframing(self.asked, shown.replace(resized=resized, padding=(*(spare // 2), *(spare - spare // 2))))

    def size(self, dialect: Dialect) -> tuple[int, ...]:
        return self.shown.volume_size[: dialect.ndim]

    def forth(self, boxes: Boxes) -> Boxes:
        """Without those on frames that are not shown."""
        return _carried(boxes, self.asked, self.shown).clip(self.shown.volume_size[: boxes.ndim])

    def back(self, boxes: Boxes) -> Boxes:
        return _carried(boxes, self.shown, self.asked)

    def write(self, boxes: Boxes, dialect: Dialect) -> str:
        """Boxes on the frames shown. Pixels are whole, as models write them, and a box keeps at least one."""
        if len(boxes) and not dialect.scale.needs_size:
            low, high = np.split(np.rint(boxes.corners), 2, axis=1)
            low = np.minimum(low, np.subtract(self.size(dialect), 1))
            boxes = boxes.replace(corners=np.hstack([low, np.maximum(high, low + 1)]))
        return dialect.write(boxes, self.size(dialect))

    def retell(self, text: str, dialect: Dialect) -> tuple[str, bool]:
        """The text with its frames renumbered and its `<bbx>` boxes rewritten, less the sentences about frames that
        are no longer shown; and whether every sentence was kept.
        """
        numbers, lost = _numbers(self.asked, self.shown), "\0"

        def renumber(found: re.Match[str]) -> str:
            spans = [
                [new for new in numbers[first : last + 1].tolist() if new] for first, last in frame_spans(found[2])
            ]
            parts = [f"{kept[0]} to {kept[-1]}" if len(kept) > 1 else str(kept[0]) for kept in spans if kept]
            return f"{found[1]}{'s' * (sum(map(len, spans)) > 1)} {', '.join(parts)}" if parts else lost

        def rewrite(found: re.Match[str]) -> str:
            boxes = self.forth(DIALECTS["tags"].read(found[0]).boxes)
            return self.write(boxes, dialect.for_boxes(2)) if len(boxes) else found[0]

        if len(self.shown) < len(self.asked):
            text = FRAMES.sub(renumber, text.replace(lost, ""))
        if not (whole := lost not in text):
            text = " ".join(sentence for sentence in SENTENCE_END.split(text) if lost not in sentence)
        return BOX_TAG.sub(rewrite, text), whole


def _numbers(source: View, target: View) -> np.ndarray:
    """Each source frame's number in the target, or 0, at the index of its own number."""
    frames = {index: frame for frame, index in enumerate(target.slices, 1)}
    return np.array([0, *(frames.get(index, 0) for index in source.slices)])


def _carried(boxes: Boxes, source: View, target: View) -> Boxes:
    if boxes.ndim == 3:
        voxels = source.upright.to_voxels(boxes)
        seen = target.upright.to_frames(voxels.replace(item=np.arange(len(boxes))))
        return target.upright.to_volume(voxels[np.unique(np.asarray(seen.item))])
    scale, frames = np.tile(np.divide(target.resized, source.resized), 2), _numbers(source, target)[boxes.frame]
    corners = (boxes.corners - np.tile(source.padding[:2], 2)) * scale + np.tile(target.padding[:2], 2)
    return boxes.replace(corners=corners, frame=frames)[(frames > 0) | (boxes.frame == 0)]
