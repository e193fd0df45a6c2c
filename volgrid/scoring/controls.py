"""A run beside blind models, on a sample of its items."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from volgrid.geometry import Boxes
from volgrid.metrics.controls import TaskBoxes, commonest, control_groups
from volgrid.metrics.intervals import estimates
from volgrid.scoring.blind_boxes import NAMING, SOLID, asked_items, blind_boxes, both_sides
from volgrid.scoring.framing import SIZE_COLUMNS
from volgrid.scoring.suite import Suite

MOST_ITEMS = 1_000
_KINDS = ("dataset", "level", "task", "qa_type", "template", "change")
LATER_LESIONS = "later_lesions"
_NO_SIZES = (
    "No margin over the controls is claimed, because the images' sizes are not known. Give the scans with --store, the "
    "columns image_width, image_height and image_depth, or --image-size WxHxD."
)

Scores = dict[str, NDArray[np.float64]]


def add_controls(summary: dict[str, Any], suite: Suite, items: pl.LazyFrame, boxes: pl.LazyFrame | None) -> None:
    """`margins` has each score that has controls, and `controls` those of the first such headline score."""
    margins = summary.get("margins", {})
    if boxes is not None and "v_score" in summary["scores"] and "v_score" not in margins:
        margins["v_score"] = _box_margin(summary, items, boxes)
    if boxes is not None and "v_f1" in summary["scores"] and "prior" in items.collect_schema():
        margins["v_f1"] = _v_f1_margin(summary, items, boxes)
    if suite.closed_score in summary["scores"]:
        margin = _closed_margin(summary, suite, items)
        if margin:
            margins[suite.closed_score] = margin
    if margins:
        headline = [name for name in summary["headline"] if name in margins]
        first = headline[0] if headline else next(iter(margins))
        summary["controls"] = margins[first]["controls"]
        summary["margins"] = margins


def _box_margin(summary: dict[str, Any], items: pl.LazyFrame, boxes: pl.LazyFrame) -> dict[str, Any]:
    sample = sampled(items, "v_score", [*about_box_items(summary, items), _later_lesions(items, "v_score")])
    controls, has_sizes = _box_controls(sample, boxes, bool(summary["settings"].get("by_label")))
    margin = _margin(sample, _with_later_lesions(controls, sample))
    if has_sizes:
        return margin
    ask_for_sizes(summary)
    return unclaimed(margin)


def _v_f1_margin(summary: dict[str, Any], items: pl.LazyFrame, boxes: pl.LazyFrame) -> dict[str, Any]:
    """V-Score does not count false boxes, so only this tells a model that finds change from one that marks all."""
    from volgrid.metrics.boxes.vscore import v_f1  # it loads numba

    by_label = bool(summary["settings"].get("by_label"))
    sample = sampled(items, "v_f1", [*about_box_items(summary, items), _later_lesions(items, "v_f1")])
    table = boxes.filter(pl.col("row").is_in(sample["row"].cast(pl.Int64).implode())).collect(engine="streaming")
    truth, predicted = both_sides(table, sample["row"])
    blind = blind_boxes(sample, truth, predicted, by_label)

    def scores_of(answers: Boxes) -> NDArray[np.float64]:
        return v_f1(truth, answers, np.arange(len(sample)), by_label=by_label)

    likely = blind["constant"][np.asarray(blind["constant"].score) >= 0.5]
    constant = _best_of_each_kind(sample, [scores_of(likely), scores_of(predicted[:0])])
    controls = {"shuffled": scores_of(blind["shuffled"]), "constant": constant}
    return _margin(sample, _with_later_lesions(controls, sample))


def later_lesions_column(score: str) -> str:
    """The items' column with that score for the control that marks every lesion of the later visit."""
    return f"{LATER_LESIONS}_{score}"


def _later_lesions(items: pl.LazyFrame, score: str) -> pl.Expr:
    return _column_or_null(items, later_lesions_column(score)).cast(pl.Float64).alias(LATER_LESIONS)


def _with_later_lesions(controls: Scores, sample: pl.DataFrame) -> Scores:
    """Where an item's later lesions are not known, that control answers as the constant one does."""
    if not sample[LATER_LESIONS].count():
        return controls
    known = sample[LATER_LESIONS].to_numpy()
    return controls | {LATER_LESIONS: np.where(np.isnan(known), controls["constant"], known)}


def _closed_margin(summary: dict[str, Any], suite: Suite, items: pl.LazyFrame) -> dict[str, Any] | None:
    """Over a model that always gives the commonest right answer, in whichever of its forms does best."""
    right_answers = suite.right_answers(items.collect_schema().names())
    if not right_answers:
        return None
    forms = {f"form{at}": answers for at, answers in enumerate(right_answers)}
    form_columns = [answers.alias(name) for name, answers in forms.items()]
    sample = sampled(items, suite.closed_score, [*about_items(summary, items), *form_columns])
    sample = sample.filter(pl.col("form0").list.drop_nulls().list.len() > 0)
    if not len(sample):
        return None
    kinds = sample["kind"].to_list()
    marks = [commonest(kinds, [answers or [""] for answers in sample[name].to_list()]) for name in forms]
    return _margin(sample, {"constant": _best_of_each_kind(sample, marks)})


def about_items(summary: dict[str, Any], items: pl.LazyFrame) -> list[pl.Expr]:
    """Each item's `patient`, and the `kind` of its task."""
    kinds = [name for name in _KINDS if name in items.collect_schema()]
    return [
        pl.coalesce(pl.col(summary["resampled_by"]).cast(pl.String), "item_id").alias("patient"),
        pl.concat_str(pl.lit(""), *kinds, ignore_nulls=True).alias("kind"),
    ]


def about_box_items(summary: dict[str, Any], items: pl.LazyFrame) -> list[pl.Expr]:
    """As `about_items`, with each one's size and whatever names the thing that it asks for."""
    naming = [_column_or_null(items, name).cast(pl.String).alias(name) for name in NAMING]
    return [*about_items(summary, items), *map(pl.col, SIZE_COLUMNS), *naming]


def _column_or_null(items: pl.LazyFrame, name: str) -> pl.Expr:
    return pl.col(name) if name in items.collect_schema() else pl.lit(None)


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
    drawn = scored.select("row", id_hash=pl.col("item_id").hash()).bottom_k(MOST_ITEMS, by="id_hash")
    rows = drawn.collect(engine="streaming")
    chosen = items.with_row_index("row").filter(pl.col("row").is_in(rows["row"].implode()))
    found = chosen.select("row", *columns, score=pl.col(score).cast(pl.Float64)).collect(engine="streaming")
    patient_numbers = pl.col("patient").rank("dense").cast(pl.Int64) - 1
    return found.join(rows, on="row").sort("id_hash").with_columns(patient_numbers)


def _box_controls(sample: pl.DataFrame, boxes: pl.LazyFrame, by_label: bool) -> tuple[Scores, bool]:
    """Each item's V-Score by each control, and whether every item has the sizes that its controls are scaled by."""
    rows = sample["row"].cast(pl.Int64)
    wanted = ["row", "side", "frame", *SOLID, "label"]
    table = boxes.select(wanted).filter(pl.col("row").is_in(rows.implode())).collect(engine="streaming")
    item = table["row"].replace_strict(rows, np.arange(len(rows)), return_dtype=pl.Int64).to_numpy()
    corners = table.select(SOLID).to_numpy().astype(np.float64)
    frames = table["frame"].to_numpy()
    labels = table["label"].fill_null("").to_numpy()
    is_reference = (table["side"] == "reference").to_numpy()

    def has_reference_with(is_such: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return np.bincount(item, weights=is_reference & is_such, minlength=len(sample)) > 0

    is_3d = has_reference_with(~np.isnan(corners[:, 2]))
    has_frames = has_reference_with(frames > 0)
    tasks = list(zip(sample["kind"], is_3d.tolist(), has_frames.tolist(), strict=True))
    sizes = sample.select(SIZE_COLUMNS).to_numpy()
    patients = sample["patient"].to_numpy()

    def boxes_of(members: NDArray[np.int64], is_side: NDArray[np.bool_]) -> Boxes:
        own = np.isin(item, members) & is_side
        axes = [0, 1, 2, 3, 4, 5] if is_3d[members[0]] else [0, 1, 3, 4]
        return Boxes(corners[own][:, axes], np.searchsorted(members, item[own]), frames[own], labels[own])

    scores: Scores = {"shuffled": np.zeros(len(sample)), "constant": np.zeros(len(sample))}
    for members, keep, folds in control_groups(asked_items(sample, tasks, item[is_reference], labels[is_reference])):
        controls = TaskBoxes(boxes_of(members, is_reference), sizes[members], by_label, folds)
        shuffled = controls.shuffled(boxes_of(members, ~is_reference), patients[members])
        scores["constant"][members[keep]] = controls.constant()[keep]
        scores["shuffled"][members[keep]] = shuffled[keep]
    lacks_sizes = np.isnan(sizes[:, :2]).any() or np.isnan(sizes[is_3d, 2]).any()
    return scores, not lacks_sizes


def _best_of_each_kind(sample: pl.DataFrame, marks: list[NDArray[np.float64]]) -> NDArray[np.float64]:
    kind = sample["kind"].rank("dense").to_numpy().astype(np.int64)
    best = np.argmax([np.bincount(kind, one) for one in marks], axis=0)
    return np.array(marks)[best[kind], np.arange(len(kind))]


def _margin(sample: pl.DataFrame, controls: Scores) -> dict[str, Any]:
    return mean_margin(sample["score"].to_numpy(), controls, sample["patient"].to_numpy())


def mean_margin(own: NDArray[np.float64], controls: Scores, patients: NDArray[np.int64]) -> dict[str, Any]:
    """The run less the best control, item by item, with patients resampled."""
    means = {name: float(scores.mean()) for name, scores in controls.items()}
    better = max(means, key=means.__getitem__)
    sums = np.bincount(patients, weights=own - controls[better]).astype(np.float64)
    counts = np.bincount(patients).astype(np.float64)
    margin = estimates(sums[:, None], counts[:, None], ["margin"])["margin"]
    return {"score": float(own.mean()), "controls": means, "better": better, **margin}
