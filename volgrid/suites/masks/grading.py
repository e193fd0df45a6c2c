"""Scores each case, and then gives every case a row for each label of the cohort."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from volgrid.answers import Status
from volgrid.errors import InputError, VolgridError
from volgrid.harness.suite import Batch, Request
from volgrid.harness.summary import naming
from volgrid.harness.volume_pairs import ABOUT, Loaded, Pair, without_failures
from volgrid.ingest.layouts.decathlon import label_names
from volgrid.metrics.segmentation import empty_scores, label_array, label_scores

_COUNTS = dict.fromkeys(("value", "lesions", "lesions_found", "false_lesions"), pl.Int64)
_MEASURES = "dice iou nsd hd95 asd assd truth_ml predicted_ml volume_error_ml lesion_f1 lesion_dice"
_COLUMNS: dict[str, Any] = {**ABOUT, "label": pl.String, **dict.fromkeys(_MEASURES.split(), pl.Float64), **_COUNTS}
_ANY_OTHER = 0


def score_case(pair: Pair, tolerance_mm: float, may_resample: bool) -> Batch:
    """A row for each label that either mask has, and one for `_ANY_OTHER`."""
    try:
        truth = _labels(pair, pair.truth)
    except VolgridError as error:
        return Batch(pl.DataFrame([pair.about(None, error)], _COLUMNS))
    about, predicted, given = pair.about(Status.NO_ANSWER), np.zeros_like(truth.voxels), None
    try:
        if pair.predicted:
            about, given = pair.about(Status.READ), _labels(pair, pair.predicted)
    except VolgridError as error:
        about = pair.about(Status.UNREADABLE, error)
    if given:
        _check_numbering(pair, truth.names, given.names)
        predicted = pair.onto_reference(given, truth, may_resample)
    scores = label_scores(truth.voxels, predicted, truth.grid, tolerance_mm, lesions=True)
    other = empty_scores(truth.grid, right=given is not None)
    scores[_ANY_OTHER] = dict.fromkeys(_COLUMNS, 0) | other | dict.fromkeys(("lesion_f1", "lesion_dice"), other["dice"])
    rows = [one | about | {"value": value, "label": truth.names.get(value)} for value, one in scores.items()]
    return Batch(pl.DataFrame(rows, _COLUMNS))


def every_label(batches: Iterable[Batch], request: Request, counts: Counter[str], notes: list[str]) -> Iterator[Batch]:
    """The cohort's labels are those that a reference has, or that the references name and a prediction has."""
    rows = pl.concat([pl.DataFrame(schema=_COLUMNS), *(batch.items for batch in batches)], rechunk=True)
    rows = without_failures(rows, counts, notes)
    others, rows = rows.filter(value=_ANY_OTHER).drop("value"), rows.filter(pl.col("value") != _ANY_OTHER)
    names = _names_beside(request) | dict(rows.drop_nulls("label").select("value", "label").rows())
    known = rows.filter((pl.col("truth_ml") > 0) | pl.col("value").is_in(list(names))).select("value").unique()
    if not len(known):
        known = rows.select("value").unique() if len(rows) else pl.DataFrame({"value": [1]})
    unknown = rows.join(known, on="value", how="anti").group_by("value").agg("case").sort("value")
    counts["unknown_labels"] += len(unknown)
    notes += naming(
        "Predicted labels that no reference has, which are not scored",
        [
            f"{value} in {cases[0]}" + f" and {len(cases) - 1:,} more" * (len(cases) > 1)
            for value, cases in unknown.rows()
        ],
    )
    absent = others.join(known, how="cross").join(rows, on=["case", "value"], how="anti")
    items = pl.concat([rows.join(known, on="value", how="semi"), absent], how="diagonal").sort("case", "value")
    read, number = items.filter(status=Status.READ.value), pl.col("value").cast(pl.String)
    no_truth, nothing = read["truth_ml"] == 0, read["predicted_ml"] == 0
    counts["labels_absent_from_both"] += int((no_truth & nothing).sum())
    counts["labels_absent_from_the_reference"] += int((no_truth & ~nothing).sum())
    counts["labels_absent_from_the_prediction"] += int((~no_truth & nothing).sum())
    if (no_truth | nothing).any():
        notes.append(
            "A label that both masks lack scores 100% and 0 mm. One that only one mask has scores 0%, and the scan's "
            "diagonal as its distances. Both kinds are in the means."
        )
    label = number.replace({str(value): name for value, name in names.items()})
    items = items.with_columns(label=label).insert_column(0, pl.format("{}:{}", "case", number).alias("item_id"))
    yield Batch(items, counts)


def _labels(pair: Pair, source: str) -> Loaded:
    loaded = pair.load(source)
    return loaded._replace(voxels=label_array(loaded.voxels, source))


def _check_numbering(pair: Pair, truth: Mapping[int, str], predicted: Mapping[int, str]) -> None:
    values = {name: value for value, name in truth.items()}
    for value, name in predicted.items():
        if values.get(name, value) != value and truth.get(value) != name:
            raise InputError(
                f"{pair.predicted} numbers {name!r} {value}, and {pair.truth} numbers it {values[name]}. Labels are "
                "compared by number, so write the prediction with the reference's numbers."
            )


def _names_beside(request: Request) -> dict[int, str]:
    """From the `dataset.json` of nnU-Net or the Decathlon."""
    if request.store or request.truth is None:
        return {}
    return label_names(request.truth.parent) or label_names(request.truth) or label_names(request.answers)
