"""Boxes as columns."""

import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from volgrid.errors import InputError
from volgrid.geometry.ids import id_array
from volgrid_kernels.arrays import is_tensor, to_numpy

LINK = 0.5  # how strictly `track` keeps faint boxes out of a lesion, by default
_KERNEL_ROWS = 50_000  # from here a kernel checks corners faster than NumPy, if numba is loaded already
_COLUMNS = ("item", "frame", "label", "score")


@dataclass(frozen=True, slots=True, eq=False, repr=False, init=False)
class Boxes:
    """n boxes: `corners` is float64 (x1, y1, x2, y2) or (x1, y1, z1, x2, y2, z2), on continuous edges.

    x runs along columns, y along rows and z along slices; pixel 0 spans 0 to 1. `item` says what each box belongs
    to. `frame` counts from 1, and 0 means none. `item`, `label` and `score` are None where they were not given.

    Columns are read-only, and share memory with the arrays given where the type allows. Tensors are brought to
    the host without their gradient, and `device` remembers where they were so that results can go back.
    """

    corners: NDArray[np.float64]
    item: NDArray[Any] | None
    frame: NDArray[np.int64]
    label: NDArray[Any] | None
    score: NDArray[np.float64] | None
    device: Any

    def __init__(
        self,
        corners: ArrayLike,
        item: ArrayLike | None = None,
        frame: ArrayLike | None = None,
        label: ArrayLike | None = None,
        score: ArrayLike | None = None,
    ) -> None:
        self._fill(corners, item, frame, label, score)

    def _fill(self, corners: Any, item: Any, frame: Any, label: Any, score: Any, *, trusted: bool = False) -> None:
        """`trusted` corners have been checked before."""
        devices = {getattr(value, "device") for value in (corners, item, frame, label, score) if is_tensor(value)}  # noqa: B009
        if len(devices) > 1:
            raise InputError(f"The columns are on {' and '.join(sorted(map(str, devices)))}. Move them to one device.")
        if is_tensor(corners) and corners.requires_grad:
            warnings.warn(
                "Boxes holds no gradient, so nothing computed from it can be trained on. For a loss, give the tensors "
                "themselves to box_iou, box_giou or box_diou; otherwise call .detach() first.",
                stacklevel=3,
            )
        checked = corners if trusted else _checked_corners(corners)
        columns = {
            "item": None if item is None else id_array(item),
            "frame": np.zeros(len(checked), np.int64) if frame is None else _checked_frames(frame),
            "label": None if label is None else id_array(label),
            "score": None if score is None else _checked_scores(score),
        }
        object.__setattr__(self, "corners", _frozen(checked))
        object.__setattr__(self, "device", next(iter(devices), None))
        for name, column in columns.items():
            object.__setattr__(self, name, None if column is None else _frozen(_sized(name, column, len(checked))))

    @classmethod
    def from_xywh(cls, xywh: ArrayLike, **columns: Any) -> "Boxes":
        """From (n, 4) rows of left edge, top edge, width and height."""
        corners = np.array(to_numpy(xywh), dtype=np.float64).reshape(-1, 4)
        corners[:, 2:] += corners[:, :2]
        return cls(corners, **columns)

    @classmethod
    def concatenate(cls, parts: Sequence["Boxes"]) -> "Boxes":
        """All the boxes of `parts`, which must have the same columns. Empty parts are passed over."""
        filled = [part for part in parts if len(part)]
        if not filled:
            return parts[0] if parts else cls([])
        if len({part.ndim for part in filled}) > 1:
            raise InputError("2D and 3D boxes cannot be joined. Convert one kind to the other first.")
        columns = {}
        for name in _COLUMNS:
            given = [column for part in filled if (column := getattr(part, name)) is not None]
            if 0 < len(given) < len(filled):
                raise InputError(f"Only some of the boxes to join have a {name}. Give it to all or to none.")
            columns[name] = np.concatenate(given) if given else None
        return filled[0].replace(corners=np.concatenate([part.corners for part in filled]), **columns)

    @property
    def ndim(self) -> int:
        """2 or 3."""
        return self.corners.shape[1] // 2

    @property
    def extents(self) -> NDArray[np.float64]:
        """Width, height and, in 3D, depth."""
        return self.corners[:, self.ndim :] - self.corners[:, : self.ndim]

    @property
    def centres(self) -> NDArray[np.float64]:
        """(x, y) or (x, y, z), on the same edges as the corners."""
        return (self.corners[:, self.ndim :] + self.corners[:, : self.ndim]) / 2

    def to(self, *_: Any, **__: Any) -> "Boxes":
        """The same boxes, on the host. Lightning calls this when it moves a batch."""
        return self

    def replace(self, **columns: Any) -> "Boxes":
        """The same boxes with some columns replaced, or dropped with None."""
        boxes = object.__new__(Boxes)
        kept = {name: getattr(self, name) for name in ("corners", *_COLUMNS)}
        boxes._fill(**kept | columns, trusted="corners" not in columns)
        if boxes.device is None:
            object.__setattr__(boxes, "device", self.device)
        return boxes

    def outside(self, size: ArrayLike) -> NDArray[np.bool_]:
        """Which boxes lie wholly outside (width, height[, depth]). A flat box on the border is inside."""
        low, high, limit = self.corners[:, : self.ndim], self.corners[:, self.ndim :], np.asarray(size)
        return np.asarray((((high <= 0) & (low < 0)) | ((low >= limit) & (high > limit))).any(axis=1))

    def clip(self, size: ArrayLike) -> "Boxes":
        """The boxes cut to (width, height[, depth])."""
        return self.replace(corners=np.clip(self.corners, 0, np.tile(size, 2)))

    def __len__(self) -> int:
        return len(self.corners)

    def __getitem__(self, rows: Any) -> "Boxes":
        """The boxes that an index, a slice, a mask or an array of indices selects."""
        rows = [rows] if isinstance(rows, int | np.integer) else to_numpy(rows) if is_tensor(rows) else rows
        columns = {name: getattr(self, name) for name in ("corners", *_COLUMNS)}
        return self.replace(**{name: column[rows] for name, column in columns.items() if column is not None})

    def __reduce__(self) -> tuple[Any, ...]:
        return Boxes, (self.corners, self.item, self.frame, self.label, self.score)

    def __repr__(self) -> str:
        given = [
            name for name in _COLUMNS if (self.frame.any() if name == "frame" else getattr(self, name) is not None)
        ]
        return f"Boxes({len(self)} in {self.ndim}D{''.join(f', {name}' for name in given)})"


def fit_to_images(
    corners: NDArray[np.float64], sizes: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.bool_], NDArray[np.bool_]]:
    """Corners cut to each box's (width, height[, depth]), which boxes were cut, and which lie wholly outside.

    A size of NaN is unknown, and cuts nothing.
    """
    fitted, far = corners.copy(), corners.shape[1] // 2
    clipped, outside = np.zeros((2, len(corners)), bool)
    for axis in range(0 if np.isnan(sizes).all() else min(far, sizes.shape[1])):
        low, high, last = corners[:, axis], corners[:, axis + far], sizes[:, axis]
        first = 0 * last
        clipped |= (low < first) | (high > last)
        outside |= ((low < first) & (high <= first)) | ((low >= last) & (high > last))
        fitted[:, axis], fitted[:, axis + far] = np.fmax(low, first), np.fmin(high, last)
    return fitted, clipped & ~outside, outside


def first_bad_box(corners: NDArray[np.float64]) -> int:
    """Index of the first row of corners that is reversed or not finite; -1 if there is none."""
    if len(corners) >= _KERNEL_ROWS and "numba" in sys.modules:
        from volgrid_kernels import checks
        from volgrid_kernels.threads import run_blocks

        def search(start: int, stop: int) -> int:
            row = checks.first_bad_box(_frozen(corners[start:stop]))
            return row if row < 0 else start + row

        return next((row for row in run_blocks(search, len(corners), min_block=4 * _KERNEL_ROWS) if row >= 0), -1)
    axes = corners.shape[1] // 2
    with np.errstate(invalid="ignore", over="ignore"):
        extents = corners[:, axes:] - corners[:, :axes]
    good = (extents >= 0) & (extents < np.inf)
    return -1 if good.all() else int(np.argmin(good.all(axis=1)))


def _checked_corners(values: ArrayLike) -> NDArray[np.float64]:
    corners = np.ascontiguousarray(to_numpy(values), dtype=np.float64)
    if corners.shape == (0,):
        corners = corners.reshape(0, 4)
    if corners.ndim != 2 or corners.shape[1] not in (4, 6):
        raise InputError(f"Corners must have the shape (n, 4) or (n, 6), not {corners.shape}.")
    if (row := first_bad_box(corners)) >= 0:
        fault = "reversed" if np.isfinite(corners[row]).all() else "not finite"
        raise InputError(
            f"Box {row}, {corners[row].tolist()}, is {fault}. Give the low corner and then the high one; "
            "for x, y, width and height use Boxes.from_xywh."
        )
    return corners


def _checked_frames(values: ArrayLike) -> NDArray[np.int64]:
    frames = to_numpy(values)
    whole = frames.dtype.kind in "iu" or (frames.dtype.kind == "f" and (frames == np.floor(frames)).all())
    if frames.size and not (whole and frames.min() >= 0 and (frames.dtype.kind != "f" or np.isfinite(frames).all())):
        raise InputError("Frames must be whole numbers that count from 1, or 0 for none.")
    return frames.astype(np.int64, copy=False)


def _checked_scores(values: ArrayLike) -> NDArray[np.float64]:
    scores = to_numpy(values).astype(np.float64, copy=False)
    if np.isnan(scores).any():
        raise InputError(f"The score of box {int(np.isnan(scores).argmax())} is NaN. Give every box a number.")
    return scores


def _sized(name: str, column: NDArray[Any], count: int) -> NDArray[Any]:
    if column.ndim == 0:
        return np.repeat(column, count)
    if column.shape != (count,):
        raise InputError(f"{name} has the shape {column.shape}, but there are {count} boxes. Give one value per box.")
    return np.ascontiguousarray(column)


def _frozen(array: NDArray[Any]) -> NDArray[Any]:
    view = array.view()
    view.flags.writeable = False
    return view
