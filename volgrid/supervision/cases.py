"""What a scan's annotations say about the frames that a view shows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.geometry import Boxes, View
from volgrid.metrics.tracking import frame_boxes, track
from volgrid.store import Scan
from volgrid.supervision.names import name_of, says_normal, words

SIDES = ("left", "right")


@dataclass(frozen=True, slots=True)
class Case:
    """`boxes` are 2D on the view's frames, distinct and with an area. Their `item` says which lesion each is of."""

    view: View
    boxes: Boxes
    reach: NDArray[np.bool_] | None
    """Whether each box reaches into the patient's left, and right, half of the scan. None without an orientation."""
    unplaced: tuple[str, ...]
    """Findings of the scan that have no box."""
    scan_names: tuple[str, ...]
    """Every label of the scan, shown or not."""

    @classmethod
    def of(cls, scan: Scan, view: View) -> "Case":
        drawn = scan.boxes
        spelling: dict[str, str] = {}
        names = [spelling.setdefault(words(name), name) for name in map(name_of, map(str, np.asarray(drawn.label)))]
        solid = (drawn.extents[:, :2] > 0).all(axis=1)
        distinct = {(names[row], *drawn.corners[row]): row for row in np.flatnonzero(solid)}
        drawn = drawn.replace(label=np.array(names, object), score=None)[np.array([*distinct.values()], np.int64)]
        shown = view.to_frames(drawn.replace(item=np.arange(len(drawn))))
        shown = shown[(shown.extents > 0).all(axis=1)]
        shown = shown[np.argsort(shown.frame, kind="stable")]
        source, reach = np.asarray(shown.item), _reach(drawn, scan)
        whole = [name_of(label) for label in scan.labels]
        unplaced = [name for name in whole if not says_normal(name)] + names
        boxed = {words(name) for name, *_ in distinct}
        return cls(
            view,
            shown.replace(item=_lesions(drawn)[source]),
            None if reach is None else reach[source],
            tuple(dict.fromkeys(name for name in unplaced if words(name) not in boxed)),
            tuple(dict.fromkeys(names + whole)),
        )

    @property
    def box_names(self) -> list[str]:
        return list(dict.fromkeys(np.asarray(self.boxes.label).tolist()))

    @property
    def lesion_count(self) -> int:
        return len(np.unique(np.asarray(self.boxes.item)))

    @property
    def side(self) -> str | None:
        """Left, right or both, if every box lies wholly in one half of the scan and the frames can show that."""
        sides = self.view.sides
        visible = sides is not None and (len(self.view) > 1 or sides.left in SIDES or sides.top in SIDES)
        if self.reach is None or not visible or not len(self.reach) or (self.reach.sum(axis=1) != 1).any():
            return None
        reached = self.reach.any(axis=0)
        return "both" if reached.all() else SIDES[reached.argmax()]

    def where(self, rows: Any) -> "Case":
        return replace(self, boxes=self.boxes[rows], reach=None if self.reach is None else self.reach[rows])

    def image(self, frame: int) -> "Case":
        """One frame alone, where each box is a lesion of its own and has no frame."""
        case = self.where(self.boxes.frame == frame)
        boxes = case.boxes.replace(frame=None, item=np.arange(len(case.boxes)))
        return replace(case, view=self.view.replace(slices=[self.view.slices[frame - 1]]), boxes=boxes)

    def lesions(self) -> Iterator["Case"]:
        """Largest first, by the summed area of their boxes."""
        ids = np.asarray(self.boxes.item)
        areas = np.bincount(ids, self.boxes.extents.prod(axis=1))
        return (self.where(ids == lesion) for lesion in np.argsort(-areas, kind="stable") if areas[lesion])


def _lesions(drawn: Boxes) -> NDArray[np.int64]:
    """Boxes drawn slice by slice are linked. A thicker box is a lesion by itself."""
    thin, ids = drawn.extents[:, 2] <= 1, np.arange(len(drawn)) + len(drawn)
    middles = drawn.corners[thin]
    middles[:, 2] = middles[:, 5] = drawn.centres[thin, 2]
    ids[thin] = track(frame_boxes(drawn[thin].replace(corners=middles)))
    return ids


def _reach(drawn: Boxes, scan: Scan) -> NDArray[np.bool_] | None:
    """The affine says which array axis runs across the patient, and which way. Its middle stands for the midline."""
    if (codes := scan.grid.axis_codes) is None:
        return None
    axis = next(at for at, code in enumerate(codes) if code in "LR")
    middle = scan.grid.shape[axis] / 2
    halves = np.stack([drawn.corners[:, 2 - axis] < middle, drawn.corners[:, 5 - axis] > middle], axis=1)
    return halves if codes[axis] == "R" else halves[:, ::-1]
