"""Grades one chunk of questions: all but the free text, which needs models and is left to `free_text`."""

from collections import Counter

import numpy as np
import polars as pl

from volgrid.answers import Dialect, Status
from volgrid.asking.questions.records import CLOSED_TYPES, PRESET, TASKS
from volgrid.metrics.scores import THRESHOLDS, box_scores
from volgrid.scoring.framing import frame_items, with_subject
from volgrid.scoring.marking import null_column, open_status, unread_status, with_visible_text
from volgrid.scoring.questions.localization import BoxQuestions
from volgrid.scoring.questions.rows import QuestionRows
from volgrid.scoring.questions.rules import QuestionRules
from volgrid.scoring.suite import Batch, Request


def grade_questions(rows: QuestionRows, request: Request, dialect: Dialect, rules: QuestionRules) -> Batch:
    counts = rows.counts.copy()
    items = with_subject(rows.items, otherwise="volume_id")
    if "answered" in items:
        counts["missing_ids"] += int((~items["answered"]).sum())
        items = items.drop("answered")
    if not request.options.text:
        items = items.drop("named_labels", strict=False)
    counts["items_of_an_unknown_task"] += int((~items["task"].is_in(TASKS)).sum())

    is_3d = items["image_depth"].is_not_null()  # before framing gives a depth to every item with a view
    framing = frame_items(items, request, PRESET)
    items = _with_a_scores(framing.items, rules, counts)
    no_scores = [pl.lit(None, pl.Float64).alias(name) for name in box_scores(request.options.track_scores)]
    batch = Batch(items.with_columns(no_scores))

    asks_for_boxes = items["task"] == "localization"
    for ndim, chosen in ((2, asks_for_boxes & ~is_3d), (3, asks_for_boxes & is_3d)):
        positions = chosen.arg_true().to_numpy().astype(np.int64)
        if len(positions):
            questions = BoxQuestions(rows.with_items(batch.items), positions, framing, dialect.for_boxes(ndim))
            batch.extend(rules.grade_boxes(questions, request))

    mean_f1 = pl.mean_horizontal(f"f1@{level}" for level in THRESHOLDS)
    batch.items = batch.items.with_columns(map=mean_f1).drop("reported")
    batch.counts.update(counts)
    return batch


def _with_a_scores(items: pl.DataFrame, rules: QuestionRules, counts: Counter[str]) -> pl.DataFrame:
    """Adds `a_score`, and the `status` of every answer that is not about boxes."""
    statuses = null_column(len(items), pl.String)
    scores = null_column(len(items), pl.Float64)
    rows = (items["task"] != "localization").arg_true()
    if len(rows):
        worded = with_visible_text(items[rows]).with_columns(pl.col("reference").fill_null(""), row=rows)
        is_closed = (pl.col("qa_type").is_in(CLOSED_TYPES) & rules.is_question()).fill_null(False)
        statuses.scatter(rows, worded.select(open_status(~is_closed)).to_series())
        closed = worded.filter(is_closed)
        counts["free_text_items_not_scored"] += len(worded) - len(closed)
        if len(closed):
            marks = rules.closed_marks(closed, counts)
            counts["items_whose_reference_is_unreadable"] += marks["score"].null_count()
            scores.scatter(closed["row"], marks["score"])
            statuses.scatter(closed["row"], closed.select(unread_status(pl.lit(~marks["readable"]))).to_series())
    return items.with_columns(status=statuses.fill_null(str(Status.READ)), a_score=scores).drop("choices")
