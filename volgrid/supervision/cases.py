"""What a scan's annotations say about the frames that a view shows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.geometry import Boxes, View
from volgrid.geometry.display import Midline, midline_band
from volgrid.store import Finding, MaskLabel, Scan, SliceBoxes, Store
from volgrid.supervision.names import name_of, says_normal, words
from volgrid.supervision.places import FindingOnFrames, placer

SIDES = ("left", "right")
MIDLINE_FIELD = "midline"
_ABOUT = np.dtype([("sentence", object), ("outlined", bool), ("reach", bool, 2)])


@dataclass(frozen=True, slots=True)
class ShownFindings:
    """`boxes` are 2D on the view's frames, distinct and with an area. Their `item` says which lesion each is of."""

    view: View
    boxes: Boxes
    about: NDArray[Any]
    """For each box: its finding's `sentence`; whether it is `outlined`, and not a cut through a 3D box; and whether
    it may `reach` the patient's left, and right."""
    lesion_boxes: Boxes
    """A 3D box for each lesion of the scan, in the view's pixels and frames."""
    has_midline: bool
    unplaced: tuple[str, ...]
    """Findings of the scan that have no box."""
    scan_names: tuple[str, ...]
    """Every label of the scan, shown or not."""

    @classmethod
    def of(cls, store: Store, scan: Scan, view: View, midline: Midline = None) -> "ShownFindings":
        """A `midline` goes before the one in the scan's metadata."""
        findings = _spelled_alike(scan.findings)
        place = placer(store, scan, view)
        placed = [(finding, place(finding)) for finding in findings if _has_area(finding)]
        boxed = {finding.label for finding, _ in placed}
        unplaced = [
            one.label for one in findings if one.label not in boxed and (one.place or not says_normal(one.label))
        ]
        return replace(
            cls.of_placed(scan, view, placed, midline),
            unplaced=tuple(dict.fromkeys(unplaced)),
            scan_names=tuple(dict.fromkeys(one.label for one in findings)),
        )

    @classmethod
    def of_placed(
        cls, scan: Scan, view: View, placed: Sequence[tuple[Finding, FindingOnFrames]], midline: Midline = None
    ) -> "ShownFindings":
        """From findings whose places on the frames are known already."""
        flat = [Boxes([], [], label=[])]
        solids = [Boxes(np.empty((0, 6)), [], label=[])]
        rows = []
        lesions = 0
        for finding, found in placed:
            shown = found.boxes[(found.boxes.extents > 0).all(axis=1)]
            for parts, boxes in ((flat, shown), (solids, found.solids)):
                labels = np.full(len(boxes), finding.label, object)
                parts.append(boxes.replace(item=np.asarray(boxes.item) + lesions, label=labels))
            rows += [(finding.sentence, found.outlined, (True, True))] * len(shown)
            lesions += int(np.r_[-1, found.boxes.item, found.solids.item].max()) + 1
        boxes = Boxes.concatenate(flat)
        boxes = boxes.replace(item=np.asarray(boxes.item, np.int64))
        about = np.array(rows, _ABOUT)
        band = _midline(scan, midline)
        if band is not None:
            across = view.to_mm(boxes).corners
            about["reach"] = np.c_[across[:, 0] < band[1] - 1e-6, across[:, 3] > band[0] + 1e-6]
        names = tuple(dict.fromkeys(finding.label for finding, _ in placed))
        case = cls(view, boxes, about, Boxes.concatenate(solids), band is not None, (), names)
        return case.where(np.argsort(boxes.frame, kind="stable"))

    @property
    def reach(self) -> NDArray[np.bool_] | None:
        return self.about["reach"] if self.has_midline else None

    @property
    def outlined(self) -> bool:
        """Whether its findings can be asked for frame by frame."""
        return not self.view.array and bool(self.about["outlined"].all())

    @property
    def solids(self) -> Boxes:
        """The 3D boxes of the lesions that its frames show."""
        return self.lesion_boxes[np.isin(np.asarray(self.lesion_boxes.item), np.asarray(self.boxes.item))]

    def sentences(self, *, or_labels: bool = False) -> NDArray[Any]:
        """For each box, its finding's sentence, or None. With `or_labels`, a label stands in for a missing one."""
        pairs = zip(self.about["sentence"], np.asarray(self.boxes.label), strict=True)
        return np.array([text or (name if or_labels and name != name_of("") else None) for text, name in pairs], object)

    @property
    def box_names(self) -> list[str]:
        return list(dict.fromkeys(np.asarray(self.boxes.label).tolist()))

    @property
    def lesion_count(self) -> int:
        return len(np.unique(np.asarray(self.boxes.item)))

    @property
    def side(self) -> str | None:
        """Left, right or both, if every box lies wholly on one side of the midline and the frames can show that."""
        sides = self.view.sides
        visible = sides is not None and (len(self.view) > 1 or sides.left in SIDES or sides.top in SIDES)
        if self.reach is None or not visible or not len(self.reach) or (self.reach.sum(axis=1) != 1).any():
            return None
        reached = self.reach.any(axis=0)
        return "both" if reached.all() else SIDES[reached.argmax()]

    def where(self, rows: Any) -> "ShownFindings":
        return replace(self, boxes=self.boxes[rows], about=self.about[rows])

    def image(self, frame: int) -> "ShownFindings":
        """One frame alone, where each box is a lesion of its own and has no frame."""
        case = self.where(self.boxes.frame == frame)
        boxes = case.boxes.replace(frame=None, item=np.arange(len(case.boxes)))
        return replace(case, view=self.view.replace(slices=[self.view.slices[frame - 1]]), boxes=boxes)

    def lesions(self) -> Iterator["ShownFindings"]:
        """Largest first, by the summed area of their boxes."""
        ids = np.asarray(self.boxes.item)
        areas = np.bincount(ids, self.boxes.extents.prod(axis=1))
        return (self.where(ids == lesion) for lesion in np.argsort(-areas, kind="stable") if areas[lesion])


def _spelled_alike(findings: list[Finding]) -> list[Finding]:
    """With one spelling of each label, and without repeats. Slice boxes that then agree are one finding."""
    spelling: dict[str, str] = {}
    on_slices, others = defaultdict(list), []
    for one in findings:
        name = spelling.setdefault(words(name_of(one.label)), name_of(one.label))
        sentence = " ".join((one.sentence or "").split()) or None
        if isinstance(one.place, SliceBoxes):
            on_slices[name, sentence].append(one.place.corners)
        else:
            others.append(Finding(name, sentence, one.place))
    return [
        *(Finding(*about, SliceBoxes(np.vstack(rows))) for about, rows in on_slices.items()),
        *dict.fromkeys(others),
    ]


def _has_area(finding: Finding) -> bool:
    if finding.place is None or isinstance(finding.place, MaskLabel):
        return finding.place is not None
    return bool((Boxes(np.atleast_2d(finding.place.corners)).extents[:, :2] > 0).all(axis=1).any())


def _midline(scan: Scan, midline: Midline) -> tuple[float, float] | None:
    try:
        return midline_band(scan.grid, scan.meta.get(MIDLINE_FIELD) if midline is None else midline)
    except InputError as error:
        raise InputError(f"{scan.key}: {error}") from None
