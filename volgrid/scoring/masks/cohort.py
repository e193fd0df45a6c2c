"""Joins the cases' rows, so that every case has one for each label of the cohort."""

from collections import Counter
from collections.abc import Iterable, Iterator

import polars as pl

from volgrid.answers import Status
from volgrid.metrics.masks.declarations import (
    all_mask_scores,
)
from volgrid.scoring.masks.columns import ANY_OTHER, HAS_SPACING, HAS_VOLUME, case_columns, with_ids
from volgrid.scoring.masks.numbering import CROSSED, refuse_other_numbering
from volgrid.scoring.suite import Batch
from volgrid.scoring.summary import naming
from volgrid.scoring.volume_pairs import without_failures


def every_label(batches: Iterable[Batch], counts: Counter[str], notes: list[str]) -> Iterator[Batch]:
    rows = pl.concat([pl.DataFrame(schema=case_columns()), *(batch.items for batch in batches)], rechunk=True)
    rows = without_failures(rows, counts, notes)
    refuse_other_numbering(rows.filter(status=Status.READ.value).drop_nulls("value"))
    rows = _in_one_unit(rows.drop(CROSSED), counts, notes)
    items = rows.filter(pl.col("value").is_null())  # those of regions
    label_rows = rows.drop_nulls("value")
    if len(label_rows):
        items = pl.concat([items, _of_the_cohort(label_rows, counts, notes)], how="diagonal")
    _count_absent_labels(items, counts, notes)
    yield Batch(with_ids(items.sort("case", "value", maintain_order=True)), counts)


def _count_absent_labels(items: pl.DataFrame, counts: Counter[str], notes: list[str]) -> None:
    read = items.filter(status=Status.READ.value)
    no_truth = read["truth_voxels"] == 0
    no_prediction = read["predicted_voxels"] == 0
    counts["labels_absent_from_both"] += int((no_truth & no_prediction).sum())
    counts["labels_absent_from_the_reference"] += int((no_truth & ~no_prediction).sum())
    counts["labels_absent_from_the_prediction"] += int((~no_truth & no_prediction).sum())
    if (no_truth | no_prediction).any():
        notes.append(
            "A label that both masks lack is left out of the means. One that only one mask has scores 0%, and the "
            "scan's diagonal as its distances."
        )


def _in_one_unit(rows: pl.DataFrame, counts: Counter[str], notes: list[str]) -> pl.DataFrame:
    """Distances in voxels are kept only if no case has them in millimetres."""
    without = _cases(rows.filter(~HAS_SPACING))
    counts["cases_without_a_spacing"] += len(without)
    if len(without) == rows["case"].n_unique():
        notes.append(
            "The references have no spacing, so distances, volumes and the tolerance of surface Dice are in voxels, "
            "and lesions are not sorted by size. --spacing gives one."
        )
        return rows
    notes += naming("Cases without a spacing, which are left out of the distances, ml and sizes", without)
    flat = _cases(rows.filter(HAS_SPACING & ~HAS_VOLUME))
    notes += naming("Pictures without a thickness, whose volumes are in voxels and not sorted by size", flat)
    by_spacing = [score.name for score in all_mask_scores() if score.needs_spacing]
    return rows.with_columns(pl.when(HAS_SPACING).then(pl.col(by_spacing)))


def _cases(rows: pl.DataFrame) -> list[str]:
    return rows["case"].unique(maintain_order=True).to_list()


def _of_the_cohort(rows: pl.DataFrame, counts: Counter[str], notes: list[str]) -> pl.DataFrame:
    """A label has the name that its own case gives it; failing that, the one that all others agree on."""
    stand_ins = rows.filter(value=ANY_OTHER).drop("value")
    rows = rows.filter(pl.col("value") != ANY_OTHER)
    names = rows.drop_nulls("label").group_by("value").agg(pl.col("label").unique())
    predicted = rows.filter(pl.col("predicted_voxels") > 0)
    known = _cohort_labels(rows, predicted, names)
    _note_unknown_labels(predicted.join(known, on="value", how="anti"), counts, notes)

    present = rows.join(known, on="value", how="semi")
    absent = stand_ins.join(known, how="cross").join(rows, on=["case", "value"], how="anti")
    agreed = {str(value): own[0] for value, own in names.rows() if len(own) == 1}
    label = pl.coalesce("label", pl.col("value").cast(pl.String).replace(agreed))
    return pl.concat([present, absent], how="diagonal").with_columns(label=label, values=pl.concat_list("value"))


def _cohort_labels(rows: pl.DataFrame, predicted: pl.DataFrame, names: pl.DataFrame) -> pl.DataFrame:
    """The values that a reference has, or that the references name and a prediction has.

    Failing any, they are those that a prediction has, or else 1.
    """
    known = pl.concat([rows.filter(pl.col("truth_voxels") > 0), predicted.join(names, on="value", how="semi")])
    for candidates in (known, predicted):
        if len(candidates):
            return candidates.select("value").unique()
    return pl.DataFrame({"value": [1]})


def _note_unknown_labels(rows: pl.DataFrame, counts: Counter[str], notes: list[str]) -> None:
    described = []
    for value, cases in rows.group_by("value").agg("case").sort("value").rows():
        others = f" and {len(cases) - 1:,} more" if len(cases) > 1 else ""
        described.append(f"{value} in {cases[0]}{others}")
    counts["unknown_labels"] += len(described)
    notes += naming("Predicted labels that no reference has, which are not scored", described)
