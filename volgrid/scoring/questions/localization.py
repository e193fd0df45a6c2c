"""Grades the questions that ask for boxes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from struct import Struct
from sys import intern

import numpy as np
import polars as pl
from numpy.typing import NDArray

from volgrid.answers import DIALECTS, Dialect
from volgrid.asking.questions.prompting import example_box
from volgrid.asking.questions.records import solid_boxes
from volgrid.errors import InputError
from volgrid.geometry import Boxes
from volgrid.geometry.boxes import first_bad_box
from volgrid.scoring.box_batches import graded_batch
from volgrid.scoring.box_grading import BoxItems, grade, read_answers
from volgrid.scoring.framing import Framing
from volgrid.scoring.questions.rows import ListedBoxes, QuestionRows
from volgrid.scoring.suite import Batch, Request

_PACK_BOX = Struct("5d").pack  # quicker than making an array from tuples
_LAST_FRAME = 2**53

TagReader = Callable[["BoxQuestions", list[str], NDArray[np.int64]], Boxes]
"""Reads the boxes of some reference answers, given the position of each one's question."""


@dataclass(frozen=True)
class BoxQuestions:
    """The questions at `positions` of `rows`. They all ask for 2D boxes or all for 3D ones, as the `dialect` has it.

    A box's `item` counts among these questions alone.
    """

    rows: QuestionRows
    positions: NDArray[np.int64]
    framing: Framing
    dialect: Dialect

    @cached_property
    def items(self) -> pl.DataFrame:
        return self.rows.items[self.positions]

    @cached_property
    def listed(self) -> list[ListedBoxes]:
        return [self.rows.boxes[position] for position in self.positions.tolist()]

    def place(self, item: int) -> str:
        line, item_id = self.items.select("line", "item_id").row(int(item))
        return f"{self.rows.path}, {self.rows.unit} {line} ({item_id[:80]})"

    def with_references(self, truth: Boxes) -> BoxItems:
        views = self.framing.views
        is_about_change = self.items["prior"].is_not_null().to_list() if "prior" in self.items else []
        return BoxItems(
            ids=self.items["item_id"],
            truth=truth,
            place=lambda box: self.place(np.asarray(truth.item)[box]),
            sizes=self.framing.sizes[self.positions, : self.dialect.ndim],
            is_image=self.items["level"].eq_missing("image").to_numpy(),
            views=None if views is None else [views[position] for position in self.positions],
            is_about_change=is_about_change,
        )


def grade_boxes(questions: BoxQuestions, request: Request) -> Batch:
    """All of the rows, with box scores for these questions."""
    is_3d = questions.dialect.ndim == 3
    truth = _reference_solids(questions) if is_3d else reference_boxes(questions, _read_tags)
    asked = questions.with_references(truth)
    answers = read_answers(asked, questions.items["output"].to_list(), questions.dialect)
    answers = answers.reported(questions.items["reported"].to_list())
    graded = grade(asked, answers, **request.options.matching)
    batch = graded_batch(questions.rows.items, graded, request.options.track_scores, questions.positions)
    if request.asked:
        copies = _copies_of_the_example(answers.boxes, asked.sizes, questions.dialect)
        batch.counts["answers_that_copy_the_prompts_example_box"] = copies
    return batch


def reference_boxes(questions: BoxQuestions, read_tags: TagReader) -> Boxes:
    """Each question's listed boxes or, if it lists none, the `<bbx>` tags of its reference answer."""
    lists = [boxes or () for boxes in questions.listed]
    counts = np.fromiter(map(len, lists), np.int64, len(lists))
    boxes = list(chain.from_iterable(lists))
    packed = [_PACK_BOX(box.x, box.y, box.width, box.height, box.frame or box.slice_num or 0) for box in boxes]
    numbers = np.frombuffer(b"".join(packed)).reshape(-1, 5)
    labels = np.fromiter([intern(box.label or "") for box in boxes], object, len(boxes))  # quicker to count later
    item = np.repeat(np.arange(len(lists)), counts)
    listed = checked_references(numbers[:, :4], item, numbers[:, 4], questions.place).replace(label=labels)

    unlisted = np.flatnonzero(counts == 0)
    answers = questions.items["reference"].gather(unlisted)
    has_tags = answers.str.contains("<bbx>", literal=True).fill_null(False)
    if not has_tags.any():
        return listed
    tagged = read_tags(questions, answers.filter(has_tags).to_list(), unlisted[has_tags.to_numpy()])
    return Boxes.concatenate([listed, tagged])


def checked_references(
    xywh: NDArray[np.float64], item: NDArray[np.int64], frames: NDArray[np.float64], place: Callable[[int], str]
) -> Boxes:
    corners = np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]])
    row = first_bad_box(corners)
    if row >= 0:
        raise InputError(
            f"{place(item[row])}: the reference box {xywh[row].tolist()} (x, y, width, height) has a negative size "
            "or is not finite. Correct it or remove it."
        )
    bad_frames = (frames < 0) | (frames > _LAST_FRAME)
    if bad_frames.any():
        row = int(bad_frames.argmax())
        raise InputError(f"{place(item[row])}: a reference box is on frame {frames[row]:g}. Count from 1.")
    return Boxes(corners, item, frames.astype(np.int64))


def _read_tags(questions: BoxQuestions, texts: Sequence[str], items: NDArray[np.int64]) -> Boxes:
    reading = DIALECTS["tags"].read_many(texts)
    item = items[np.asarray(reading.boxes.item)]
    if reading.invalid.any():
        place = questions.place(item[reading.invalid.argmax()])
        raise InputError(f"{place}: a box in gt_answer is reversed or not finite. Correct it.")
    label = "" if reading.boxes.label is None else reading.boxes.label
    return reading.boxes.replace(item=item, label=label)


def _reference_solids(questions: BoxQuestions) -> Boxes:
    boxes, items = [], []
    for item, listed in enumerate(questions.listed):
        for box in listed or ():
            has_size = box.width >= 0 and box.height >= 0 and (box.depth or 0) > 0
            if box.z is None or not has_size:
                raise InputError(
                    f"{questions.place(item)}: a 3D reference box needs a z, and a size that is positive. Correct it."
                )
            boxes.append(box)
            items.append(item)
    return solid_boxes(boxes, items)


def _copies_of_the_example(predicted: Boxes, sizes: NDArray[np.float64], dialect: Dialect) -> int:
    """A small model gives the example back. That is graded as any box is, and may overlap a finding by luck."""
    item = np.asarray(predicted.item)
    is_copy = np.zeros(len(predicted), bool)
    known_sizes = sizes[np.isfinite(sizes).all(axis=1)]
    for size in np.unique(known_sizes, axis=0):
        example = dialect.read(example_box(dialect, tuple(size)), size).boxes.corners
        has_size = (sizes[item] == size).all(axis=1)
        has_corners = np.isclose(predicted.corners.reshape(-1, 2 * len(size)), example).all(axis=1)
        is_copy |= has_size & has_corners
    return len(np.unique(item[is_copy]))
