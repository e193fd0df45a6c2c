"""The boxes that the controls answer with, for a sample of a run's items."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from volgrid.geometry import Boxes
from volgrid.metrics.controls import AskedItem, TaskBoxes, control_groups, of_items
from volgrid.scoring.framing import SIZE_COLUMNS

SOLID = ("x1", "y1", "z1", "x2", "y2", "z2")
NAMING = ("question", "sentence", "label")
"""The columns of an item that may say what it asks for."""


def asked_items(
    sample: pl.DataFrame, tasks: Sequence[Hashable], owners: ArrayLike, box_labels: ArrayLike
) -> list[AskedItem]:
    """`owners` has the row in the sample of each reference box, and `box_labels` its label."""
    labels = defaultdict[int, set[str]](set)
    for item, label in zip(np.asarray(owners).tolist(), np.asarray(box_labels).tolist(), strict=True):
        labels[item].add(label)
    rows = sample.select("patient", *NAMING).iter_rows()
    return [
        AskedItem(task, patient, question, sentence, labels[at], label)
        for at, (task, (patient, question, sentence, label)) in enumerate(zip(tasks, rows, strict=True))
    ]


def blind_boxes(sample: pl.DataFrame, truth: Boxes, predicted: Boxes, by_label: bool) -> dict[str, Boxes]:
    """By control, for scores that count false boxes. The constant box has the confidences of `likely_boxes`."""
    sizes = sample.select(SIZE_COLUMNS).to_numpy()
    patients = sample["patient"].to_numpy()
    blind: dict[str, list[Boxes]] = {"shuffled": [], "constant": []}
    asked = asked_items(sample, sample["kind"].to_list(), np.asarray(truth.item), np.asarray(truth.label))
    for members, keep, folds in control_groups(asked):
        task = TaskBoxes(of_items(truth, members), sizes[members], by_label, folds)
        answers = {"shuffled": task.shuffled_boxes(of_items(predicted, members), patients[members])}
        if len(task.truth):
            answers["constant"] = task.likely_boxes()
        for control, boxes in answers.items():
            kept = boxes[keep[np.asarray(boxes.item)]]
            blind[control].append(kept.replace(item=members[np.asarray(kept.item)]))
    return {control: Boxes.concatenate(parts or [predicted[:0]]) for control, parts in blind.items()}


def both_sides(table: pl.DataFrame, rows: pl.Series) -> tuple[Boxes, Boxes]:
    """From a run's boxes, the reference and the predicted ones of those items, whose `item` is the place among them."""
    table = table.join(rows.cast(pl.Int64).to_frame().with_row_index("item"), on="row", maintain_order="left")
    names = SOLID if table["z1"].count() else ("x1", "y1", "x2", "y2")
    table = table.with_columns(pl.col("z1").fill_null(0), pl.col("z2").fill_null(1), pl.col("score").fill_null(1))

    def boxes_of(side: str) -> Boxes:
        part = table.filter(side=side)
        return Boxes(
            part.select(names).to_numpy(),
            item=part["item"].cast(pl.Int64).to_numpy(),
            frame=part["frame"].to_numpy(),
            label=part["label"].fill_null("").to_numpy(),
            score=part["score"].to_numpy(),
        )

    return boxes_of("reference").replace(score=None), boxes_of("predicted")
