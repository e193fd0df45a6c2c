"""Predicted masks against reference masks. An item is one label of one case."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from volgrid.harness.suite import CORRECTED, Grading, Request, Suite, refuse_other_protocol
from volgrid.harness.volume_pairs import PairOptions, find_pairs
from volgrid.metrics.scores import Score


@dataclass(frozen=True)
class MaskOptions(PairOptions):
    tolerance_mm: float = 1.0


class Masks(Suite):
    name = "masks"
    options = MaskOptions
    takes = ("store",)
    scores = {  # noqa: RUF012
        "dice": Score("Dice"),
        "iou": Score("IoU"),
        "nsd": Score("Surface Dice"),
        "hd95": Score("HD95", "mm", lower_is_better=True),
        "asd": Score("Surface distance, one way", "mm", lower_is_better=True, minor=True),
        "assd": Score("Mean surface distance", "mm", lower_is_better=True),
        "volume_error_ml": Score("Volume error", "ml", lower_is_better=True),
        "lesion_f1": Score("Lesion F1"),
        "lesion_dice": Score("Lesion Dice"),
    }
    headline = ("dice", "nsd", "hd95")
    breakdowns = ("label",)
    reads_tables = False
    shows_masks = True

    def explain(self, item: Mapping[str, Any]) -> str:
        wanted, given, label = item["truth_ml"], item["predicted_ml"], item["label"]
        name = f"label {label}" if label.isdecimal() else label
        if not (wanted and given):
            who = "Only the reference has" if wanted else "Only the prediction has" if given else "Neither mask has"
            return f"{who} {name}" + (f", with {wanted + given:,.2f} ml." if wanted or given else ".")
        both = item["dice"] * (wanted + given) / 2
        return (
            f"The prediction misses {max(1 - both / wanted, 0):.0%} of the {wanted:,.2f} ml of {name}, "
            f"and adds {max(given - both, 0):,.2f} ml outside it."
        )

    def grade(self, request: Request, scratch: Path) -> Grading:
        from volgrid.metrics.segmentation import checked_tolerance
        from volgrid.suites.masks.grading import every_label, score_case

        refuse_other_protocol(request, CORRECTED)
        counts, notes = Counter[str](), list[str]()
        tolerance_mm, pairs = checked_tolerance(request.options.tolerance_mm), find_pairs(request, counts, notes)
        return Grading(
            CORRECTED,
            request.file_model,
            (partial(score_case, pair, tolerance_mm, request.options.resample) for pair in pairs),
            resample_by="subject" if request.store else "case",
            notes=notes,
            gather=partial(every_label, request=request, counts=counts, notes=notes),
        )
