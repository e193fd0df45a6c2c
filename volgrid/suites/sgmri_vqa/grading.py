"""Grades one chunk of results under either protocol, and sees whether the other would disagree."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from operator import attrgetter

import numpy as np
import polars as pl

from volgrid.answers import Dialect, Status
from volgrid.answers.status import visible, why_unread
from volgrid.errors import InputError
from volgrid.geometry import Boxes
from volgrid.metrics.evaluation import THRESHOLDS
from volgrid.metrics.vscore import v_score
from volgrid.suites.answer_tables import status_column
from volgrid.suites.framing import Framing, frame_items
from volgrid.suites.grounding import DETECTION_SCORES, grade_boxes, read_predictions
from volgrid.suites.sgmri_vqa import closed
from volgrid.suites.sgmri_vqa.boxes import assumed_sides, published_predictions, reference_boxes
from volgrid.suites.sgmri_vqa.files import Chunk
from volgrid.suites.sgmri_vqa.published_boxes import without_thinking
from volgrid.suites.sgmri_vqa.records import Result, as_text
from volgrid.suites.suite import CORRECTED, PUBLISHED, Batch, Request

_SAMPLE = 300  # items of each kind in a chunk, graded under the other protocol too
_VOLUME_IN_ID = r"^.*?_qa_(.+?)(?:_(?:slice|s)_?\d+)?_q?\d+$"


def grade_chunk(request: Request, protocol: str, dialect: Dialect, chunk: Chunk) -> Batch:
    decoded, lines = chunk.decode()
    kept = [at for at, result in enumerate(decoded) if not result.is_repeat]
    results = [decoded[at] for at in kept]
    framing = frame_items(_items(results, [lines[at] for at in kept]), request)
    items, published = framing.items, protocol == PUBLISHED
    counts = chunk.counts + Counter(repeated_questions_dropped=len(decoded) - len(kept))
    statuses = [Status.READ] * len(results)
    a_scores = _grade_words(results, items, published, statuses, counts)

    rows = (items["task"] == "localization").arg_true().to_numpy().astype(np.int64)
    located = items[rows]

    def place(at: int) -> str:
        return f"{chunk.path}, {chunk.unit} {located['line'][int(at)]} ({located['item_id'][int(at)][:80]})"

    truth = reference_boxes([results[row] for row in rows], published, place)
    if published:
        predicted, found = published_predictions(located["output"], located["dataset"])
        unframed = (predicted.frame == 0) & ~_is_image(located, truth)[np.asarray(predicted.item)]
        counts["predicted_boxes_put_on_frame_1"] = int(unframed.sum())
        predicted = predicted.replace(frame=np.maximum(predicted.frame, 1))
    else:
        truth, predicted, found, odd = _corrected_boxes(located, truth, dialect, framing.sizes[rows])
        _refuse_outside(truth, framing, rows, place)
        counts.update(odd)
    for row, status in zip(rows.tolist(), found, strict=True):
        statuses[row] = status
    items = items.with_columns(status_column(statuses), a_score=pl.Series(a_scores, dtype=pl.Float64)).drop("reported")
    batch = grade_boxes(items, truth, predicted, request, framing.views, rows=rows, wildcard=published)
    batch.items = batch.items.with_columns(map=pl.mean_horizontal(f"f1@{level}" for level in THRESHOLDS))
    if published:  # it leaves an item out of these unless both sides have a box
        both = np.zeros(len(items), bool)
        both[rows[np.intersect1d(_present(truth), _present(predicted))]] = True
        batch.items = batch.items.with_columns(pl.when(pl.Series(both)).then(pl.col("map", *DETECTION_SCORES)))
        counts.update(_compare_boxes(batch.items[rows], truth, dialect, framing.sizes[rows]))
    batch.counts.update(counts)
    return batch


def _items(results: Sequence[Result], lines: Sequence[int]) -> pl.DataFrame:
    def column(name: str) -> pl.Series:
        return pl.Series(list(map(attrgetter(name), results)), dtype=pl.String)

    def text(name: str) -> pl.Series:
        return pl.Series(list(map(as_text, map(attrgetter(name), results))), dtype=pl.String)

    sizes = [result.image_size or (result.image_width, result.image_height) for result in results]
    return pl.DataFrame(
        {"item_id": column("sample_id")}
        | {name: column(name) for name in ("volume_id", "dataset", "level", "task", "qa_type", "question", "key")}
        | {"reference": text("gt_answer"), "output": text("model_output"), "view": text("view")}
        | {"reported": column("reported"), "line": pl.Series(lines, dtype=pl.Int64)}
        | {
            f"image_{side}": pl.Series([size[at] for size in sizes], dtype=pl.Float64)
            for at, side in enumerate(("width", "height"))
        }
    ).with_columns(
        volume_id=pl.coalesce("volume_id", pl.col("item_id").str.extract(_VOLUME_IN_ID), "item_id"),
        level=pl.coalesce("level", pl.when(pl.col("item_id").str.contains("_video_")).then(pl.lit("volume"))),
    )


def _grade_words(
    results: Sequence[Result], items: pl.DataFrame, published: bool, statuses: list[Status], counts: Counter[str]
) -> list[float | None]:
    """The A-Scores, and in `statuses` those of every answer that is not about boxes."""
    rows = (items["task"] != "localization").arg_true()
    worded = items[rows]
    as_published = without_thinking(worded["output"]).to_list() if published else [""] * len(rows)
    by_published, by_corrected = cache(closed.published), cache(closed.corrected)
    scores: list[float | None] = [None] * len(results)
    step = len(rows) // _SAMPLE + 1
    for at, (row, level, reference, output) in enumerate(
        worded.select(rows, "level", "reference", "output").iter_rows()
    ):
        result, (text, early) = results[row], visible(output)
        readable = True
        if result.qa_type in closed.CLOSED_TYPES and (not published or "_qa_" in result.sample_id):
            if not published or at % step == 0:
                options = () if result.qa_type == "closed_ended" else tuple(result.options)
                scores[row], readable = by_corrected(result.qa_type, result.task, reference or "", text, options)
            if published:
                meant, shown = scores[row], "" if early is Status.OVER_LIMIT else as_published[at]
                scores[row], readable = by_published(result.qa_type, level, reference or "", shown)
                counts["sampled_a_score"] += meant is not None
                counts["differing_a_score"] += meant is not None and meant != scores[row]
            counts["items_whose_reference_is_unreadable"] += scores[row] is None
        else:
            counts["free_text_items_not_scored"] += 1
        statuses[row] = early or (Status.READ if readable else why_unread(text))
    return scores


def _present(boxes: Boxes) -> np.ndarray:
    return np.flatnonzero(np.bincount(np.asarray(boxes.item)))


def _is_image(located: pl.DataFrame, truth: Boxes) -> np.ndarray:
    """By the item's level or, where it has none, by its reference boxes having no frames."""
    unframed = np.bincount(np.asarray(truth.item), truth.frame > 0, len(located)) == 0
    return np.where(located["level"].is_null().to_numpy(), unframed, located["level"].eq_missing("image").to_numpy())


def _corrected_boxes(
    located: pl.DataFrame, truth: Boxes, dialect: Dialect, sizes: np.ndarray
) -> tuple[Boxes, Boxes, list[Status], Counter[str]]:
    is_image = _is_image(located, truth)
    truth = truth.replace(frame=np.where(is_image[np.asarray(truth.item)], 0, truth.frame))
    return truth, *read_predictions(located["output"].to_list(), dialect, sizes, is_image)


def _refuse_outside(truth: Boxes, framing: Framing, rows: np.ndarray, place: Callable[[int], str]) -> None:
    item = np.asarray(truth.item)
    sizes = framing.sizes[rows][item]
    if (outside := truth.outside(sizes) & ~np.isnan(sizes[:, 0])).any():
        at = int(outside.argmax())
        raise InputError(
            f"{place(item[at])}: the reference box {truth.corners[at].tolist()} lies wholly outside its image of "
            f"{sizes[at, 0]:g}×{sizes[at, 1]:g}. Check --image-size; with --store each scan has its own size."
        )


def _compare_boxes(located: pl.DataFrame, truth: Boxes, dialect: Dialect, sizes: np.ndarray) -> Counter[str]:
    """Corrected V-Scores of a sample against the published ones. An unknown size is taken as the protocol takes it."""
    step = len(located) // _SAMPLE + 1
    sample, item = located.gather_every(step), np.asarray(truth.item)
    truth = truth[item % step == 0]
    item = np.asarray(truth.item) // step
    sizes, wrong_size = sizes[::step], np.zeros(len(sample), bool)
    if dialect.scale.needs_size:
        sides = np.nan_to_num(assumed_sides(sample["dataset"]), nan=1)
        wrong_size[item[truth.corners.max(axis=1) > sides[item]]] = True
        wrong_size &= np.isnan(sizes[:, 0])
        sizes = np.where(np.isnan(sizes), sides[:, None], sizes)
    truth, predicted, _, _ = _corrected_boxes(sample, truth.replace(item=item), dialect, sizes)
    meant, given = v_score(truth, predicted, np.arange(len(sample))), sample["v_score"].to_numpy()
    differing = (np.abs(meant - given) > 1e-6) | wrong_size
    return Counter(sampled_v_score=int(np.isfinite(given).sum()), differing_v_score=int(differing.sum()))


def disagreement(counts: dict[str, int]) -> list[str]:
    """Takes the tallies of the sample out of `counts`, and gives a note if the protocols disagree on it."""
    parts = []
    for score, title in (("v_score", "V-Score"), ("a_score", "A-Score")):
        sampled, differing = counts.pop(f"sampled_{score}", 0), counts.pop(f"differing_{score}", 0)
        parts += [f"{title} on {differing:,} of {sampled:,} items"] if differing else []
    if not parts:
        return []
    return [
        f"The {PUBLISHED} and {CORRECTED} protocols disagree on a sample of this file: {' and '.join(parts)}. "
        f"These figures compare with the paper's; for what the answers mean, add --protocol {CORRECTED}."
    ]
