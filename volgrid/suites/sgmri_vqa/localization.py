"""Grades a chunk's localization items, and sees whether the corrected protocol would disagree with the published."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from volgrid.answers import Dialect, Status
from volgrid.errors import InputError
from volgrid.geometry import Boxes
from volgrid.harness.framing import Framing
from volgrid.harness.grounding import grade_boxes, read_predictions
from volgrid.harness.suite import PUBLISHED, Batch, Request
from volgrid.metrics.vscore import v_score
from volgrid.suites.sgmri_vqa.boxes import assumed_sides, published_predictions, reference_boxes
from volgrid.suites.sgmri_vqa.files import Chunk
from volgrid.suites.sgmri_vqa.records import Result

_SAMPLE = 300  # items of a chunk, graded under the other protocol too


def grade_localization(
    items: pl.DataFrame,
    rows: np.ndarray,
    results: Sequence[Result],
    framing: Framing,
    request: Request,
    dialect: Dialect,
    chunk: Chunk,
    compared: bool,
) -> Batch:
    located, published, counts = items[rows], request.protocol == PUBLISHED, Counter[str]()

    def place(at: int) -> str:
        return f"{chunk.path}, {chunk.unit} {located['line'][int(at)]} ({located['item_id'][int(at)][:80]})"

    truth = reference_boxes([results[row] for row in rows.tolist()], published, place)
    if published:
        predicted, found = published_predictions(located["output"], located["dataset"])
        unframed = (predicted.frame == 0) & ~_is_image(located, truth)[np.asarray(predicted.item)]
        counts["predicted_boxes_put_on_frame_1"] = int(unframed.sum())
        predicted = predicted.replace(frame=np.maximum(predicted.frame, 1))
    else:
        truth, predicted, found, counts = _corrected_boxes(located, truth, dialect, framing.sizes[rows])
        _refuse_outside(truth, framing, rows, place)
    statuses = items["status"].clone().scatter(rows, pl.Series(list(map(str, found))))
    items = items.with_columns(status=pl.coalesce("reported", statuses))
    batch = grade_boxes(items, truth, predicted, request, framing.views, rows=rows, wildcard=published)
    if published:  # it leaves an item out of these unless both sides have a box
        both = np.zeros(len(items), bool)
        both[rows[np.intersect1d(_present(truth), _present(predicted))]] = True
        batch.items = batch.items.with_columns(pl.when(pl.Series(both)).then(pl.col("^.*@.*$")))
    if published and compared:
        counts.update(_compare_boxes(batch.items[rows], truth, dialect, framing.sizes[rows]))
    batch.counts.update(counts)
    return batch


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
