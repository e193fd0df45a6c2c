"""Grades one chunk of results under either protocol."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from msgspec.structs import astuple

from volgrid.answers import Dialect, Status
from volgrid.asking.protocols import PUBLISHED
from volgrid.asking.questions.records import CLOSED_TYPES, PRESET, TASKS, as_text
from volgrid.formats.tables import column_name, from_records
from volgrid.metrics.scores import THRESHOLDS, box_scores
from volgrid.scoring.framing import frame_items
from volgrid.scoring.marking import open_status, unread_status, with_visible_text
from volgrid.scoring.suite import Batch, Request
from volgrid.suites.sgmri_vqa import closed
from volgrid.suites.sgmri_vqa.inference_files import Chunk
from volgrid.suites.sgmri_vqa.localization import grade_localization
from volgrid.suites.sgmri_vqa.published_boxes import without_thinking
from volgrid.suites.sgmri_vqa.records import REPEAT, SLICE_IN_ID, VOLUME_IN_ID, Result

_SAMPLE = 300  # closed items of a chunk, graded under the other protocol too
_TEXTS = ("volume_id", "dataset", "level", "task", "qa_type", "question", "key", "reported")
_NUMBERS = {"slice_num": pl.Int64, "image_width": pl.Float64, "image_height": pl.Float64}


def grade_chunk(request: Request, dialect: Dialect, fields: frozenset[str], chunk: Chunk, *, compared: bool) -> Batch:
    """If `compared`, a published run also tallies where the corrected protocol differs on a sample.

    `fields` are those of the file that holds the questions.
    """
    results, lines = chunk.decode()
    items = _items(results, lines, request.options.text)
    items = items.with_columns(subject=pl.coalesce(pl.col("key").str.extract(r"^([^/]+)/"), "volume_id"))
    if others := [name for name in request.grouped_by if name not in items and name in fields]:
        table = from_records(chunk.path, list(map(_flattened, chunk.decode(dict[str, Any])[0])), lines, chunk.unit)
        items = items.with_columns(table.text(name, optional=True) for name in others)
    repeat = (items["task"] == "localization") & items["question"].str.starts_with(REPEAT) & items["key"].is_null()
    repeat = repeat.fill_null(False)
    if repeat.any():
        items, results = items.filter(~repeat), [results[at] for at in (~repeat).arg_true()]
    solid = items["image_depth"].is_not_null()
    framing, counts = (
        frame_items(items, request, PRESET),
        chunk.counts + Counter(repeated_questions_dropped=int(repeat.sum())),
    )
    counts["items_of_an_unknown_task"] = int((~items["task"].is_in(TASKS)).sum())
    items = _with_a_scores(framing.items, request.protocol == PUBLISHED, compared, counts)
    batch = Batch(
        items.with_columns(pl.lit(None, pl.Float64).alias(one) for one in box_scores(request.options.track_scores))
    )
    for ndim, chosen in ((2, ~solid), (3, solid)):
        if len(rows := ((items["task"] == "localization") & chosen).arg_true().to_numpy().astype(np.int64)):
            family = dialect.for_boxes(ndim)
            batch.extend(grade_localization(batch.items, rows, results, framing, request, family, chunk, compared))
    batch.items = batch.items.with_columns(map=pl.mean_horizontal(f"f1@{level}" for level in THRESHOLDS)).drop(
        "reported"
    )
    batch.counts.update(counts)
    return batch


def _flattened(record: dict[str, Any]) -> dict[str, Any]:
    """A result's own fields and those that its question had, spelled as columns."""
    return {column_name(name): value for name, value in (record | (record.get("others") or {})).items()}


def _items(results: Sequence[Result], lines: Sequence[int], labels: bool) -> pl.DataFrame:
    fields = dict(zip(Result.__struct_fields__, zip(*map(astuple, results), strict=True), strict=False))

    def column(name: str, kind: Any = pl.String, convert: Any = None) -> pl.Series:
        values = list(fields.get(name, ()))
        if values[:1] == [None] and values.count(None) == len(values):
            return pl.Series(dtype=kind).extend_constant(None, len(values))
        plain = convert is None or set(map(type, values)) <= {str, type(None)}
        return pl.Series(values if plain else list(map(convert, values)), dtype=kind, strict=False)

    sizes = column("image_size", pl.List(pl.Float64))
    choices = column(
        "choices", pl.List(pl.String), lambda given: [*given.values()] if isinstance(given, dict) else given or None
    )
    return pl.DataFrame(
        {"item_id": column("sample_id"), "choices": choices, "line": np.asarray(lines, np.int64)}
        | {name: column(name) for name in _TEXTS}
        | {
            name: column(field, convert=as_text)
            for name, field in (("reference", "gt_answer"), ("output", "model_output"), ("view", "view"))
        }
        | {name: column(name, kind) for name, kind in _NUMBERS.items()}
        | ({"labels": column("labels", pl.List(pl.String))} if labels else {})
    ).with_columns(
        volume_id=pl.coalesce("volume_id", pl.col("item_id").str.extract(VOLUME_IN_ID), "item_id"),
        slice_num=pl.coalesce("slice_num", pl.col("item_id").str.extract(SLICE_IN_ID).cast(pl.Int64, strict=False)),
        level=pl.coalesce("level", pl.when(pl.col("item_id").str.contains("_video_")).then(pl.lit("volume"))),
        image_depth=sizes.list.get(2, null_on_oob=True),
        image_width=pl.coalesce(sizes.list.get(0, null_on_oob=True), "image_width"),
        image_height=pl.coalesce(sizes.list.get(1, null_on_oob=True), "image_height"),
    )


def _with_a_scores(items: pl.DataFrame, published: bool, compared: bool, counts: Counter[str]) -> pl.DataFrame:
    """Adds `a_score`, and the `status` of every answer that is not about boxes."""
    statuses, scores = (pl.Series(dtype=kind).extend_constant(None, len(items)) for kind in (pl.String, pl.Float64))
    if len(rows := (items["task"] != "localization").arg_true()):
        worded = with_visible_text(items[rows]).with_columns(pl.col("reference").fill_null(""), row=rows)
        is_closed = pl.col("qa_type").is_in(CLOSED_TYPES) & (pl.col("item_id").str.contains("_qa_") | (not published))
        chosen = worded.filter(is_closed)
        counts["free_text_items_not_scored"] += len(worded) - len(chosen)
        statuses.scatter(rows, worded.select(open_status(~is_closed.fill_null(False))).to_series())
        if len(chosen):
            found = _as_published(chosen, compared, counts) if published else closed.corrected(chosen)
            counts["items_whose_reference_is_unreadable"] += found["score"].null_count()
            scores.scatter(chosen["row"], found["score"])
            statuses.scatter(chosen["row"], chosen.select(unread_status(pl.lit(~found["readable"]))).to_series())
    return items.with_columns(status=statuses.fill_null(str(Status.READ)), a_score=scores).drop("choices")


def _as_published(items: pl.DataFrame, compared: bool, counts: Counter[str]) -> pl.DataFrame:
    too_long = (items["status"] == str(Status.OVER_LIMIT)).fill_null(False)
    found = closed.published(items.with_columns(text=without_thinking(items["output"].set(too_long, ""))))
    if compared:
        step = len(items) // _SAMPLE + 1
        meant, given = closed.corrected(items.gather_every(step))["score"], found["score"].gather_every(step)
        counts.update(sampled_a_score=meant.count(), differing_a_score=int((meant != given).sum()))
    return found
