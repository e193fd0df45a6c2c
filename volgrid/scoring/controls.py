"""A run beside blind models, on a sample of its items."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from volgrid.geometry import Boxes
from volgrid.metrics.controls import TaskBoxes, commonest
from volgrid.metrics.intervals import estimates
from volgrid.scoring.framing import SIZE_COLUMNS
from volgrid.scoring.suite import Suite

MOST_ITEMS = 1_000
_KINDS = ("dataset", "level", "task", "qa_type", "template")
SOLID = ("x1", "y1", "z1", "x2", "y2", "z2")
_NO_SIZES = (
    "No margin over the controls is claimed, because the images' sizes are not known. Give the scans with --store, the "
    "columns image_width, image_height and image_depth, or --image-size WxHxD."
)

Scores = dict[str, NDArray[np.float64]]


def add_controls(summary: dict[str, Any], suite: Suite, items: pl.LazyFrame, boxes: pl.LazyFrame | None) -> None:
    """`margins` has each score that has controls, and `controls` those of the first such headline score."""
    columns, margins, about = items.collect_schema().names(), summary.get("margins", {}), about_items(summary, items)
    if boxes is not None and "v_score" in summary["scores"] and "v_score" not in margins:
        sample = sampled(items, "v_score", [*about, *SIZE_COLUMNS])
        controls, has_sizes = _with_boxes(sample, boxes, bool(summary["settings"].get("by_label")))
        margins["v_score"] = _margin(sample, controls)
        if not has_sizes:
            margins["v_score"] = unclaimed(margins["v_score"])
            ask_for_sizes(summary)
    if suite.closed_score in summary["scores"] and (forms := suite.right_answers(columns)):
        names = [f"form{at}" for at in range(len(forms))]
        sample = sampled(items, suite.closed_score, [*about, *map(pl.Expr.alias, forms, names)])
        if len(sample := sample.filter(pl.col(names[0]).list.drop_nulls().list.len() > 0)):
            marks = [
                commonest(sample["kind"].to_list(), [one or [""] for one in sample[name].to_list()]) for name in names
            ]
            margins[suite.closed_score] = _margin(sample, {"constant": _best_of_each_kind(sample, marks)})
    if margins:
        first = next((name for name in summary["headline"] if name in margins), next(iter(margins)))
        summary["controls"], summary["margins"] = margins[first]["controls"], margins


def about_items(summary: dict[str, Any], items: pl.LazyFrame) -> list[pl.Expr]:
    """Each item's `patient`, and the `kind` of its task."""
    kinds = [name for name in _KINDS if name in items.collect_schema()]
    return [
        pl.coalesce(pl.col(summary["resampled_by"]).cast(pl.String), "item_id").alias("patient"),
        pl.concat_str(pl.lit(""), *kinds, ignore_nulls=True).alias("kind"),
    ]


def unclaimed(margin: dict[str, Any]) -> dict[str, Any]:
    """Without the images' sizes the controls cannot be scaled, and a blind model that knows them would beat those."""
    return margin | dict.fromkeys(("mean", "low", "high"))


def ask_for_sizes(summary: dict[str, Any]) -> None:
    """Says how to get the margins that are `unclaimed`."""
    if _NO_SIZES not in summary["notes"]:
        summary["notes"].append(_NO_SIZES)


def sampled(items: pl.LazyFrame, score: str, columns: Sequence[pl.Expr | str]) -> pl.DataFrame:
    """The same items in the same order, however the files ordered them."""
    scored = items.with_row_index("row").filter(pl.col(score).cast(pl.Float64).is_not_nan())
    luck = scored.select("row", luck=pl.col("item_id").hash()).bottom_k(MOST_ITEMS, by="luck")
    rows = luck.collect(engine="streaming")
    chosen = items.with_row_index("row").filter(pl.col("row").is_in(rows["row"].implode()))
    found = chosen.select("row", *columns, score=pl.col(score).cast(pl.Float64)).collect(engine="streaming")
    return found.join(rows, on="row").sort("luck").with_columns(pl.col("patient").rank("dense").cast(pl.Int64) - 1)


def _with_boxes(sample: pl.DataFrame, boxes: pl.LazyFrame, by_label: bool) -> tuple[Scores, bool]:
    """And whether every item has the sizes that its controls are scaled by."""
    rows = sample["row"].cast(pl.Int64)
    wanted = ["row", "side", "frame", *SOLID, *(["label"] if by_label else [])]
    table = boxes.select(wanted).filter(pl.col("row").is_in(rows.implode())).collect(engine="streaming")
    order = rows.arg_sort().to_numpy()
    item = order[np.searchsorted(rows.to_numpy()[order], table["row"].to_numpy())].astype(np.int64)
    corners, frames = table.select(SOLID).to_numpy().astype(np.float64), table["frame"].to_numpy()
    is_reference = (table["side"] == "reference").to_numpy()
    solid, framed = (
        np.bincount(item, is_reference & flag, len(sample)) > 0 for flag in (~np.isnan(corners[:, 2]), frames > 0)
    )
    labels = table["label"].fill_null("").to_numpy() if by_label else np.zeros(len(table), np.int64)
    tasks = sample["kind"].rank("dense").to_numpy().astype(np.int64) * 4 + 2 * solid + framed
    sizes, patients = sample.select(SIZE_COLUMNS).to_numpy(), sample["patient"].to_numpy()
    scores: Scores = {name: np.zeros(len(sample)) for name in ("shuffled", "constant")}
    for members in (tasks == task for task in np.unique(tasks)):
        axes = [0, 1, 2, 3, 4, 5] if solid[members][0] else [0, 1, 3, 4]
        truth, predicted = (
            Boxes(corners[own][:, axes], (members.cumsum() - 1)[item[own]], frames[own], labels[own])
            for own in (members[item] & is_reference, members[item] & ~is_reference)
        )
        task = TaskBoxes(truth, sizes[members], by_label)
        scores["constant"][members] = task.constant()
        scores["shuffled"][members] = task.shuffled(predicted, patients[members])
    return scores, not (np.isnan(sizes[:, :2]).any() or np.isnan(sizes[solid, 2]).any())


def _best_of_each_kind(sample: pl.DataFrame, marks: list[NDArray[np.float64]]) -> NDArray[np.float64]:
    kind = sample["kind"].rank("dense").to_numpy().astype(np.int64)
    best = np.argmax([np.bincount(kind, one) for one in marks], axis=0)
    return np.array(marks)[best[kind], np.arange(len(kind))]


def _margin(sample: pl.DataFrame, controls: Scores) -> dict[str, Any]:
    return mean_margin(sample["score"].to_numpy(), controls, sample["patient"].to_numpy())


def mean_margin(own: NDArray[np.float64], controls: Scores, patients: NDArray[np.int64]) -> dict[str, Any]:
    """The run less the better control, item by item, with patients resampled."""
    means = {name: float(scores.mean()) for name, scores in controls.items()}
    better = max(means, key=means.__getitem__)
    sums, counts = (np.bincount(patients, one).astype(np.float64) for one in (own - controls[better], None))
    margin = estimates(sums[:, None], counts[:, None], ["margin"])["margin"]
    return {"score": float(own.mean()), "controls": means, "better": better, **margin}
