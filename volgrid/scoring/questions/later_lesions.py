"""The control for questions about change: a model that marks every lesion of the later visit, changed or not.

The control is scored without labels. On an item whose later visit has no mask of lesions, it answers as the control
`constant` does. For V-F1, `constant` says that there is nothing if that scores more than its box.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from volgrid.asking.questions.records import Question, ReferenceBox, flat_boxes, solid_boxes
from volgrid.errors import InputError
from volgrid.geometry import Boxes
from volgrid.metrics.boxes.vscore import v_f1, v_score
from volgrid.scoring.controls import later_lesions_column


def later_lesion_scores(questions: Sequence[Question], path: Path) -> list[pl.Series]:
    """Its V-Score and its V-F1 for each question, or null where those lesions are not known."""
    scores = {"v_score": np.full(len(questions), np.nan), "v_f1": np.full(len(questions), np.nan)}
    for ndim in (2, 3):
        rows = [at for at, one in enumerate(questions) if one.ndim == ndim and _later_lesions(one) is not None]
        if not rows:
            continue
        chosen = [questions[row] for row in rows]
        try:
            truth = _boxes(chosen, [one.boxes for one in chosen])
            marked = _boxes(chosen, [_later_lesions(one) or [] for one in chosen])
        except InputError as error:
            raise InputError(f"{path}: a box in a question about change is not usable. {error}") from None
        scores["v_score"][rows] = v_score(truth, marked, np.arange(len(rows)))
        scores["v_f1"][rows] = v_f1(truth, marked, np.arange(len(rows)))
    return [pl.Series(later_lesions_column(name), values, nan_to_null=True) for name, values in scores.items()]


def _later_lesions(question: Question) -> list[ReferenceBox] | None:
    return question.ground_truth.later_lesions if question.ground_truth else None


def _boxes(questions: Sequence[Question], listed: Sequence[list[ReferenceBox]]) -> Boxes:
    boxes, items, frames = [], [], []
    for at, (question, own) in enumerate(zip(questions, listed, strict=True)):
        boxes += own
        items += [at] * len(own)
        frames += [box.frame or 0 if question.level == "volume" else 0 for box in own]
    return solid_boxes(boxes, items) if questions[0].ndim == 3 else flat_boxes(boxes, frames, items)
