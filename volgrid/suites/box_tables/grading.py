"""Grades the items of one partition."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from volgrid.answers import Dialect, Status
from volgrid.errors import InputError
from volgrid.geometry import Boxes
from volgrid.harness.answer_tables import refuse_repeats, status_column
from volgrid.harness.framing import frame_items
from volgrid.harness.grounding import grade_boxes, read_predictions, without_area
from volgrid.harness.suite import Batch, Request
from volgrid.suites.box_tables.rows import corner_names


@dataclass(frozen=True, slots=True)
class Plan:
    """`dialect` is None for a box table of predictions. A unit is what a file's places count: line, row or record."""

    request: Request
    dialect: Dialect | None
    truth_unit: str
    answers_unit: str


def grade_partition(plan: Plan, truth: pl.DataFrame, answers: pl.DataFrame) -> Batch:
    request = plan.request
    about = [name for name in truth.columns if name not in ("line", "frame", "score", *corner_names(truth.columns))]
    about = [name for name in about if name != "label" or name in request.by]
    known, answered = (
        truth.select(about).unique("item_id", keep="first", maintain_order=True),
        answers.select("item_id"),
    )
    unknown = answered.unique(maintain_order=True).join(known, on="item_id", how="anti", maintain_order="left")
    items = pl.concat([known, unknown], how="diagonal")
    present = items["item_id"].is_in(answered["item_id"].implode())
    if plan.dialect:
        refuse_repeats(answers, request.answers, plan.answers_unit)
        items = items.join(answers.drop("line"), on="item_id", how="left", maintain_order="left")
        if "view_right" in items:
            items = items.with_columns(view=pl.coalesce("view_right", "view")).drop("view_right")
    framing = frame_items(items, request)
    items, sizes = framing.items, framing.sizes
    counts = Counter(missing_ids=int((~present).sum()), unknown_ids=len(unknown))
    wanted, counts["reference_boxes_clipped"] = _boxes(truth, items, sizes, f"{request.truth}, {plan.truth_unit}")
    frames = np.bincount(np.asarray(wanted.item), wanted.frame > 0, len(items))
    is_image = (frames == 0) & (np.bincount(np.asarray(wanted.item), minlength=len(items)) > 0)
    if plan.dialect:
        given, statuses, odd = read_predictions(items["output"].to_list(), plan.dialect, sizes, is_image)
        items = items.with_columns(status_column(statuses)).drop("reported")
        counts.update(odd)
    else:
        place = f"{request.answers}, {plan.answers_unit}"
        given, counts["predicted_boxes_clipped"] = _boxes(answers, items, sizes, place)
        at = np.asarray(given.item)
        counts["predicted_boxes_without_area"] = int(without_area(given).sum())
        counts["predicted_boxes_without_a_frame"] = int(((given.frame == 0) & (frames[at] > 0)).sum())
        counts["predicted_boxes_with_a_frame_where_the_reference_has_none"] = int(
            ((given.frame > 0) & is_image[at]).sum()
        )
        items = items.with_columns(
            status=pl.when(present).then(pl.lit(str(Status.READ))).otherwise(pl.lit(str(Status.NO_ANSWER)))
        )
    batch = grade_boxes(items, wanted, given, request, framing.views)
    batch.counts.update(counts)
    return batch


def _boxes(rows: pl.DataFrame, items: pl.DataFrame, sizes: NDArray[np.float64], place: str) -> tuple[Boxes, int]:
    """The rows' boxes, cut to their images where the size is known, and how many were cut."""
    positions = items.select("item_id").with_row_index("position")
    rows = rows.filter(pl.col("x1").is_not_nan()).join(positions, on="item_id", maintain_order="left")
    item = rows["position"].to_numpy().astype(np.int64)
    corners, clipped = rows.select(corner_names(rows.columns)).to_numpy(order="c", writable=True), 0
    if not np.isnan(sizes).all():
        size, far = sizes[item], corners.shape[1] // 2
        low, high = corners[:, :2], corners[:, far : far + 2]
        if (outside := (((high <= 0) & (low < 0)) | ((low >= size) & (high > size))).any(axis=1)).any():
            row = int(outside.argmax())
            raise InputError(
                f"{place} {rows['line'][row]}: the box {corners[row].tolist()} lies wholly outside its image of "
                f"{size[row, 0]:g}×{size[row, 1]:g}. Check the image size, and that the box is in its pixels."
            )
        known = ~np.isnan(size)
        clipped = int((((low < 0) & known) | (high > size)).any(axis=1).sum())
        np.maximum(low, 0, out=low, where=known)
        np.minimum(high, size, out=high, where=known)
    label = score = None
    if "label" in rows:
        names = rows["label"].fill_null("")
        distinct = names.unique()
        label = distinct.to_numpy()[names.cast(pl.Enum(distinct)).to_physical().to_numpy()]
    if "score" in rows and rows["score"].is_not_nan().all():
        score = rows["score"].to_numpy()
    return Boxes(corners, item, rows["frame"].to_numpy(), label, score), clipped
