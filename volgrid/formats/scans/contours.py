"""The pixels that closed contours on one slice enclose. One whose centre lies on an outline is enclosed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from skimage.measure import points_in_poly

Polygon = NDArray[np.float64]  # (row, column) of each vertex
Pixels = NDArray[np.bool_]

_NUDGES = 1e-6 * np.array([[1, 0.41], [-0.41, 1], [-1, -0.41], [0.41, -1]])  # along no likely edge
_ROUNDING = 0.05  # of a pixel, in coordinates that were written with two decimals


class PixelBlock(NamedTuple):
    """Pixels from the row `top` and the column `left` on."""

    top: int
    left: int
    inside: Pixels

    def within(self, other: "PixelBlock") -> Pixels:
        """The view of another block's pixels where this one lies."""
        top, left = self.top - other.top, self.left - other.left
        return other.inside[top : top + self.inside.shape[0], left : left + self.inside.shape[1]]


def blank(polygons: Sequence[Polygon], shape: Sequence[int]) -> PixelBlock:
    """Round the polygons, but at most a slice's `shape` beyond the slice, which is enough to tell what is lost."""
    vertices, size = np.vstack(polygons), np.array(shape)
    low, high = (
        np.clip(np.floor(at), -size, 2 * size).astype(int) for at in (vertices.min(0) - 1, vertices.max(0) + 3)
    )
    return PixelBlock(int(low[0]), int(low[1]), np.zeros(high - low, bool))


def enclosed(polygons: Sequence[Polygon], shape: Sequence[int], *, exclusive: bool) -> PixelBlock:
    """Their union, where one that lies wholly inside another is a hole; or if `exclusive`, what an odd number cover."""
    whole, polygons = blank(polygons, shape), list(map(_snapped, polygons))
    if exclusive:
        _fill_closed(polygons, whole)
        return whole
    regions = list[tuple[Polygon, PixelBlock, int]]()  # with how deep each lies in others
    for polygon in sorted(polygons, key=_area, reverse=True):
        around = [(outer, block, depth) for outer, block, depth in regions if _contains(outer, polygon)]
        if any(_area(polygon) >= 0.99 * _area(outer) for outer, _, _ in around):  # the same contour again
            continue
        own, depth = blank([polygon], shape), max((depth + 1 for _, _, depth in around), default=0)
        regions.append((polygon, own, depth))
        if depth % 2 == 0:
            _fill_closed([polygon], own)
            continue
        hole = np.logical_and.reduce([fill([polygon + nudge], own) for nudge in _NUDGES])
        for _, block, outer_depth in around:
            if outer_depth == depth - 1:
                own.within(block)[hole] = False
    for _, block, _ in regions:
        block.within(whole)[block.inside] = True
    return whole


def fill(polygons: Sequence[Polygon], block: PixelBlock) -> Pixels:
    """Which of a block's pixel centres are inside by the even-odd rule.

    Each edge toggles the rest of every row that it crosses, so the time does not grow with vertices × pixels.
    """
    start, end = np.vstack(polygons), np.vstack([np.roll(polygon, -1, axis=0) for polygon in polygons])
    high = (low := np.array([block.top, block.left])) + block.inside.shape
    first, stop = (np.ceil(pick(start[:, 0], end[:, 0])).clip(low[0], high[0]) for pick in (np.minimum, np.maximum))
    counts = (stop - first).astype(int)
    edge = np.repeat(np.arange(len(start)), counts)
    rows = first[edge] + np.arange(len(edge)) - np.repeat(counts.cumsum() - counts, counts)
    step = (end - start)[edge]
    columns = np.ceil(start[edge, 1] + (rows - start[edge, 0]) * step[:, 1] / step[:, 0]).clip(low[1], high[1])
    toggles = np.zeros(np.add(high - low, [0, 1]).astype(int), bool)
    np.logical_xor.at(toggles, ((rows - low[0]).astype(int), (columns - low[1]).astype(int)), True)
    return np.logical_xor.accumulate(toggles, axis=1)[:, :-1]


def _fill_closed(polygons: Sequence[Polygon], block: PixelBlock) -> None:
    for nudge in _NUDGES:
        block.inside[fill([polygon + nudge for polygon in polygons], block)] = True
    if len(polygons) == 1:  # a sharp tip or a spur is narrower than the nudges can find
        steps = np.roll(polygon := polygons[0], -1, axis=0) - polygon
        whole = (polygon == np.rint(polygon)).all(axis=1) & (np.abs(steps).max(axis=1) < sum(block.inside.shape))
        spurs = whole & (steps == np.rint(steps)).all(axis=1)
        counts = np.gcd(*steps[spurs].astype(int).T)
        along = [
            at + np.outer(range(n), step / n)
            for at, step, n in zip(polygon[spurs], steps[spurs], counts, strict=True)
            if n > 1
        ]
        points = np.rint(np.vstack([polygon[whole], *along])).astype(int) - [block.top, block.left]
        block.inside[tuple(points[((points >= 0) & (points < block.inside.shape)).all(axis=1)].T)] = True


def _snapped(polygon: Polygon) -> Polygon:
    """One that was traced along pixels' centres or edges gets back the exact places that decimal text has rounded."""
    exact = np.rint(2 * polygon) / 2
    return exact if np.abs(polygon - exact).max() <= _ROUNDING else polygon


def _area(polygon: Polygon) -> float:
    rows, columns = polygon.T
    return abs(float(rows @ np.roll(columns, -1) - columns @ np.roll(rows, -1))) / 2


def _contains(outer: Polygon, inner: Polygon) -> bool:
    if (inner.min(axis=0) < outer.min(axis=0)).any() or (inner.max(axis=0) > outer.max(axis=0)).any():
        return False
    middles = (inner + np.roll(inner, -1, axis=0)) / 2
    return bool(points_in_poly(np.vstack([inner, middles]), outer).all())
