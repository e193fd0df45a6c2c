"""Which sessions are scored, and each one's boxes as a report shows them."""

import json
from collections import Counter
from dataclasses import dataclass
from functools import partial

import polars as pl

from volgrid.answers import Status
from volgrid.errors import InputError, VolgridError
from volgrid.geometry import View
from volgrid.lesions.comparing import Compared, compared, reference_scan
from volgrid.lesions.sources import scan_named
from volgrid.scoring.framing import SIZE_COLUMNS
from volgrid.scoring.reading_ahead import StoreJob
from volgrid.scoring.suite import Batch, Request
from volgrid.scoring.summary import naming
from volgrid.scoring.training_subjects import training_cases
from volgrid.scoring.volume_pairs import chosen_cases
from volgrid.store import Scan, Session, Store
from volgrid.store.keys import SET_MARK, session_of, subject_of

_ABOUT = dict.fromkeys(("item_id", "case", "subject", "key", "status", "error", "view"), pl.String)
_ABOUT_AND_SIZES = _ABOUT | dict.fromkeys(SIZE_COLUMNS, pl.Float64)


@dataclass(slots=True)
class SessionBatch(Batch):
    """One session's row. `case` and `view` are None if its reference could not be read."""

    case: Compared | None = None
    view: View | None = None


def chosen_sessions(request: Request, counts: Counter[str], notes: list[str]) -> list[str]:
    """Those that have a reference, less those of the patients that the model or its thresholds were fitted on."""
    if request.store is None:
        raise InputError(f"{request.answers} is taken as the name of a box set. Give its store with --store.")
    store = request.opened_store
    name = str(request.answers)
    truth = None if request.truth is None else str(request.truth)
    if truth == name:
        raise InputError(f"{name} is given for both sides. Name the reference with --truth.")
    references: dict[str, str] = {}
    predictions: dict[str, list[str]] = {}
    passed_over: list[str] = []
    for key in dict.fromkeys(map(session_of, store)):
        session = store[key]
        reference = reference_scan(session, truth, name)
        if reference is not None:
            references[key] = reference.key
            if truth is None:
                passed_over += _with_other_findings(session, reference)
        owner = scan_named(session, name)
        if owner is not None:
            predictions[key] = [f"{owner.key}{SET_MARK}{name}" if name in owner.box_sets else owner.key]
    if not predictions:
        raise InputError(f"{store.url} has no box set {name!r}. `volgrid ls` shows each scan's box sets.")
    if not references.keys() & predictions.keys():
        what = "has findings" if truth is None else f"has a mask, an annotated scan or a box set called {truth}"
        raise InputError(
            f"No session with {name} {what}. Name the reference with --truth; `volgrid ls` shows the names."
        )

    chosen = chosen_cases(references, request)
    trained_on = training_cases(chosen, predictions, request, counts, notes, "training or validation")
    extra = [session for session in predictions if session not in references]
    counts["predictions_without_a_reference"] += len(extra)
    notes += naming("Predictions without a reference, which are not scored", extra)
    notes += naming("Scans whose own findings are not in the reference, unless --truth names them", passed_over)
    return [session for session in chosen if session not in trained_on]


def _with_other_findings(session: Session, reference: Scan) -> list[str]:
    """Their places are compared, so a mask that several scans link is the same on each."""
    places = [finding.place for finding in reference.findings]
    return [
        scan.key
        for scan in session.values()
        if any(finding.place and finding.place not in places for finding in scan.findings) and scan.kind == "image"
    ]


def session_job(store: Store, key: str, name: str, truth: str | None) -> StoreJob:
    masks = [scan.key for sequence, scan in store[key].items() if scan.kind == "mask" and truth in (None, sequence)]
    return StoreJob(partial(_read_session, store, key, name, truth), store, masks)


def _read_session(store: Store, key: str, name: str, truth: str | None) -> SessionBatch:
    about = {"item_id": key, "case": key, "subject": subject_of(key)}
    session = store[key]
    error = None
    try:
        case = compared(session, name, truth)
    except VolgridError as fault:
        error = str(fault)
        try:  # if the reference alone can be read, the fault is the prediction's
            case = compared(session, "", truth)
        except VolgridError:
            return SessionBatch(pl.DataFrame([about | {"error": error}], _ABOUT_AND_SIZES))
    view = View.along(case.scan.grid, case.axis)
    if error:
        status = Status.UNREADABLE
    elif case.predicted is None:
        status = Status.NO_ANSWER
    else:
        status = Status.READ
    row = about | {"key": case.scan.key, "status": str(status), "error": error, "view": json.dumps(view.to_dict())}
    sizes = dict(zip(SIZE_COLUMNS, view.volume_size, strict=True))
    return SessionBatch(pl.DataFrame([{**row, **sizes}], _ABOUT_AND_SIZES), case=case, view=view)
