"""AP and FROC in a run's summary: with intervals that resample patients, and beside the controls."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from volgrid.geometry import Boxes
from volgrid.metrics.boxes.ranking import Ranking
from volgrid.metrics.intervals import CLUSTER, Estimate, clustered, resample_weights
from volgrid.metrics.scores import Score, ranking_scores
from volgrid.scoring.blind_boxes import SOLID, blind_boxes, both_sides
from volgrid.scoring.controls import about_box_items, ask_for_sizes, sampled, unclaimed
from volgrid.scoring.framing import SIZE_COLUMNS

MOST_BOXES = 5_000_000
Drawn = Mapping[str, NDArray[np.float64]]
"""Each score's value, and then its value in each resample."""


def drawn_scores(ranking: Ranking, patients: int) -> Drawn:
    return ranking.scores(resample_weights(patients))


def estimate_of(drawn: NDArray[np.float64], items: int, patients: int) -> Estimate:
    low, high = np.nanpercentile(drawn[1:], [2.5, 97.5]).tolist() if patients > 1 else (None, None)
    return {"mean": float(drawn[0]), "count": items, "low": low, "high": high}


def margins_of(own: Drawn, controls: Mapping[str, Drawn], items: int, patients: int) -> dict[str, dict[str, Any]]:
    """Each score less its better control's, in the same resamples."""
    margins = {}
    for name in own:
        if name.startswith("sensitivity"):
            continue
        values = {control: float(drawn[name][0]) for control, drawn in controls.items()}
        better = max(values, key=values.__getitem__)
        margin = estimate_of(own[name] - controls[better][name], items, patients)
        margins[name] = {"score": float(own[name][0]), "controls": values, "better": better, **margin}
    return margins


def add_scores(summary: dict[str, Any], estimates: Mapping[str, Estimate], labels: Mapping[str, Score]) -> None:
    for name, score in labels.items():
        if name in estimates:
            summary["scores"][name] = estimates[name]
            summary["labels"][name] = score._asdict()


def add_ranking(summary: dict[str, Any], items: pl.LazyFrame, boxes: pl.LazyFrame) -> None:
    """For a run of answers or box tables whose predictions have confidences."""
    by_label = bool(summary["settings"].get("by_label"))
    if boxes.select(pl.len()).collect().item() > MOST_BOXES:
        summary["notes"].append(f"AP and FROC have no intervals and no controls past {MOST_BOXES:,} boxes.")
        return
    table = boxes.select("row", "side", "frame", *SOLID, "label", "score").collect()
    if (table.filter(side="predicted")["score"].fill_null(1) == 1).any():
        summary["notes"].append("A box that was given without a confidence has the confidence 1 in AP and FROC.")
    graded, patients = clustered(items.with_row_index("row").drop_nulls("v_f1"), summary["resampled_by"])
    owners = graded.select("row", CLUSTER).collect()
    truth, predicted = both_sides(table, owners["row"])
    if not len(truth):
        return
    ranking = Ranking(truth, predicted, owners[CLUSTER].to_numpy(), by_label=by_label, coco_range=False)
    estimates = {name: estimate_of(one, len(owners), patients) for name, one in drawn_scores(ranking, patients).items()}
    for name, exact in summary.get("ranking", {}).items():  # the run's own boxes are rounded to float32
        if name in estimates:
            estimates[name]["mean"] = exact
    add_scores(summary, estimates, ranking_scores(by_lesion=False))
    sample = sampled(items, "v_f1", about_box_items(summary, items))
    if margins := _margins(sample, table, by_label):
        summary["margins"] = summary.get("margins", {}) | margins
        if any(margin["mean"] is None for margin in margins.values()):
            ask_for_sizes(summary)


def _margins(sample: pl.DataFrame, table: pl.DataFrame, by_label: bool) -> dict[str, dict[str, Any]]:
    truth, predicted = both_sides(table, sample["row"])
    if not len(truth):
        return {}
    sizes = sample.select(SIZE_COLUMNS).to_numpy()
    patients = sample["patient"].to_numpy()

    def drawn(boxes: Boxes) -> Drawn:
        return drawn_scores(Ranking(truth, boxes, patients, by_label=by_label, coco_range=False), patients.max() + 1)

    controls = {control: drawn(boxes) for control, boxes in blind_boxes(sample, truth, predicted, by_label).items()}
    margins = margins_of(drawn(predicted), controls, len(sample), patients.max() + 1)
    sides_needed = 3 if truth.ndim == 3 or truth.frame.any() else 2
    if np.isnan(sizes[:, :sides_needed]).any():
        return {name: unclaimed(margin) for name, margin in margins.items()}
    return margins
