"""Masks over frames: each label tinted and outlined, or a prediction against its reference.

An overlay is an array of codes, which are rows of `PALETTE`: 0 for nothing, then the tints, then the outlines.
"""

from collections.abc import Sequence
from colorsys import hsv_to_rgb
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.geometry import View
from volgrid.geometry.scaling import real_values
from volgrid.render.layers import image_axes, read_voxels
from volgrid.render.overlay import COLOURS
from volgrid.render.placing import upright
from volgrid.render.volumes import Renderable
from volgrid.store.values import whole_labels
from volgrid_kernels.taps import Axis

_HUES = 120  # labels this far apart share a colour
_TINT = 72
_REFERENCE, _PREDICTED, _BOTH = 1, 2, _HUES + 1
_FURTHER = [hsv_to_rgb(at * 0.382 % 1, (0.55, 0.85)[at % 2], (255, 215, 240)[at % 3]) for at in range(_HUES)]
_RGB = np.vstack([COLOURS, _FURTHER[len(COLOURS) :], (255, 255, 255)]).astype(np.uint8)
PALETTE = np.vstack([(0, 0, 0, 0), *(np.c_[_RGB, np.full(len(_RGB), alpha)] for alpha in (_TINT, 255))]).astype("u1")


def label_colour(label: int) -> str:
    """As in CSS. A label has the same colour in every picture."""
    return f"#{_RGB[(label - 1) % _HUES].tobytes().hex()}"


class ComparedLabels(NamedTuple):
    """What is compared of a reference and its prediction. The reference's label `ignored` counts for neither.

    The prediction of a `finding` is all that is not 0, and stands for those labels of the reference, as one.
    """

    ignored: int | None = None
    finding: Sequence[int] | None = None

    def labels(self, wanted: NDArray[Any], given: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        if self.ignored is not None:
            wanted, given = (np.where(wanted == self.ignored, 0, one) for one in (wanted, given))
        if self.finding:
            value = np.array(self.finding[0], np.min_scalar_type(self.finding[0]))
            wanted, given = covered(wanted, self.finding) * value, (given != 0) * value
        return wanted, given


def mask_overlay(
    view: View, mask: Any, predicted: Any = None, volume: int = 0, pairing: ComparedLabels | None = None
) -> NDArray[np.uint8]:
    """The codes of (frames, height, width), for masks on the view's grid. A 3D mask serves every `volume`."""
    sides = [_label_slices(one, view, volume) for one in (mask, predicted) if one is not None]
    rows, columns = map(_nearest, image_axes(view))
    (left, top, _, _), (width, height) = view.padding, view.resized
    codes = np.zeros((len(view), *view.size[::-1]), np.uint8)
    for picture, *slices in zip(codes[:, top : top + height, left : left + width], *sides, strict=True):
        labels = [one.take(columns, axis=1).take(rows, axis=0) for one in slices]
        picture[:] = (
            _by_label(*labels) if len(labels) == 1 else _compared(*(pairing or ComparedLabels()).labels(*labels))
        )
    return codes


def covered(labels: NDArray[Any], values: Sequence[int] | None) -> NDArray[np.bool_]:
    """The voxels that have one of those labels or, without `values`, any."""
    return labels != 0 if values is None else np.isin(labels, values)


def draw_overlay(frames: NDArray[np.uint8], codes: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """An RGB copy of grey or RGB frames."""
    painted = np.stack([frames] * 3, axis=-1) if frames.ndim == 3 else frames.copy()
    for frame, marks in zip(painted, codes, strict=True):
        colours = PALETTE[marks[marked := marks > 0]]
        alpha = colours[:, 3:] / 255
        frame[marked] = np.rint(frame[marked] * (1 - alpha) + colours[:, :3] * alpha)
    return painted


def _label_slices(mask: Any, view: View, volume: int) -> list[NDArray[Any]]:
    """Over a slab, the highest label."""
    source = Renderable.of(mask)
    source.require(view.grid, volume := volume if len(source.stored.shape) == 4 else 0)
    if view.resliced is not None:
        source, view = upright(source, view, labels=True)
    stored, positions = read_voxels(source, view, volume)
    if (whole := whole_labels(np.asarray(stored), source.slope, source.intercept)) is None:
        raise InputError("A mask holds whole numbers, and this one has others. Threshold it, or give another.")
    labels = real_values(whole, source.slope, source.intercept) if whole is stored else whole
    spans = view.spans + np.subtract(positions, view.slices)[:, None]
    return [labels[first:stop].max(axis=0) for first, stop in spans]


def _nearest(axis: Axis) -> NDArray[np.int64]:
    """The voxel under each pixel's centre."""
    index = axis.start + (2 * np.arange(axis.pixels) + 1) * (axis.stop - axis.start) // (2 * axis.pixels)
    return axis.length - 1 - index if axis.flip else index


def _by_label(labels: NDArray[Any]) -> NDArray[np.uint8]:
    codes, marked = np.zeros(labels.shape, np.uint8), labels != 0
    codes[marked] = (labels[marked].astype(np.int64) - 1) % _HUES + 1
    return codes + _outline(labels) * np.uint8(len(_RGB))


def _compared(reference: NDArray[Any], predicted: NDArray[Any]) -> NDArray[np.uint8]:
    """Only the errors are tinted. A voxel under another label than the reference's counts as missed."""
    codes, differ = np.zeros(reference.shape, np.uint8), reference != predicted
    codes[differ] = np.where(reference[differ] != 0, _REFERENCE, _PREDICTED)
    wanted, given = _outline(reference), _outline(predicted)
    for outline, colour in ((wanted, _REFERENCE), (given, _PREDICTED), (wanted & given & ~differ, _BOTH)):
        codes[outline] = colour + len(_RGB)
    return codes


def _outline(labels: NDArray[Any]) -> NDArray[np.bool_]:
    """Each label's outermost pixels."""
    around = np.pad(labels, 1)
    beside = around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:]
    return (labels != 0) & np.logical_or.reduce([labels != other for other in beside])
