"""Predicted masks against reference masks. An item is one label or region of one case."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from volgrid.asking.protocols import CORRECTED
from volgrid.errors import InputError
from volgrid.metrics.masks.declarations import all_mask_scores
from volgrid.metrics.scores import Score
from volgrid.scoring.options import flag
from volgrid.scoring.suite import Grading, Request, Suite, refuse_other_protocol
from volgrid.scoring.volume_pairs import PairOptions, find_pairs


@dataclass(frozen=True)
class MaskOptions(PairOptions):
    tolerance_mm: float = flag(1.0, "The tolerance of surface Dice. By default 1.", "MM", float)
    surfaces: str = flag("voxels", "MONAI's surface voxels (the default), or weighted by area.", "voxels|area")
    labels: Any = None
    merge_labels: bool | None = flag(None, "Score all labels as one, or by number even where only one side is binary.")


class MaskSuite(Suite):
    takes = ("store", "subset")
    breakdowns = ("label",)
    reads_tables = False
    shows_masks = True

    def explain(self, item: Mapping[str, Any]) -> str:
        unit, digits = ("ml", 2) if item["truth_ml"] is not None else ("voxels", 0)
        wanted = item[f"truth_{unit}"]
        given = item[f"predicted_{unit}"]
        label = item["label"]
        name = f"label {label}" if label.isdecimal() else label or "the finding"
        if not (wanted or given):
            return f"Neither mask has {name}."
        if not (wanted and given):
            owner = "reference" if wanted else "prediction"
            return f"Only the {owner} has {name}, with {wanted + given:,.{digits}f} {unit}."
        both = item["dice"] * (wanted + given) / 2
        return (
            f"The prediction misses {max(1 - both / wanted, 0):.0%} of the {wanted:,.{digits}f} {unit} of {name}, "
            f"and adds {max(given - both, 0):,.{digits}f} {unit} outside it."
        )


class Masks(MaskSuite):
    name = "masks"
    options = MaskOptions
    headline = ("dice", "nsd", "hd95")

    @property
    def scores(self) -> dict[str, Score]:  # type: ignore[override]
        """A property, so that other packages' scores are loaded only when they are wanted."""
        return {score.name: score.shown for score in all_mask_scores()}

    def grade(self, request: Request, scratch: Path) -> Grading:
        from volgrid.metrics.masks.scores import Method
        from volgrid.scoring.masks.cohort import every_label
        from volgrid.scoring.masks.grading import score_case, stated_labels

        refuse_other_protocol(request, CORRECTED)
        options = request.options
        method = Method(options.tolerance_mm, options.surfaces, lesions=True)
        labels = stated_labels(request)
        if options.merge_labels and options.labels is not None:
            raise InputError("merge_labels makes one label of all, and labels says which to score. Give one of them.")
        counts = Counter[str]()
        notes: list[str] = []
        pairs = find_pairs(request, counts, notes)
        settings = (method, labels, options.resample, options.merge_labels)
        return Grading(
            CORRECTED,
            request.file_model,
            (pair.job(partial(score_case, pair, *settings)) for pair in pairs),
            resample_by="subject" if request.store else "case",
            settings={"absent_labels": "left out"},
            notes=notes,
            gather=partial(every_label, counts=counts, notes=notes),
        )

    def summarise(self, request: Request, items: pl.LazyFrame, summary: dict[str, Any]) -> None:
        from volgrid.scoring.masks.summary import add_sizes, say_units

        say_units(summary, items)
        add_sizes(summary, items)
