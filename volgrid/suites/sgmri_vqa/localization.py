"""Grades a chunk's localization items, and sees whether the corrected protocol would disagree with the published."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from volgrid.answers import Dialect
from volgrid.asking.protocols import CORRECTED, PUBLISHED
from volgrid.asking.questions.prompting import example_box
from volgrid.errors import InputError
from volgrid.geometry import Boxes
from volgrid.scoring.box_batches import graded_batch
from volgrid.scoring.box_grading import BoxAnswers, BoxItems, grade, grade_as_given, read_answers
from volgrid.scoring.framing import Framing
from volgrid.scoring.suite import Batch, Request
from volgrid.suites.sgmri_vqa.boxes import assumed_sides, published_predictions, reference_boxes, reference_solids
from volgrid.suites.sgmri_vqa.inference_files import Chunk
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

    if published and dialect.ndim == 3:
        raise InputError(f"{place(0)} has 3D boxes, and the published protocol has none. Use --protocol {CORRECTED}.")
    own = [results[row] for row in rows.tolist()]
    truth = reference_boxes(own, published, place) if dialect.ndim == 2 else reference_solids(own, place)
    asked = BoxItems(
        located["item_id"],
        truth,
        lambda box: place(np.asarray(truth.item)[box]),
        framing.sizes[rows, : dialect.ndim],
        located["level"].eq_missing("image").to_numpy(),
        framing.views and [framing.views[row] for row in rows],
    )
    reported = located["reported"].to_list()
    if published:
        predicted, found = published_predictions(located["output"], located["dataset"])
        unframed = (predicted.frame == 0) & asked.kinds()[1][np.asarray(predicted.item)]
        counts["predicted_boxes_put_on_frame_1"] = int(unframed.sum())
        answers = BoxAnswers(predicted.replace(frame=np.maximum(predicted.frame, 1)), found, Counter()).reported(
            reported
        )
        graded = grade_as_given(asked, truth, answers, **request.options.matching, wildcard=True)
    else:
        answers = read_answers(asked, located["output"].to_list(), dialect).reported(reported)
        graded = grade(asked, answers, **request.options.matching)
        if request.asked:
            counts["answers_that_copy_the_prompts_example_box"] = _copies(answers.boxes, asked.sizes, dialect)
    batch = graded_batch(items, graded, request.options.track_scores, rows)
    if published:  # it leaves an item out of these unless both sides have a box
        both = np.zeros(len(items), bool)
        both[rows[np.intersect1d(_present(truth), _present(predicted))]] = True
        batch.items = batch.items.with_columns(pl.when(pl.Series(both)).then(pl.col("^.*@.*$")))
    if published and compared:
        counts.update(_compare_boxes(batch.items[rows], truth, dialect, asked.sizes))
    batch.counts.update(counts)
    return batch


def _copies(predicted: Boxes, sizes: np.ndarray, dialect: Dialect) -> int:
    """A small model gives the example back. That is graded as any box is, and may overlap a finding by luck."""
    item, copied = np.asarray(predicted.item), np.zeros(len(predicted), bool)
    for size in np.unique(sizes[np.isfinite(sizes).all(axis=1)], axis=0):
        example = dialect.read(example_box(dialect, tuple(size), is_volume=False), size).boxes.corners
        copied |= (sizes[item] == size).all(axis=1) & np.isclose(
            predicted.corners.reshape(-1, 2 * len(size)), example
        ).all(axis=1)
    return len(np.unique(item[copied]))


def _present(boxes: Boxes) -> np.ndarray:
    return np.flatnonzero(np.bincount(np.asarray(boxes.item)))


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
    is_image = sample["level"].eq_missing("image").to_numpy()
    asked = BoxItems(sample["item_id"], truth.replace(item=item), str, np.full_like(sizes, np.nan), is_image)
    answers = read_answers(replace(asked, sizes=sizes), sample["output"].to_list(), dialect)
    meant, given = grade(asked, answers).evaluation.scores["v_score"], sample["v_score"].to_numpy()
    differing = (np.abs(meant - given) > 1e-6) | wrong_size
    return Counter(sampled_v_score=int(np.isfinite(given).sum()), differing_v_score=int(differing.sum()))
