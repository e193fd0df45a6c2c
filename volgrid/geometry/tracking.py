"""From boxes on frames to lesions in a volume, and back.

`track` asks more overlap of faint boxes. So the faint end of a lesion joins it, and a faint false box that only touches
it does not. A chain of a detector's faint boxes can also lead from a lesion to a false find, so box sets are linked
with a `threshold`.
"""

import itertools
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from volgrid.errors import InputError
from volgrid.geometry import box_mapping
from volgrid.geometry.boxes import LINK, Boxes
from volgrid.geometry.grid import Grid
from volgrid.geometry.ids import factorize
from volgrid.geometry.view import View
from volgrid_kernels import linking
from volgrid_kernels.arrays import to_device, to_numpy
from volgrid_kernels.threads import run_blocks

_BLOCK_BOXES = 20_000


def track(boxes: Boxes, gap: int = 0, *, min_iou: float = 0.0, link: float = LINK, threshold: float = 0.0) -> Any:
    """One track id per 2D box, counting from 0 in order of first appearance; a tensor if the boxes came as tensors.

    Boxes of one item and label are linked where they overlap or touch on neighbouring frames, or with up to `gap`
    frames between them; `min_iou` asks for more overlap than that. A track is all that links connect, so a lesion
    stays whole where it splits or merges. A box with no frame is a track of its own.

    Where the boxes have confidences from 0 to 1, one with under nine tenths of a track's must overlap it to join it,
    by an IoU of `link` × (1 − its confidence / the track's highest). `link=0` asks for no more overlap. The
    boxes that reach a `threshold` of confidence get the tracks that they would have without the others.
    """
    _require(boxes, 2, "track")
    if not isinstance(gap, int | np.integer) or not 0 <= gap < 2**62:
        raise InputError(f"gap is how many frames a lesion may be missing from: a whole number from 0, not {gap!r}.")
    if not 0 <= min_iou <= 1:
        raise InputError(f"min_iou lies between 0 and 1, not {min_iou!r}.")
    if not 0 <= link < np.inf:
        raise InputError(f"link is how strictly faint boxes are kept out of a track: 0 or more, not {link!r}.")
    if not 0 <= threshold <= 1:
        raise InputError(f"threshold is a confidence from 0 to 1, not {threshold!r}.")
    ids, scores = np.arange(len(boxes)), boxes.score
    if (link or threshold) and scores is not None and len(boxes) and 0 <= scores.min() < scores.max() <= 1:
        ids = _tracks_by_confidence(boxes, int(gap), float(min_iou), float(link), float(threshold))
    elif len(boxes):
        items, labels = (_unordered_codes(column, len(boxes)) for column in (boxes.item, boxes.label))
        order, offsets = linking.group_rows(items, items.max() + 1)

        def link_block(start: int, stop: int) -> None:
            first, last = np.searchsorted(offsets, [start, stop])  # the items that begin in this block of boxes
            if first < last:
                part = offsets[first : last + 1]
                linking.link(boxes.corners, boxes.frame, labels, order, part, int(gap), float(min_iou), ids)

        run_blocks(link_block, len(boxes), min_block=_BLOCK_BOXES)
        linking.number_tracks(ids)
    return to_device(ids, boxes.device)


def _tracks_by_confidence(boxes: Boxes, gap: int, min_iou: float, link: float, threshold: float) -> NDArray[np.int64]:
    items, labels = (_unordered_codes(column, len(boxes)) for column in (boxes.item, boxes.label))
    order = np.lexsort((boxes.frame, labels, items))
    frames, scores = boxes.frame[order], np.asarray(boxes.score)[order]
    # Complex numbers sort by two keys: here the item and label, and then the frame.
    groups = np.r_[0, (np.diff(items[order]) != 0) | (np.diff(labels[order]) != 0)].cumsum()
    places = groups + 1j * frames
    ends = [np.maximum(frames - 1.0 - gap, 1), frames, frames + 1, frames + 2.0 + gap]
    reach = np.column_stack([np.searchsorted(places, groups + 1j * end) for end in ends])
    reach[frames == 0] = 0
    roots = np.arange(len(boxes))
    best_first = np.argsort(-scores, kind="stable")
    linking.link_by_confidence(boxes.corners[order], scores, reach, best_first, min_iou, link, threshold, roots)

    _, first_rows, tracks = np.unique(roots[np.argsort(order)], return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first_rows))[tracks]


def slice_lesions(boxes: Boxes, axis: int, link: float = LINK, threshold: float = 0.0) -> NDArray[np.int64]:
    """`track` for one scan's boxes in voxels, each of which lies on one slice along that array axis."""
    across = 2 - axis  # corners run x, y, z, and the array's axes z, y, x
    flat = np.delete(boxes.corners, [across, across + 3], axis=1)
    frames = np.floor(boxes.corners[:, across]).astype(np.int64) + 1
    return track(Boxes(flat, None, frames, boxes.label, boxes.score), link=link, threshold=threshold)


def lesion_boxes(boxes: Boxes) -> Boxes:
    """One 3D box round the 3D boxes of each `item`, in the items' order, with their first label and highest score."""
    count, lesions = _tracks(boxes, np.asarray(boxes.item))
    corners = [
        _reduce(np.minimum if at < 3 else np.maximum, column, lesions, count)
        for at, column in enumerate(boxes.corners.reshape(-1, 6).T)
    ]
    first = _reduce(np.minimum, np.arange(len(boxes)), lesions, count)
    score = None if boxes.score is None else _reduce(np.maximum, boxes.score, lesions, count)
    return boxes[first].replace(corners=np.stack(corners, axis=1), score=score)


def track_boxes(boxes: Boxes, ids: ArrayLike, view: View | None = None) -> Boxes:
    """One 3D box round each track, in order of id, with its item, its first box's label and its highest score.

    x and y stay in pixels, and frame f spans z from f - 1 to f. With the `view` that the frames were rendered
    with, the result is in the scan's voxels instead.
    """
    _require(boxes, 2, "track_boxes")
    count, tracks = _tracks(boxes, ids)
    if view is None:
        flat = boxes.corners.reshape(-1, 4).T
        columns = [flat[0], flat[1], boxes.frame - 1.0, flat[2], flat[3], boxes.frame + 0.0]
    else:
        columns = list(view.to_voxels(boxes).corners.T)
    corners = [
        _reduce(np.minimum if at < 3 else np.maximum, column, tracks, count) for at, column in enumerate(columns)
    ]
    first = _reduce(np.minimum, np.arange(len(boxes)), tracks, count)
    if boxes.item is not None and (mixed := np.flatnonzero(boxes.item != boxes.item[first][tracks])).size:
        raise InputError(f"Box {mixed[0]} shares its track id with a box of another item. Give each item its own ids.")
    score = None if boxes.score is None else _reduce(np.maximum, boxes.score, tracks, count)
    return boxes[first].replace(corners=np.stack(corners, axis=1), frame=None, score=score)


def frame_ranges(boxes: Boxes, ids: ArrayLike) -> Any:
    """The first and the last frame of each track, as (tracks, 2) in order of id."""
    count, tracks = _tracks(boxes, ids)
    ends = [_reduce(extreme, boxes.frame, tracks, count) for extreme in (np.minimum, np.maximum)]
    return to_device(np.stack(ends, axis=1), boxes.device)


def frame_boxes(boxes: Boxes) -> Boxes:
    """Each 3D box as a 2D box on every frame that it reaches into, where frame f spans z from f - 1 to f.

    For frames that were flipped, resized or cut in another plane, use `View.to_frames`.
    """
    _require(boxes, 3, "frame_boxes")
    corners = boxes.corners.reshape(-1, 6)
    first, stop = box_mapping.slice_spans(corners)
    rows, slices = box_mapping.expand(np.maximum(first, 0), stop)
    return boxes[rows].replace(corners=corners[:, [0, 1, 3, 4]][rows], frame=slices + 1)


def sizes_mm(boxes: Boxes, grid: Grid) -> Any:
    """The length of 3D boxes in a grid's voxels along x, y and z, as (n, 3) millimetres."""
    _require(boxes, 3, "sizes_mm")
    grid.require_spacing("The grid", "sizes_mm")
    return to_device(boxes.extents.reshape(-1, 3) * grid.spacing_mm[::-1], boxes.device)


def _require(boxes: Boxes, ndim: int, caller: str) -> None:
    if not isinstance(boxes, Boxes):
        raise InputError(f"{caller} takes Boxes, not {type(boxes).__name__}. Wrap the corners in volgrid.Boxes.")
    if len(boxes) and boxes.ndim != ndim:
        remedy = "frame_boxes" if ndim == 2 else "track_boxes or View.to_voxels"
        raise InputError(f"{caller} takes {ndim}D boxes, but these are {boxes.ndim}D. Convert them with {remedy}.")


def _codes(column: NDArray[Any] | None, count: int) -> NDArray[np.int64]:
    """Whole numbers below `count`, in the order of the column's values."""
    if column is None:
        return np.zeros(count, np.int64)
    if column.dtype.kind in "iu" and count and column.min() >= 0 and column.max() < count:
        return column.astype(np.int64)
    return factorize(column)[1][0]


def _unordered_codes(column: NDArray[Any] | None, count: int) -> NDArray[np.int64]:
    """Where only equality matters, text is numbered as it is met, in one pass and with no sort."""
    if column is None or column.dtype != object:
        return _codes(column, count)
    numbers: defaultdict[Any, int] = defaultdict(itertools.count().__next__)
    return np.fromiter(map(numbers.__getitem__, column.tolist()), np.int64, count)


def _tracks(boxes: Boxes, ids: ArrayLike) -> tuple[int, NDArray[np.int64]]:
    """How many tracks there are, and each box's place among them."""
    given = to_numpy(ids)
    if given.shape != (len(boxes),):
        raise InputError(f"There are {len(boxes)} boxes, but ids has the shape {given.shape}. Give one id per box.")
    codes = _codes(given, len(given))
    used = np.bincount(codes) > 0
    return int(used.sum()), (used.cumsum() - 1)[codes]


def _reduce(extreme: np.ufunc, values: NDArray[Any], tracks: NDArray[np.int64], count: int) -> NDArray[Any]:
    result = np.empty(count, values.dtype)
    result[tracks] = values
    extreme.at(result, tracks, values)
    return result
