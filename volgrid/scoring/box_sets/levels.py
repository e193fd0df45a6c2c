"""A cohort's boxes at one level, by slice or by lesion, and its scores beside the controls.

- Slices are scored only if both sides are on slices, since a 3D box says nothing of the outline on a slice. Boxes on
  another scan's slices count only if the two grids are parallel. Otherwise each lesion becomes a 3D box, in exports
  too.
- A lesion's confidence is that of its best box. Boxes below the threshold neither enlarge a lesion that reaches it nor
  join it to another.
- A mask's parts are found on its own voxels, so their number does not depend on the scan's grid.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volgrid.geometry import Boxes, View
from volgrid.geometry.ids import same_label
from volgrid.geometry.tracking import lesion_boxes
from volgrid.lesions.comparing import Compared, ranked_lesions
from volgrid.lesions.outlines import UNNAMED, no_outlines
from volgrid.metrics.boxes.ranking import Ranking
from volgrid.metrics.boxes.vscore import v_f1, v_score
from volgrid.metrics.controls import TaskBoxes
from volgrid.metrics.intervals import Estimate
from volgrid.scoring.controls import mean_margin
from volgrid.scoring.ranking import Drawn, drawn_scores, estimate_of, margins_of
from volgrid.store.box_sets import counted

Indices = NDArray[np.int64]

_UNNAMED = {"", "1", UNNAMED}  # how a binary mask's label is spelt as a finding, in a dataset and in an export
_CURVE_POINTS = 200


class LevelBoxes(NamedTuple):
    """Boxes in the pixels and frames of their sessions' views, with the session as `item`, and each one's lesion."""

    boxes: Boxes
    lesions: Indices


class Level(NamedTuple):
    """`predicted` are the boxes that reach their threshold, and `faint` those that do not."""

    truth: LevelBoxes
    predicted: LevelBoxes
    faint: LevelBoxes

    @classmethod
    def of(cls, cases: Sequence[Compared], views: Sequence[View], *, by_lesion: bool) -> "Level":
        truth, predicted, faint = list[Boxes](), list[Boxes](), list[Boxes]()
        for case, view in zip(cases, views, strict=True):
            boxes = (case.predicted or no_outlines()).boxes
            if by_lesion:
                truth.append(view.to_volume(lesion_boxes(case.truth.boxes)))
                boxes = view.to_volume(ranked_lesions(boxes, case.threshold))
            else:
                truth.append(view.to_frames(case.truth.boxes))
                boxes = view.to_frames(boxes)
            predicted.append(counted(boxes, case.threshold))
            faint.append(boxes[:0] if boxes.score is None else boxes[boxes.score < (case.threshold or 0)])
        return cls(_joined(truth), _joined(predicted), _joined(faint))

    @property
    def ranked(self) -> Boxes:
        return Boxes.concatenate([self.predicted.boxes, self.faint.boxes])


def _joined(sessions: Sequence[Boxes]) -> LevelBoxes:
    """A box without a confidence is certain."""
    parts = [
        boxes.replace(
            item=np.full(len(boxes), at),
            label=np.array(["" if same_label(one) in _UNNAMED else one for one in np.asarray(boxes.label)], object),
            score=np.ones(len(boxes)) if boxes.score is None else boxes.score,
        )
        for at, boxes in enumerate(sessions)
    ]
    return LevelBoxes(
        Boxes.concatenate(parts), np.concatenate([np.asarray(boxes.item, np.int64) for boxes in sessions])
    )


class LevelScores:
    """`patients` has the number of each session's patient, and `sizes` its view's width, height and frames."""

    def __init__(self, level: Level, patients: Indices, sizes: NDArray[np.float64], by_label: bool) -> None:
        self._level = level
        self._patients = patients
        self._by_label = by_label
        self._truth = level.truth.boxes.replace(score=None)
        self._task = TaskBoxes(self._truth, sizes, by_label)

    def mean_margins(self, own: dict[str, NDArray[np.float64]]) -> dict[str, dict[str, Any]]:
        """Of V-Score and V-F1, from each session's `own` values."""
        shuffled = self._task.shuffled_boxes(self._level.predicted.boxes, self._patients)
        likely = self._task.likely_boxes()
        constants = {"v_score": self._task.constant_boxes(), "v_f1": likely[np.asarray(likely.score) >= 0.5]}
        margins = {}
        for name, score in {"v_score": v_score, "v_f1": v_f1}.items():
            scored = np.isfinite(own[name])
            answers = {"shuffled": shuffled, "constant": constants[name]}
            controls = {control: self._each(score, boxes)[scored] for control, boxes in answers.items()}
            margins[name] = mean_margin(own[name][scored], controls, self._patients[scored])
        return margins

    def ranked(self) -> tuple[dict[str, Estimate], dict[str, dict[str, Any]], Ranking]:
        """The estimates of AP and FROC, their margins, and the ranking that they come from."""
        ranking = self._ranking(self._level.ranked)
        sessions = len(self._patients)
        patients = int(self._patients.max()) + 1
        own = drawn_scores(ranking, patients)
        answers = {
            "shuffled": self._task.shuffled_boxes(self._level.ranked, self._patients),
            "constant": self._task.likely_boxes(),
        }
        controls: dict[str, Drawn] = {name: drawn_scores(self._ranking(one), patients) for name, one in answers.items()}
        estimates = {name: estimate_of(drawn, sessions, patients) for name, drawn in own.items()}
        return estimates, margins_of(own, controls, sessions, patients), ranking

    def _each(self, score: Callable[..., Any], boxes: Boxes) -> NDArray[np.float64]:
        return score(self._truth, boxes, np.arange(len(self._patients)), by_label=self._by_label)

    def _ranking(self, boxes: Boxes) -> Ranking:
        return Ranking(self._truth, boxes, self._patients, by_label=self._by_label, coco_range=True)


def curve_points(ranking: Ranking, threshold: float) -> list[list[float]]:
    """False positives per session, recall and precision, at no more points than a chart can show."""
    points = np.array(ranking.curve(threshold))
    if not points.size:
        return points.tolist()
    # The curve is a staircase, so its corners are enough: where recall rises, just before that, and at its end.
    rises = np.flatnonzero(np.diff(points[1], prepend=0))
    corners = np.unique(np.r_[rises, (rises - 1).clip(0), points.shape[1] - 1])
    spread_evenly = np.linspace(0, len(corners) - 1, min(len(corners), _CURVE_POINTS)).astype(np.int64)
    return points[:, corners[np.unique(spread_evenly)]].round(5).tolist()
