"""Scores each case, and then gives every case a row for each label of the cohort."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from volgrid.answers import Status
from volgrid.errors import VolgridError
from volgrid.geometry.labels import Labels
from volgrid.ingest.layouts.decathlon import described_labels
from volgrid.metrics.masks.lesions import BY_SIZE, NO_LESIONS, SIZE_EDGES_MM
from volgrid.metrics.masks.scores import Method, label_scores, region_pairs, volumes, without_ignored, worst_scores
from volgrid.runs.display import percent
from volgrid.scoring.masks.numbering import CROSSED, crossed_voxels, refuse_other_numbering
from volgrid.scoring.suite import Batch, Request
from volgrid.scoring.summary import add_table, naming
from volgrid.scoring.volume_pairs import ABOUT, Pair, without_failures

LABEL: dict[str, Any] = {"label": pl.String, "value": pl.Int64, "values": pl.List(pl.Int64), "ignored": pl.Int64}
COUNTS: dict[str, Any] = dict.fromkeys(("lesions", "lesions_found", "false_lesions"), pl.Int64)
_MEASURES = "dice iou nsd hd95 asd assd truth_ml predicted_ml volume_error_ml volume_error_voxels"
_MEASURES += " lesion_f1 lesion_dice pq"
_COLUMNS = ABOUT | LABEL | dict.fromkeys(_MEASURES.split(), pl.Float64) | COUNTS
_COLUMNS |= dict.fromkeys(BY_SIZE, pl.List(pl.Float64))
_COLUMNS |= dict.fromkeys(("truth_voxels", "predicted_voxels", CROSSED), pl.Int64) | {"distance_unit": pl.String}
_BY_DISTANCE = ("nsd", "hd95", "asd", "assd")
_HAS_SPACING, _HAS_VOLUME = pl.col("distance_unit").is_null(), pl.col("truth_ml").is_not_null()
_ANY_OTHER = 0


def stated_labels(request: Request) -> Labels | None:
    """Those given, or else those of the `dataset.json` of nnU-Net or the Decathlon beside the files."""
    if request.options.labels is not None or request.store or request.truth is None:
        return None if request.options.labels is None else Labels.of(request.options.labels)
    found = map(described_labels, (request.truth.parent, request.truth, request.answers))
    return next((labels for labels in found if labels.values), None)


def score_case(pair: Pair, method: Method, stated: Labels | None, may_resample: bool, merge: bool | None) -> Batch:
    """A row for each region; or else for each label that is named or that a mask has, and one for `_ANY_OTHER`."""
    try:
        truth = pair.labelled(pair.truth)
    except VolgridError as error:
        return Batch(pl.DataFrame([pair.about(None, error)], _COLUMNS))
    labels, (about, predicted) = stated or truth.labels, pair.prediction(truth, may_resample)
    masks, grid = without_ignored(truth.voxels, predicted, labels.ignore), truth.grid
    if merge:
        values = sorted({*_values(masks[0]), *_values(masks[1])}) or [1]
        true, given = ((mask != 0).view(np.uint8) for mask in masks)
        rows = [label_scores(true, given, grid, method, [1])[1] | {"label": "foreground", "values": values}]
    elif labels.regions:
        rows = [
            label_scores(*region, grid, method, [1])[1] | {"label": name, "values": list(labels.regions[name])}
            for name, region in region_pairs(*masks, labels)
        ]
    else:
        absent = NO_LESIONS | volumes(0, 0, grid)
        scores = dict.fromkeys((_ANY_OTHER, *labels.names), absent) | label_scores(*masks, grid, method)
        is_meant = merge is False or pair.numbers_alike(truth.labels)
        crossed = {CROSSED: None if is_meant else crossed_voxels(*masks, scores)}
        rows = [one | crossed | {"value": value, "label": labels.names.get(value)} for value, one in scores.items()]
    if about["status"] != Status.READ:  # it gets no credit for a label that is absent either
        rows = [row | worst_scores(grid) | dict.fromkeys(("lesion_f1", "lesion_dice", "pq"), 0.0) for row in rows]
    return Batch(pl.DataFrame([row | about | {"ignored": labels.ignore} for row in rows], _COLUMNS).fill_nan(None))


def _values(mask: NDArray[Any]) -> list[int]:
    return list(np.unique(mask[mask != 0]).tolist())


def every_label(batches: Iterable[Batch], counts: Counter[str], notes: list[str]) -> Iterator[Batch]:
    rows = pl.concat([pl.DataFrame(schema=_COLUMNS), *(batch.items for batch in batches)], rechunk=True)
    rows = without_failures(rows, counts, notes)
    refuse_other_numbering(rows.filter(status=Status.READ.value).drop_nulls("value"))
    rows = _in_one_unit(rows.drop(CROSSED), counts, notes)
    regions, rows = rows.filter(pl.col("value").is_null()), rows.drop_nulls("value")
    items = pl.concat([regions, _of_the_cohort(rows, counts, notes)] if len(rows) else [regions], how="diagonal")
    read = items.filter(status=Status.READ.value)
    no_truth, nothing = read["truth_voxels"] == 0, read["predicted_voxels"] == 0
    counts["labels_absent_from_both"] += int((no_truth & nothing).sum())
    counts["labels_absent_from_the_reference"] += int((no_truth & ~nothing).sum())
    counts["labels_absent_from_the_prediction"] += int((~no_truth & nothing).sum())
    if (no_truth | nothing).any():
        notes.append(
            "A label that both masks lack is left out of the means. One that only one mask has scores 0%, and the "
            "scan's diagonal as its distances."
        )
    yield Batch(with_ids(items.sort("case", "value", maintain_order=True)), counts)


def _in_one_unit(rows: pl.DataFrame, counts: Counter[str], notes: list[str]) -> pl.DataFrame:
    """Distances in voxels are kept only if no case has them in millimetres."""
    without = rows.filter(~_HAS_SPACING)["case"].unique(maintain_order=True).to_list()
    counts["cases_without_a_spacing"] += len(without)
    if len(without) == rows["case"].n_unique():
        notes.append(
            "The references have no spacing, so distances, volumes and the tolerance of surface Dice are in voxels, "
            "and lesions are not sorted by size. --spacing gives one."
        )
        return rows
    notes += naming("Cases without a spacing, which are left out of the distances, ml and sizes", without)
    flat = rows.filter(_HAS_SPACING & ~_HAS_VOLUME)["case"].unique(maintain_order=True).to_list()
    notes += naming("Pictures without a thickness, whose volumes are in voxels and not sorted by size", flat)
    return rows.with_columns(pl.when(_HAS_SPACING).then(pl.col(_BY_DISTANCE)))


def say_units(summary: dict[str, Any], items: pl.LazyFrame) -> None:
    if not items.select(_HAS_SPACING.any()).collect().item():
        for label in summary["labels"].values():
            label["unit"] = "voxels" if label["unit"] == "mm" else label["unit"]


def with_ids(items: pl.DataFrame) -> pl.DataFrame:
    name = pl.coalesce(pl.col("value").cast(pl.String), "label")
    return items.insert_column(0, pl.format("{}:{}", "case", name).alias("item_id"))


def add_sizes(summary: dict[str, Any], items: pl.LazyFrame) -> None:
    """Pooled over all lesions of all labels."""
    table, rows, summary["lesion_sizes"] = items.filter(_HAS_VOLUME).select(BY_SIZE).collect(), [], {}
    if not len(table):
        return
    sums = np.transpose([np.sum(table[name].to_list(), axis=0) for name in BY_SIZE]).tolist()
    between = (f"{low} to {high} mm" for low, high in pairwise(SIZE_EDGES_MM))
    names = (f"under {SIZE_EDGES_MM[0]} mm", *between, f"{SIZE_EDGES_MM[-1]} mm or more")
    for name, (lesions, found, dice, false) in zip(names, sums, strict=True):
        shares = {"found": found / lesions, "dice": dice / lesions} if lesions else {"found": None, "dice": None}
        summary["lesion_sizes"][name] = {"lesions": int(lesions), **shares, "false_lesions": int(false)}
        if lesions or false:
            rows.append([name, f"{lesions:,.0f}", *map(percent, shares.values()), f"{false:,.0f}"])
    add_table(summary, "Lesions by size", ["Diameter", "Lesions", "Found %", "Dice %", "False lesions"], rows)


def _of_the_cohort(rows: pl.DataFrame, counts: Counter[str], notes: list[str]) -> pl.DataFrame:
    """The cohort's labels are those that a reference has, or that the references name and a prediction has.

    A label has the name that its own case gives it; failing that, the one that all others agree on.
    """
    others, rows = rows.filter(value=_ANY_OTHER).drop("value"), rows.filter(pl.col("value") != _ANY_OTHER)
    names = rows.drop_nulls("label").group_by("value").agg(pl.col("label").unique())
    predicted = rows.filter(pl.col("predicted_voxels") > 0)
    known = pl.concat([rows.filter(pl.col("truth_voxels") > 0), predicted.join(names, on="value", how="semi")])
    known = next((one for one in (known, predicted) if len(one)), pl.DataFrame({"value": [1]})).select("value").unique()
    unknown = predicted.join(known, on="value", how="anti").group_by("value").agg("case").sort("value")
    counts["unknown_labels"] += len(unknown)
    notes += naming(
        "Predicted labels that no reference has, which are not scored",
        [
            f"{value} in {cases[0]}" + f" and {len(cases) - 1:,} more" * (len(cases) > 1)
            for value, cases in unknown.rows()
        ],
    )
    absent = others.join(known, how="cross").join(rows, on=["case", "value"], how="anti")
    items = pl.concat([rows.join(known, on="value", how="semi"), absent], how="diagonal")
    agreed = {str(value): own[0] for value, own in names.rows() if len(own) == 1}
    label = pl.coalesce("label", pl.col("value").cast(pl.String).replace(agreed))
    return items.with_columns(label=label, values=pl.concat_list("value"))
