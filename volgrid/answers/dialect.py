"""How a model family writes boxes. The same object reads and writes."""

import json
import re
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from volgrid.answers.convention import Convention
from volgrid.answers.families import FAMILIES
from volgrid.answers.reading import read_rows
from volgrid.answers.scales import Floats
from volgrid.answers.solids import read_solids
from volgrid.answers.status import MAX_ANSWER_BOXES, MAX_ANSWER_BYTES, Status
from volgrid.answers.syntaxes import BBOX_3D
from volgrid.answers.writing import WrittenBox
from volgrid.errors import InputError
from volgrid.geometry.boxes import Boxes, fit_to_images

_SIDES = {2: "width, height", 3: "width, height, depth"}
_FARTHEST = 1e12  # keeps areas finite where the size is unknown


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


class Dialect(Convention):
    """A syntax, a corner order and a scale. Get one by name with `Dialect.named`.

    A dialect of 3D boxes takes a volume's (width, height, depth) wherever the others take an image's size.
    """

    @staticmethod
    def named(name: "str | Dialect") -> "Dialect":
        return get_dialect(name)

    def for_boxes(self, ndim: int) -> "Dialect":
        """The dialect in which this family is asked for 2D or 3D boxes. One that has no 3D boxes gets plain JSON."""
        if ndim < self.ndim:
            raise InputError(f"The dialect {self.name!r} has only 3D boxes, and these are 2D. Name another --dialect.")
        return self if ndim == self.ndim else self.named("json-3d")

    def read(self, text: str | None, size: ArrayLike | None = None) -> Reading:
        """Read one answer about an image of `size` (width, height)."""
        boxes, statuses, clipped, invalid = self.read_many([text], checked_size(size, self))
        return Reading(boxes.replace(item=None), statuses[0], int(clipped.sum()), int(invalid.sum()))

    def read_many(self, texts: Sequence[str | None], sizes: ArrayLike | None = None) -> Readings:
        """Read answers about images of one (width, height), or of one each. NaN is an unknown size."""
        axes = self.ndim
        sizes = np.broadcast_to(np.asarray(np.nan if sizes is None else sizes, np.float64), (len(texts), axes))
        found = read_rows(self, texts) if axes == 2 else read_solids(self, texts)
        if self.scale.needs_size and np.isnan(sizes[found.counts > 0]).any():
            raise _size_needed(self)
        answer = np.repeat(np.arange(len(texts)), found.counts)
        with np.errstate(all="ignore"):
            given = self.scale.to_pixels(found.corners, sizes, found.counts)
        finite = np.logical_and.reduce(np.isfinite(given.T, order="C"))
        corners, clipped, outside = fit_to_images(given.clip(-_FARTHEST, _FARTHEST), sizes[answer])
        least = float(self.scale.inclusive)
        invalid = np.logical_or.reduce(
            [outside, ~finite, *(given[:, low + axes] < given[:, low] + least for low in range(axes))]
        )
        corners[invalid] = 0
        for at in answer[~finite].tolist():
            found.statuses[at] = Status.UNREADABLE
        boxes = Boxes(corners, item=answer, frame=found.frames, label=found.labels, score=found.confidences)
        return Readings(boxes, found.statuses, clipped & ~invalid, invalid)

    def write(self, boxes: Boxes, size: ArrayLike | None = None) -> str:
        """Boxes in pixels, with their frames and labels, as the family writes them for an image of `size`."""
        return self.writer(self._written(boxes, size))

    def write_json(self, boxes: Boxes, size: ArrayLike | None = None) -> str:
        """As `write`, in JSON that this dialect reads. It keeps the confidences, which no family's syntax has."""
        key = "bbox_3d" if BBOX_3D in self.syntaxes else "bbox"
        entries = []
        for at, box in enumerate(self._written(boxes, size)):
            about = {name: value for name, value in (("frame", box.frame), ("label", box.label)) if value}
            confidence = {} if boxes.score is None else {"score": float(boxes.score[at])}
            entries.append({key: box.values, **about, **confidence})
        return json.dumps({"bboxes": entries}, ensure_ascii=False)

    def _written(self, boxes: Boxes, size: ArrayLike | None) -> list[WrittenBox]:
        if len(boxes) and boxes.ndim != self.ndim:
            raise InputError(
                f"The dialect {self.name!r} writes {self.ndim}D boxes, and these are {boxes.ndim}D. From a scan's "
                "voxels, View.to_frames gives 2D boxes and View.to_volume 3D ones."
            )
        values = self.scale.from_pixels(boxes.corners.reshape(-1, 2 * self.ndim), checked_size(size, self))
        if self.order == "yxyx":
            values = values[:, [1, 0, 3, 2]]
        elif self.order == "zyxzyx":
            values = values[:, [2, 1, 0, 5, 4, 3]]
        elif self.order == "xywh":
            values[:, 2:] = np.round(values[:, 2:] - values[:, :2], self.scale.decimals)
        rows = [[int(value) if value.is_integer() else value for value in row] for row in values.tolist()]
        labels = [""] * len(boxes) if boxes.label is None else [str(label) for label in boxes.label]
        return [WrittenBox(*box) for box in zip(rows, boxes.frame.tolist(), labels, strict=True)]

    def __repr__(self) -> str:
        return f"Dialect({self.name!r})"


def checked_size(size: ArrayLike | None, dialect: Dialect) -> Floats:
    """(width, height), and for 3D boxes the depth, as an array; or NaNs for a dialect that can do without."""
    if size is None:
        if dialect.scale.needs_size:
            raise _size_needed(dialect)
        return np.full(dialect.ndim, np.nan)
    checked = np.asarray(size, np.float64)
    if checked.shape != (dialect.ndim,) or not ((checked > 0) & (checked < np.inf)).all():
        raise InputError(f"The image size must be a positive ({_SIDES[dialect.ndim]}), not {size!r}.")
    return checked


def _size_needed(dialect: Dialect) -> InputError:
    return InputError(
        f"The dialect {dialect.name!r} gives boxes relative to the image, whose size is not known. "
        f"Give --image-size WxH{'xD' * (dialect.ndim == 3)} or the scans' --store, "
        f"or size=({_SIDES[dialect.ndim]}) in Python."
    )


_FAMILIES = {Dialect(**vars(family)): pattern for family, pattern in FAMILIES.items()}
DIALECTS = {dialect.name: dialect for dialect in _FAMILIES if dialect.ndim == 2}
VOLUME_DIALECTS = {dialect.name: dialect for dialect in _FAMILIES if dialect.ndim == 3}
_BY_NAME = DIALECTS | VOLUME_DIALECTS


def families_named_in(model: str) -> list[Dialect]:
    """The families that a model's name mentions."""
    plain = re.sub(r"[\W_]+", "", model.casefold())
    return [dialect for dialect, pattern in _FAMILIES.items() if pattern and re.search(pattern, plain)]


def get_dialect(name: str | Dialect) -> Dialect:
    """A dialect by its own name, or by that of a model in its family, such as "GLM-4.5V"."""
    if isinstance(name, Dialect):
        return name
    if dialect := _BY_NAME.get(name.strip().casefold().replace("_", "-")):
        return dialect
    if len(named := families_named_in(name)) == 1:
        return named[0]
    raise InputError(f"There is no dialect {name!r}. Choose from: {', '.join(_BY_NAME)}.")


def parse_boxes(text: str | None, dialect: str | Dialect = "tags", size: ArrayLike | None = None) -> Boxes:
    """The boxes in a model's answer, in pixels of an image of `size` (width, height), or for 3D boxes
    in voxels of a volume of (width, height, depth).

    `Dialect.read` also says whether the answer was read, refused, cut off and so on.
    """
    reading = get_dialect(dialect).read(text, size)
    if reading.status is Status.OVER_LIMIT:
        limits = f"{MAX_ANSWER_BOXES:,} boxes or {MAX_ANSWER_BYTES:,} bytes"
        warnings.warn(f"The answer is past the limit of {limits}, so no box was read. Split it.", stacklevel=2)
    return reading.boxes
