"""Picks a box set's thresholds on validation patients, and marks them so that no score counts them unasked."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from volgrid.errors import InputError
from volgrid.failures import Failures
from volgrid.formats.prediction_records import TRAINING_SUBJECT
from volgrid.geometry import Boxes, View
from volgrid.geometry.tracking import lesion_boxes
from volgrid.lesions.comparing import Compared, at_threshold, compared, reference_scan
from volgrid.metrics.boxes.vscore import v_f1
from volgrid.store import Scan, Store, StoreLike, training_scans
from volgrid.store import open as open_store
from volgrid.store.annotations import box_set_of, set_thresholds
from volgrid.store.box_sets import BoxSet, Thresholds, counted
from volgrid.store.fields import Value
from volgrid.store.keys import SET_MARK, session_of, subject_of
from volgrid.store.subset import Subset, is_pattern, matching_subjects

_CONFIDENCES = np.arange(1, 100) / 100
_SMOOTHING = np.array([1, 2, 3, 4, 3, 2, 1]) / 16  # over neighbouring confidences: a few patients give a ragged curve
_LINKS = (0.5, 0.75, 0.25, 1.0, 0.0)  # of equally good ones, the first is taken


def pick_thresholds(
    store: StoreLike,
    name: str,
    *,
    truth: str | None = None,
    subjects: Sequence[str] | None = None,
    where: Mapping[str, Any] | None = None,
) -> Thresholds:
    """The thresholds that give the box sets `name` their best V-F1 on the validation patients, `subjects` or `where`.

    `subjects` are names or patterns such as "val*". `truth` is a mask or a box set, and by default the findings.
    Every set of that name in the store gets the thresholds, and `score` then leaves those patients out. For new
    patients, give them to `predict`. A patient that fails is left out, and a `FailedCasesError` names it once the
    others have their thresholds.
    """
    store = open_store(store)
    failures = Failures()
    keys = [key for key, _ in store.matching_box_sets(f"*{SET_MARK}{name}", failures=failures)]
    cases: list[Compared] = []
    scans: list[Scan] = []
    for session in _validation_sessions(store, keys, name, subjects, where, failures):
        with failures.case(session):
            case = _compared(store, session, name, truth)
            scans += [scan for visit in store.sessions(subject_of(session)) for scan in visit.values()]
            cases.append(case)
    if not cases:
        failures.raise_first()
    if any(case.threshold is None and len(_predicted(case)) for case in cases):
        raise InputError(f"The box set {name} has no confidences, so it has no threshold to pick.")
    if not any(len(case.truth.boxes) for case in cases):
        raise InputError("These patients have no lesion, so no threshold is better than another. Choose others.")

    confidence = _best_confidence(cases, name)
    link = max(_LINKS, key=lambda link: _lesion_f1(cases, name, confidence, link))
    patients = {subject_of(scan.key) for scan in scans}
    thresholds = Thresholds(confidence, link, training_scans.telling_checksums(scans))
    for key in keys:
        with failures.case(key):
            scan = store[key]
            marks = _marks(store, box_set_of(scan, name), thresholds, subject_of(key) in patients)
            set_thresholds(scan, name, thresholds, marks)
    failures.raise_all(thresholds)
    return thresholds


def _compared(store: Store, session: str, name: str, truth: str | None) -> Compared:
    if reference_scan(store[session], truth, name) is None:
        raise InputError(f"{session} has no reference to pick thresholds by. Name a mask or a box set as the truth.")
    return compared(store[session], name, truth)


def _validation_sessions(
    store: Store,
    keys: list[str],
    name: str,
    subjects: Sequence[str] | None,
    where: Mapping[str, Any] | None,
    failures: Failures,
) -> list[str]:
    """Among those of `keys`, which have the set. A subject that is named and has none is added to `failures`."""
    if isinstance(subjects, str) or not Subset(subjects, where):
        raise InputError(
            "Thresholds must not be picked on the test patients. Choose the validation patients, with a list of "
            "subjects or with where."
        )
    sessions = set(map(session_of, keys))
    if where:
        selected = store.select(**where)
        if not selected:
            raise InputError(f"No scan has the metadata {dict(where)}. `volgrid ls --meta` shows what they have.")
        sessions &= set(map(session_of, selected))
    if subjects is not None:
        named = {subject for subject in subjects if not is_pattern(str(subject))}
        for lacking in sorted(named - set(map(subject_of, [*keys, *failures.errors]))):
            with failures.case(lacking):
                raise InputError(f"{lacking} has no box set {name}. Predict the validation patients first.")
        patterns = [subject for subject in subjects if subject not in named]
        chosen = named.union(matching_subjects(patterns, store.subjects, store.url))
        sessions = {session for session in sessions if subject_of(session) in chosen}
    if not sessions:
        failures.raise_first()
        raise InputError(f"None of the chosen patients has the box set {name}. Predict the validation patients first.")
    return sorted(sessions)


def _predicted(case: Compared) -> Boxes:
    assert case.predicted is not None
    return case.predicted.boxes


def _best_confidence(cases: Sequence[Compared], name: str) -> float:
    """By slice where both sides are on slices, and otherwise by lesion."""
    if all(case.truth.on_slices and case.predicted and case.predicted.on_slices for case in cases):
        scores = np.sum([_slice_f1s(case) for case in cases], axis=0)
    else:
        scores = np.array([_lesion_f1(cases, name, confidence) for confidence in _CONFIDENCES])
    smoothed = np.convolve(np.pad(scores, len(_SMOOTHING) // 2, "edge"), _SMOOTHING, "valid")
    best = np.flatnonzero(smoothed >= smoothed.max() - 1e-9)
    return float(_CONFIDENCES[best[len(best) // 2]])


def _slice_f1s(case: Compared) -> list[float]:
    """At each confidence."""
    view = View.along(case.scan.grid, case.axis)
    truth, predicted = view.to_frames(case.truth.boxes), view.to_frames(_predicted(case))
    return [_f1(truth, counted(predicted, confidence)) for confidence in _CONFIDENCES]


def _lesion_f1(cases: Sequence[Compared], name: str, confidence: float, link: float | None = None) -> float:
    total = 0.0
    for case in cases:
        boxes = _predicted(at_threshold(case, name, confidence, link))
        total += _f1(lesion_boxes(case.truth.boxes), lesion_boxes(counted(boxes, confidence)))
    return round(total, 9)


def _f1(truth: Boxes, predicted: Boxes) -> float:
    return float(v_f1(truth.replace(item=None), predicted.replace(item=None))[0])


def _marks(store: Store, box_set: BoxSet, thresholds: Thresholds, is_validation: bool) -> dict[str, Value]:
    known = training_scans.kept_checksums(store, str(box_set.meta.get(training_scans.FIELD, "")))
    marks: dict[str, Value] = {
        training_scans.FIELD: training_scans.keep_checksums(store, known | set(thresholds.checksums))
    }
    return marks | {TRAINING_SUBJECT: True} if is_validation else marks
