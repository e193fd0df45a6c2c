"""How a model family writes boxes. The same object reads and writes."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from volgrid.answers.scales import Floats, Scale
from volgrid.answers.status import MAX_ANSWER_BOXES, Status, visible, why_unread
from volgrid.answers.writing import Written
from volgrid.errors import InputError
from volgrid.geometry.boxes import Boxes
from volgrid.geometry.ids import factorize
from volgrid_kernels.text import forms
from volgrid_kernels.threads import run_blocks

_NOTHING_FOUND = re.compile(
    r"\[\s{0,8}\]|^\W{0,8}(?:no|none|nothing|normal|unremarkable)\b"
    r"|\b(?:is|are|appears?|looks?|:) (?:normal|unremarkable|none)\b"
    r"|\b(?:no|nothing|(?:not|n['’]t|cannot) (?:see|find|identify|detect|show)|without)\b[^.\n]{0,40}?"
    r"\b(?:abnormal|finding|lesion|patholog|box|found|seen|detected|visible|identified|present|to mark)",
    re.IGNORECASE,
)


class Reading(NamedTuple):
    """One answer's boxes in pixels, and its status.

    `clipped` boxes reached past the image. `invalid` ones were reversed, not finite or wholly outside it: each
    stays in `boxes` with no area, so that it counts as a prediction and matches nothing.
    """

    boxes: Boxes
    status: Status
    clipped: int
    invalid: int


class Readings(NamedTuple):
    """Many answers: `boxes.item` is the position of the answer, and the two masks are per box."""

    boxes: Boxes
    statuses: list[Status]
    clipped: NDArray[np.bool_]
    invalid: NDArray[np.bool_]


@dataclass(frozen=True, slots=True)
class Dialect:
    """A syntax, a corner order and a scale. Get one by name with `Dialect.named`.

    An answer's boxes in the family's own `syntax` (or in one that it `also` uses) count. If it has none, as when a
    server strips the markers, boxes in plain brackets or with named corners do. Another family's markers are
    never read, because their numbers would be misplaced.
    """

    name: str
    order: Literal["xyxy", "yxyx", "xywh"]
    scale: Scale
    syntax: int
    writer: Callable[[Sequence[Written]], str]
    also: int = 0
    label_side: int = forms.LABEL_KEYED

    @staticmethod
    def named(name: "str | Dialect") -> "Dialect":
        from volgrid.answers.families import get_dialect

        return get_dialect(name)

    def read(self, text: str | None, size: ArrayLike | None = None) -> Reading:
        """Read one answer about an image of `size` (width, height)."""
        boxes, statuses, clipped, invalid = self.read_many([text], checked_size(size, self))
        return Reading(boxes.replace(item=None), statuses[0], int(clipped.sum()), int(invalid.sum()))

    def read_many(self, texts: Sequence[str | None], sizes: ArrayLike | None = None) -> Readings:
        """Read answers about images of one (width, height), or of one each. NaN is an unknown size."""
        sizes = np.broadcast_to(np.asarray(np.nan if sizes is None else sizes, np.float64), (len(texts), 2))
        shown = [visible(text) for text in texts]
        own = self.syntax | self.also
        found, labels = find_boxes([text for text, _ in shown], own, forms.NEUTRAL | forms.BBOXES, self.label_side)
        if self.scale.needs_size and np.isnan(sizes[found.counts > 0]).any():
            raise _size_needed(self)
        answer = np.repeat(np.arange(len(texts)), found.counts)
        with np.errstate(all="ignore"):
            corners = self.scale.to_pixels(self._in_corner_order(found.values, found.form), sizes, found.counts)
        from volgrid_kernels.fitting import INVALID, NOT_FINITE, fit_to_images

        fates = fit_to_images(corners, answer, np.array(sizes))
        faults = found.faults.copy()
        faults[answer[fates == NOT_FINITE]] |= _NOT_FINITE
        statuses = [
            Status.READ if count and not fault and not early else _status(text, early, count, fault, seen)
            for (text, early), count, fault, seen in zip(
                shown, found.counts.tolist(), faults.tolist(), found.seen.tolist(), strict=True
            )
        ]
        boxes = Boxes(corners, item=answer, frame=found.frame, label=labels)
        return Readings(boxes, statuses, (fates > 0) & (fates < INVALID), fates >= INVALID)

    def write(self, boxes: Boxes, size: ArrayLike | None = None) -> str:
        """2D boxes in pixels, with their frames and labels, as the family writes them for an image of `size`."""
        if len(boxes) and boxes.ndim != 2:
            raise InputError("A dialect writes 2D boxes on frames. Convert voxel boxes with View.to_frames first.")
        values = self.scale.from_pixels(boxes.corners.reshape(-1, 4), checked_size(size, self))
        if self.order == "yxyx":
            values = values[:, [1, 0, 3, 2]]
        elif self.order == "xywh":
            values[:, 2:] = np.round(values[:, 2:] - values[:, :2], self.scale.decimals)
        rows = [[int(value) if value.is_integer() else value for value in row] for row in values.tolist()]
        labels = [""] * len(boxes) if boxes.label is None else [str(label) for label in boxes.label]
        return self.writer([Written(*box) for box in zip(rows, boxes.frame.tolist(), labels, strict=True)])

    def _in_corner_order(self, values: Floats, form: NDArray[np.int64]) -> Floats:
        """Keys name their own order, and two points are corners, whatever the dialect's order is."""
        unnamed = form & (forms.NAMED_CORNERS | forms.NAMED_SIZE) == 0
        if self.order == "yxyx":
            values = np.where(unnamed[:, None], values[:, [1, 0, 3, 2]], values)
        sized = (form == forms.NAMED_SIZE) | (unnamed & (form != forms.POINTS) & (self.order == "xywh"))
        for axis in range(2):
            np.add(values[:, axis + 2], values[:, axis], out=values[:, axis + 2], where=sized)
        return values

    def __repr__(self) -> str:
        return f"Dialect({self.name!r})"


_NOT_FINITE = 1 << 8


def checked_size(size: ArrayLike | None, dialect: Dialect) -> Floats:
    """(width, height) as an array, or NaNs for a dialect that can do without."""
    if size is None:
        if dialect.scale.needs_size:
            raise _size_needed(dialect)
        return np.full(2, np.nan)
    checked = np.asarray(size, np.float64)
    if checked.shape != (2,) or not ((checked > 0) & (checked < np.inf)).all():
        raise InputError(f"The image size must be a positive (width, height), not {size!r}.")
    return checked


def find_boxes(texts: Sequence[str], own: int, also: int, label_side: int) -> tuple[Any, NDArray[Any] | None]:
    """What the scanner finds in visible texts, and each box's label."""
    from volgrid_kernels.text.reader import Found, read_answers

    encoded = [text.encode(errors="replace") for text in texts]
    joined = b"".join(encoded)
    buffer, offsets = np.frombuffer(joined, np.uint8), np.cumsum([0, *map(len, encoded)])
    parts = run_blocks(
        lambda start, stop: read_answers(buffer, offsets[start : stop + 1], own, also, label_side, MAX_ANSWER_BOXES),
        len(texts),
        min_block=2048,
    )
    found = Found(*map(np.concatenate, zip(*parts, strict=True)))
    if not found.label_hash.any():
        return found, None
    distinct, (codes,) = factorize(found.label_hash)
    example = np.empty(len(distinct), np.int64)
    example[codes] = np.arange(len(codes))
    names = [
        _unescaped(joined[start:end].decode(errors="replace")) for start, end in found.label_span[example].tolist()
    ]
    return found, np.array(names, dtype=object)[codes]


def _unescaped(label: str) -> str:
    try:
        return json.loads(f'"{label}"').encode(errors="replace").decode()
    except ValueError:
        return label


def _status(text: str, early: Status | None, count: int, faults: int, seen: int) -> Status:
    if early:
        return early
    if faults & forms.TOO_MANY:
        return Status.OVER_LIMIT
    if faults & _NOT_FINITE:
        return Status.UNREADABLE
    if faults & forms.CUT:
        return Status.CUT_OFF
    if count:
        return Status.READ
    if seen or faults:
        return Status.UNREADABLE
    status = why_unread(text)
    return Status.READ if status is Status.UNREADABLE and _NOTHING_FOUND.search(text) else status


def _size_needed(dialect: Dialect) -> InputError:
    return InputError(
        f"The dialect {dialect.name!r} gives boxes relative to the image, whose size is not known. "
        "Give --image-size WxH or the scans' --store, or size=(width, height) in Python."
    )
