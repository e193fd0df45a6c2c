"""A run beside blind models, on a sample of its items."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from volgrid.geometry import Boxes
from volgrid.harness.framing import SIZE_COLUMNS
from volgrid.harness.suite import Suite
from volgrid.metrics.controls import Task, commonest
from volgrid.metrics.intervals import estimates

MOST_ITEMS = 1_000
_KINDS = ("dataset", "level", "task", "qa_type", "template")
_SOLID = ("x1", "y1", "z1", "x2", "y2", "z2")

Scores = dict[str, NDArray[np.float64]]


def add_controls(summary: dict[str, Any], suite: Suite, items: pl.LazyFrame, boxes: pl.LazyFrame | None) -> None:
    """`margins` has each score that has controls, and `controls` those of the first such headline score."""
    columns, margins = items.collect_schema().names(), {}
    about = [
        pl.coalesce(pl.col(summary["resampled_by"]).cast(pl.String), "item_id").alias("patient"),
        pl.concat_str(pl.lit(""), *(one for one in _KINDS if one in columns), ignore_nulls=True).alias("kind"),
    ]
    if boxes is not None and "v_score" in summary["scores"]:
        sample = _sample(items, "v_score", [*about, *SIZE_COLUMNS])
        margins["v_score"] = _margin(sample, _with_boxes(sample, boxes, bool(summary["settings"].get("by_label"))))
    if suite.closed_score in summary["scores"] and (forms := suite.right_answers(columns)):
        names = [f"form{at}" for at in range(len(forms))]
        sample = _sample(items, suite.closed_score, [*about, *map(pl.Expr.alias, forms, names)])
        if len(sample := sample.filter(pl.col(names[0]).list.drop_nulls().list.len() > 0)):
            marks = [
                commonest(sample["kind"].to_list(), [one or [""] for one in sample[name].to_list()]) for name in names
            ]
            margins[suite.closed_score] = _margin(sample, {"constant": _best_of_each_kind(sample, marks)})
    if margins:
        first = next((name for name in summary["headline"] if name in margins), next(iter(margins)))
        summary["controls"], summary["margins"] = margins[first]["controls"], margins


def _sample(items: pl.LazyFrame, score: str, columns: Sequence[pl.Expr | str]) -> pl.DataFrame:
    """The same items in the same order, however the files ordered them."""
    scored = items.with_row_index("row").filter(pl.col(score).cast(pl.Float64).is_not_nan())
    luck = scored.select("row", luck=pl.col("item_id").hash()).bottom_k(MOST_ITEMS, by="luck")
    rows = luck.collect(engine="streaming")
    chosen = items.with_row_index("row").filter(pl.col("row").is_in(rows["row"].implode()))
    found = chosen.select("row", *columns, score=pl.col(score).cast(pl.Float64)).collect(engine="streaming")
    return found.join(rows, on="row").sort("luck").with_columns(pl.col("patient").rank("dense").cast(pl.Int64) - 1)


def _with_boxes(sample: pl.DataFrame, boxes: pl.LazyFrame, by_label: bool) -> Scores:
    rows = sample["row"].cast(pl.Int64)
    wanted = ["row", "side", "frame", *_SOLID, *(["label"] if by_label else [])]
    table = boxes.select(wanted).filter(pl.col("row").is_in(rows.implode())).collect(engine="streaming")
    order = rows.arg_sort().to_numpy()
    item = order[np.searchsorted(rows.to_numpy()[order], table["row"].to_numpy())].astype(np.int64)
    corners, frames = table.select(_SOLID).to_numpy().astype(np.float64), table["frame"].to_numpy()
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
        task = Task(truth, sizes[members], by_label)
        scores["constant"][members] = task.constant()
        if members.sum() > 1:
            scores["shuffled"][members] = task.shuffled(predicted, patients[members])
    return scores


def _best_of_each_kind(sample: pl.DataFrame, marks: list[NDArray[np.float64]]) -> NDArray[np.float64]:
    kind = sample["kind"].rank("dense").to_numpy().astype(np.int64)
    best = np.argmax([np.bincount(kind, one) for one in marks], axis=0)
    return np.array(marks)[best[kind], np.arange(len(kind))]


def _margin(sample: pl.DataFrame, controls: Scores) -> dict[str, Any]:
    """The run less the better control, item by item, with patients resampled."""
    means = {name: float(scores.mean()) for name, scores in controls.items()}
    better, patients, own = max(means, key=means.__getitem__), sample["patient"].to_numpy(), sample["score"].to_numpy()
    sums, counts = (np.bincount(patients, one).astype(np.float64) for one in (own - controls[better], None))
    margin = estimates(sums[:, None], counts[:, None], ["margin"])["margin"]
    return {"score": float(own.mean()), "controls": means, "better": better, **margin}
