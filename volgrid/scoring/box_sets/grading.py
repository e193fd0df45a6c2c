"""Grades all the sessions together, since AP, FROC and the controls are taken over the cohort."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from volgrid.answers import Status
from volgrid.asking.scan_finder import ScanFinder
from volgrid.geometry import View
from volgrid.lesions.comparing import Compared, at_threshold
from volgrid.metrics.intervals import CLUSTER, clustered
from volgrid.metrics.scores import LESION_NAMES, ranking_scores
from volgrid.scoring.box_batches import box_rows, graded_batch
from volgrid.scoring.box_grading import BoxAnswers, BoxItems, GradedBoxes, grade
from volgrid.scoring.box_sets.levels import Level, LevelScores, curve_points
from volgrid.scoring.box_sets.sessions import SessionBatch
from volgrid.scoring.framing import SIZE_COLUMNS
from volgrid.scoring.running import with_groups
from volgrid.scoring.suite import Batch, Grading, Request
from volgrid.scoring.volume_pairs import without_failures
from volgrid.store.annotations import box_set_of

_SLICE_CURVE_IOUS = (0.5,)
_LESION_CURVE_IOUS = (0.1, 0.5)


def grade_sessions(
    request: Request, grading: Grading, counts: Counter[str], batches: Iterable[Batch]
) -> Iterator[Batch]:
    sessions = [batch for batch in batches if isinstance(batch, SessionBatch)]
    rows = pl.concat([one.items for one in sessions], rechunk=True)
    items = without_failures(rows, counts, grading.notes).drop("case")
    views = [one.view for one in sessions if one.view]
    cases = _with_thresholds([one.case for one in sessions if one.case], request, grading)
    on_slices = all(case.truth.on_slices and (case.predicted is None or case.predicted.on_slices) for case in cases)
    if not on_slices:
        grading.notes.append(
            "Only lesions are scored, and no slices: some boxes are 3D, or were drawn on other slices."
        )
    grouped = with_groups(items, request, ScanFinder(request.opened_store))
    with_patients, _ = clustered(grouped.lazy(), request.resample_by or grading.resample_by)
    patients = with_patients.collect()[CLUSTER].to_numpy()
    sizes = items.select(SIZE_COLUMNS).to_numpy()

    is_ranked = any(case.threshold is not None for case in cases)
    shown = None  # the run keeps the boxes of the first level, for its report
    levels_by_lesion = [False, True] if on_slices else [True]
    for by_lesion in levels_by_lesion:
        level = Level.of(cases, views, by_lesion=by_lesion)
        graded = _graded(level, items, views, request.options.by_label)
        batch = graded_batch(items.select("item_id"), graded, track_scores=False)
        columns = batch.items.drop("item_id", "status")
        items = items.hstack(columns.rename(LESION_NAMES) if by_lesion else columns)
        shown = shown or _with_faint_boxes(batch, level)
        if len(level.truth.boxes):
            scores = LevelScores(level, patients, sizes, request.options.by_label)
            _add_figures(grading, scores, graded, by_lesion, is_ranked=is_ranked)
    assert shown is not None
    _add_notes(level, request, grading.notes)
    yield Batch(
        items.with_columns(threshold=pl.Series([case.threshold for case in cases], dtype=pl.Float64)),
        counts,
        shown.boxes,
        shown.tally,
    )


def _with_thresholds(cases: list[Compared], request: Request, grading: Grading) -> list[Compared]:
    """With the one that was asked for. The run says which were used."""
    name = str(request.answers)
    asked = request.options.threshold
    scored = [case for case in cases if case.threshold is not None]
    if not scored:
        grading.notes.append(f"{name} has no confidences, so all its boxes count, and there is no AP and no FROC.")
        return cases
    if asked is not None:
        cases = [case if case.threshold is None else at_threshold(case, name, asked) for case in cases]
    used = sorted({case.threshold for case in cases if case.threshold is not None})
    note = (
        f"A box counts from a confidence of {' or '.join(f'{one:g}' for one in used[:5])}. AP and FROC take all boxes."
    )
    if asked is None and any(
        box_set_of(case.scan, name).picked_threshold is None for case in scored if name in case.scan.box_sets
    ):
        note += (
            " Pick that threshold on validation patients with `volgrid thresholds`, after every patient is predicted."
        )
    grading.notes.append(note)
    return cases


def _graded(level: Level, items: pl.DataFrame, views: Sequence[View], by_label: bool) -> GradedBoxes:
    """Without confidences, which would add a ranking of only the boxes that count."""
    truth = level.truth.boxes.replace(score=None)
    predicted = level.predicted.boxes.replace(score=None)
    asked = BoxItems(items["item_id"], truth, str, np.full((len(items), 3), np.nan), views=views)
    return grade(asked, BoxAnswers(predicted, list(map(Status, items["status"])), Counter()), by_label=by_label)


def _with_faint_boxes(batch: Batch, level: Level) -> Batch:
    """Its boxes gain their confidences and lesions. Those below the threshold are added, as the side "faint"."""
    assert batch.boxes is not None
    faint = box_rows(level.faint.boxes, np.arange(len(batch.items))).with_columns(side=pl.lit("faint"))
    boxes = pl.concat([batch.boxes.cast({"side": pl.String}), faint], how="diagonal")
    scores = np.r_[np.full(len(level.truth.boxes), np.nan), level.predicted.boxes.score, level.faint.boxes.score]
    lesions = np.concatenate([side.lesions for side in level])
    boxes = boxes.with_columns(score=pl.Series(scores, nan_to_null=True), lesion=pl.Series(lesions))
    return Batch(batch.items, batch.counts, boxes, batch.tally)


def _add_figures(
    grading: Grading, scores: LevelScores, graded: GradedBoxes, by_lesion: bool, *, is_ranked: bool
) -> None:
    def named(figures: dict[str, Any]) -> dict[str, Any]:
        if not by_lesion:
            return figures
        return {LESION_NAMES.get(name, f"lesion_{name}"): one for name, one in figures.items()}

    figures = grading.figures
    figures.setdefault("margins", {}).update(named(scores.mean_margins(graded.evaluation.scores)))
    if not is_ranked:
        return
    estimates, margins, ranking = scores.ranked()
    labels = ranking_scores(by_lesion=by_lesion)
    figures["margins"].update(named(margins))
    figures.setdefault("scores", {}).update({name: named(estimates)[name] for name in labels})
    figures.setdefault("labels", {}).update({name: score._asdict() for name, score in labels.items()})
    thresholds = _LESION_CURVE_IOUS if by_lesion else _SLICE_CURVE_IOUS
    for threshold in thresholds:
        hit = f"by {'lesion' if by_lesion else 'slice'}, IoU ≥ {threshold}"
        figures.setdefault("curves", {})[hit] = curve_points(ranking, threshold)


def _add_notes(level: Level, request: Request, notes: list[str]) -> None:
    wanted = set(np.asarray(level.truth.boxes.label).tolist())
    given = set(np.asarray(level.predicted.boxes.label).tolist())
    if not wanted:
        notes.append("The references have no lesion, so only V-F1 is defined. It is 0 for a session with a false box.")
    elif len(wanted) > 1 and not request.options.by_label:
        notes.append(
            f"The references have {len(wanted)} labels, and a box of any label can match. --by-label forbids that."
        )
    elif request.options.by_label and given and not wanted & given:
        notes.append(f"The two sides have no label in common: {min(wanted)!r} against {min(given)!r}, for example.")
