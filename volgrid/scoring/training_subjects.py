"""Keeps a model's own training patients out of its score. `predict` marks their masks and box sets."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from volgrid.formats.prediction_records import TRAINING_SUBJECT, is_of_training_subject
from volgrid.scoring.suite import Request
from volgrid.scoring.summary import naming
from volgrid.store import Store, training_scans
from volgrid.store.annotations import box_set_of
from volgrid.store.keys import SET_MARK, subject_of

Predictions = Mapping[str, Sequence[str]]


def training_cases(
    chosen: Sequence[str],
    predictions: Predictions,
    request: Request,
    counts: Counter[str],
    notes: list[str],
    kind: str = "training",
) -> set[str]:
    """Those of the `chosen` cases that are to be left out. `predictions` has keys or files by case.

    None is, where the user has selected the cases or no other was predicted. A note then says that they are scored.
    """
    predictions = {case: predictions[case] for case in chosen if case in predictions}
    if request.store:
        trained_on = _in_store(request.opened_store, chosen, predictions)
    else:
        trained_on = [case for case, paths in predictions.items() if any(map(is_of_training_subject, map(Path, paths)))]
    if not trained_on:
        return set()
    if request.subset or predictions.keys() <= set(trained_on):
        counts["training_cases_scored"] += len(trained_on)
        notes += naming(f"Cases of the model's {kind} patients, which are scored and may flatter it", trained_on)
        return set()
    counts["training_cases_left_out"] += len(trained_on)
    what = f"Cases of the model's {kind} patients, which are left out unless --subjects or --where has them"
    notes += naming(what, trained_on)
    return set(trained_on)


def _in_store(store: Store, chosen: Sequence[str], predictions: Predictions) -> list[str]:
    """A case without a mask counts if every model that made the masks was trained on it. In cross-validation each
    fold's model was trained on the others' cases, and one that no fold predicted is still missing."""
    metadata = {case: [_metadata(store, key) for key in keys] for case, keys in predictions.items()}
    names = {str(meta.get(training_scans.FIELD, "")) for metas in metadata.values() for meta in metas}
    lists = [training_scans.kept_checksums(store, name) for name in names]
    shared = set.intersection(*lists) if lists else set()

    @cache  # it reads all of a subject's sessions, and each of those may be a case
    def has_a_training_scan(subject: str) -> bool:
        return bool(shared) and training_scans.has_any_scan(store, subject, shared)

    def is_trained_on(case: str) -> bool:
        if case in metadata:
            return any(meta.get(TRAINING_SUBJECT) is True for meta in metadata[case])
        return has_a_training_scan(subject_of(case))

    return list(filter(is_trained_on, chosen))


def _metadata(store: Store, name: str) -> Mapping[str, object]:
    """Of a mask's key, or of a box set's KEY:NAME."""
    key, _, box_set = name.partition(SET_MARK)
    return box_set_of(store[key], box_set).meta if box_set else store[key].meta
