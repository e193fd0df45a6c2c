"""The published protocol: the benchmark's own scorer, and where volgrid's rules would disagree with it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from volgrid.answers import DIALECTS, Dialect, Status
from volgrid.answers.status import MAX_ANSWER_BOXES, MAX_ANSWER_BYTES
from volgrid.asking.protocols import CORRECTED
from volgrid.errors import InputError
from volgrid.geometry import Boxes
from volgrid.scoring.box_batches import graded_batch
from volgrid.scoring.box_grading import BoxAnswers, BoxItems, grade, grade_as_given, read_answers
from volgrid.scoring.questions.closed import closed_marks
from volgrid.scoring.questions.localization import BoxQuestions, checked_references, reference_boxes
from volgrid.scoring.questions.rules import QuestionRules
from volgrid.scoring.suite import Batch, Request
from volgrid.suites.sgmri_vqa.published_boxes import ASSUMED_SIDES, read_boxes, read_tags, without_thinking
from volgrid.suites.sgmri_vqa.published_closed import conclusion, published_marks

_SAMPLE = 300  # items of a chunk that are graded by the corrected rules too


@dataclass(frozen=True)
class PublishedRules(QuestionRules):
    """If `compared`, they also tally where the corrected protocol differs, on a sample."""

    compared: bool = False

    def is_question(self) -> pl.Expr:
        return pl.col("item_id").str.contains("_qa_", literal=True)

    def closed_marks(self, items: pl.DataFrame, counts: Counter[str]) -> pl.DataFrame:
        marks = published_marks(items.with_columns(text=self.free_texts(items)))
        if self.compared:
            step = len(items) // _SAMPLE + 1
            corrected = closed_marks(items.gather_every(step))["score"]
            published = marks["score"].gather_every(step)
            counts.update(sampled_a_score=corrected.count(), differing_a_score=int((corrected != published).sum()))
        return marks

    def grade_boxes(self, questions: BoxQuestions, request: Request) -> Batch:
        if questions.dialect.ndim == 3:
            raise InputError(
                f"{questions.place(0)} has 3D boxes, and the published protocol has none. Use --protocol {CORRECTED}."
            )
        truth = reference_boxes(questions, _read_reference_tags)
        asked = questions.with_references(truth)
        predicted, statuses = published_predictions(questions.items["output"], questions.items["dataset"])
        _, has_frames = asked.kinds()
        lacks_frame = (predicted.frame == 0) & has_frames[np.asarray(predicted.item)]
        answers = BoxAnswers(predicted.replace(frame=np.maximum(predicted.frame, 1)), statuses, Counter())
        answers = answers.reported(questions.items["reported"].to_list())
        graded = grade_as_given(asked, truth, answers, **request.options.matching, wildcard=True)
        batch = graded_batch(questions.rows.items, graded, request.options.track_scores, questions.positions)
        batch.counts["predicted_boxes_put_on_frame_1"] = int(lacks_frame.sum())

        # The scorer leaves an item out of precision, recall and F1 unless both sides have a box.
        has_both = np.zeros(len(batch.items), bool)
        has_both[questions.positions[np.intersect1d(_items_with_boxes(truth), _items_with_boxes(predicted))]] = True
        batch.items = batch.items.with_columns(pl.when(pl.Series(has_both)).then(pl.col("^.*@.*$")))
        if self.compared:
            scored = batch.items[questions.positions]
            batch.counts.update(_disagreements(scored, truth, questions.dialect, asked.sizes))
        return batch

    def free_texts(self, items: pl.DataFrame) -> pl.Series:
        too_long = items["status"].eq_missing(str(Status.OVER_LIMIT))
        return without_thinking(items["output"].set(too_long, ""))

    def reasoned_text(self) -> pl.Expr:
        return pl.coalesce(conclusion(), "text")


def published_predictions(outputs: pl.Series, datasets: pl.Series) -> tuple[Boxes, list[Status]]:
    """The boxes, on frame 0 where the scorer sees no frame, and each answer's status."""
    too_long = (outputs.str.len_bytes() > MAX_ANSWER_BYTES).fill_null(False)
    rows = read_boxes(without_thinking(outputs.set(too_long, "")), _assumed_sides(datasets))
    item = rows["item"].to_numpy().astype(np.int64)
    x, y, width, height = map(pl.col, "abcd")
    corners = rows.select(x, y, width + x, height + y).to_numpy(order="c", writable=True)
    with np.errstate(all="ignore"):
        widths = corners[:, 2] - corners[:, 0]
        heights = corners[:, 3] - corners[:, 1]
    is_finite = np.isfinite(widths) & np.isfinite(heights)
    corners[~is_finite | (widths < 0) | (heights < 0)] = 0  # such a box counts, and overlaps nothing

    box_counts = np.bincount(item, minlength=len(outputs))
    statuses = [Status.READ] * len(outputs)
    for at in np.unique(item[~is_finite]):
        statuses[at] = Status.UNREADABLE
    for at in np.flatnonzero(box_counts > MAX_ANSWER_BOXES):
        statuses[at] = Status.OVER_LIMIT
    without_boxes = np.flatnonzero(box_counts == 0)
    for at, status in zip(without_boxes, _why_no_box(outputs.gather(without_boxes)), strict=True):
        statuses[at] = status

    boxes = Boxes(corners, item, rows["frame"].to_numpy())
    if box_counts.max(initial=0) > MAX_ANSWER_BOXES:
        boxes = boxes[box_counts[item] <= MAX_ANSWER_BOXES]
    return boxes, statuses


def _why_no_box(outputs: pl.Series) -> list[Status]:
    """That is not the protocol's concern, so the corrected reader says. Boxes that only it can read are unreadable."""
    reading = DIALECTS["tags"].read_many(outputs.to_list())
    has_boxes = np.bincount(np.asarray(reading.boxes.item), minlength=len(outputs)) > 0
    pairs = zip(reading.statuses, has_boxes, strict=True)
    return [Status.UNREADABLE if missed and status is Status.READ else status for status, missed in pairs]


def _read_reference_tags(questions: BoxQuestions, texts: Sequence[str], items: NDArray[np.int64]) -> Boxes:
    rows = read_tags(pl.Series(texts, dtype=pl.String))
    xywh = rows.select("a", "b", "c", "d").to_numpy()
    item = items[rows["item"].to_numpy()]
    return checked_references(xywh, item, rows["frame"].to_numpy(), questions.place).replace(label="")


def _assumed_sides(datasets: pl.Series) -> NDArray[np.float64]:
    return datasets.replace_strict(ASSUMED_SIDES, default=None, return_dtype=pl.Float64).to_numpy()


def _items_with_boxes(boxes: Boxes) -> NDArray[np.intp]:
    return np.flatnonzero(np.bincount(np.asarray(boxes.item)))


def _disagreements(scored: pl.DataFrame, truth: Boxes, dialect: Dialect, sizes: NDArray[np.float64]) -> Counter[str]:
    """Corrected V-Scores of a sample against the published ones. An unknown size is taken as the protocol takes it."""
    step = len(scored) // _SAMPLE + 1
    sample = scored.gather_every(step)
    sizes = sizes[::step]
    truth = truth[np.asarray(truth.item) % step == 0]
    item = np.asarray(truth.item) // step

    has_wrong_size = np.zeros(len(sample), bool)
    if dialect.scale.needs_size:
        sides = np.nan_to_num(_assumed_sides(sample["dataset"]), nan=1)
        has_wrong_size[item[truth.corners.max(axis=1) > sides[item]]] = True
        has_wrong_size &= np.isnan(sizes[:, 0])
        sizes = np.where(np.isnan(sizes), sides[:, None], sizes)

    # The sizes only scale the answers. They may be wrong, so the references are not cut to them.
    is_image = sample["level"].eq_missing("image").to_numpy()
    asked = BoxItems(sample["item_id"], truth.replace(item=item), str, np.full_like(sizes, np.nan), is_image)
    answers = read_answers(replace(asked, sizes=sizes), sample["output"].to_list(), dialect)
    corrected = grade(asked, answers).evaluation.scores["v_score"]
    published = sample["v_score"].to_numpy()
    differs = (np.abs(corrected - published) > 1e-6) | has_wrong_size
    return Counter(sampled_v_score=int(np.isfinite(published).sum()), differing_v_score=int(differs.sum()))
