"""Keeps a model's own training patients out of its score. `predict` marks their masks."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import volgrid
from volgrid.formats.prediction_records import TRAINING_SUBJECT, is_of_training_subject
from volgrid.harness.suite import Request
from volgrid.harness.summary import naming


def training_cases(
    chosen: Sequence[str],
    predictions: Mapping[str, Sequence[str]],
    request: Request,
    counts: Counter[str],
    notes: list[str],
) -> set[str]:
    """Those of the `chosen` cases that are to be left out. `predictions` has keys or files by case.

    None is, where the user has selected the cases or no other was predicted. A note then says that they are scored.
    """
    predicted = [case for case in chosen if case in predictions]
    is_marked = _marked_in(request.store) if request.store else lambda path: is_of_training_subject(Path(path))
    trained_on = [case for case in predicted if any(map(is_marked, predictions[case]))]
    if not trained_on:
        return set()
    if request.options.where or request.options.subjects is not None or len(trained_on) == len(predicted):
        counts["training_cases_scored"] += len(trained_on)
        notes += naming("Cases of the model's training patients, which are scored and may flatter it", trained_on)
        return set()
    counts["training_cases_left_out"] += len(trained_on)
    notes += naming("Cases of the model's training patients, which are left out unless --subjects has them", trained_on)
    return set(trained_on)


def _marked_in(url: str) -> Callable[[str], bool]:
    store = volgrid.open(url)
    return lambda key: store[key].meta.get(TRAINING_SUBJECT) is True
