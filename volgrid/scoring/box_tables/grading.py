"""Grades the items of one partition."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from volgrid.answers import Dialect
from volgrid.asking.item_subset import is_chosen
from volgrid.geometry import Boxes
from volgrid.scoring.answer_tables import refuse_repeats
from volgrid.scoring.box_batches import graded_batch
from volgrid.scoring.box_grading import BoxItems, Place, given_boxes, grade, read_answers
from volgrid.scoring.box_tables.rows import corner_names
from volgrid.scoring.framing import frame_items, with_subject
from volgrid.scoring.item_ids import as_in_references, first_rows
from volgrid.scoring.suite import Batch, Request


@dataclass(frozen=True, slots=True)
class PartitionPlan:
    """`dialect` is None for a box table of predictions. A unit is what a file's places count: line, row or record."""

    request: Request
    dialect: Dialect | None
    truth_unit: str
    answers_unit: str
    by_subject: bool
    """Only their scans' keys say which items are one patient's."""


def grade_partition(plan: PartitionPlan, truth: pl.DataFrame, answers: pl.DataFrame) -> Batch:
    request = plan.request
    counts = Counter[str]()
    if request.subset:
        truth, answers = _chosen(truth, answers, request, counts)
    first = _first_rows(truth, answers)
    if (first[len(truth) :] >= len(truth)).any():  # some answer's id is not among the references as it is spelled
        answers = answers.with_columns(as_in_references(answers["item_id"], truth["item_id"], request, counts))
        first = _first_rows(truth, answers)

    # Items are numbered as they first come: those of the references, and then those that only the answers have.
    starts_item = first == np.arange(len(first))
    item_of_row = (starts_item.cumsum() - 1)[first]
    truth_items, answer_items = np.split(item_of_row, [len(truth)])
    known = truth.select(_describing_columns(truth, request)).filter(starts_item[: len(truth)])
    unknown = answers.select("item_id").filter(starts_item[len(truth) :])
    items = pl.concat([known, unknown], how="diagonal")
    is_answered = np.bincount(answer_items, minlength=len(items)) > 0
    counts.update(missing_ids=int((~is_answered).sum()), unknown_ids=len(unknown))
    if plan.dialect:
        refuse_repeats(answers, request.answers, plan.answers_unit)
        items = _with_outputs(items, answers)
    framing = frame_items(items, request)
    items = with_subject(framing.items, otherwise="item_id") if plan.by_subject else framing.items

    is_image = items["level"].str.to_lowercase().eq_missing("image").to_numpy() if "level" in items else False
    references, place = _boxes(truth, truth_items, f"{request.truth}, {plan.truth_unit}")
    sizes = framing.sizes[:, : references.ndim]
    asked = BoxItems(items["item_id"], references, place, sizes, is_image, framing.views)
    if plan.dialect:
        given = read_answers(asked, items["output"].to_list(), plan.dialect).reported(items["reported"].to_list())
    else:
        predicted, predicted_place = _boxes(answers, answer_items, f"{request.answers}, {plan.answers_unit}")
        given = given_boxes(asked, predicted, predicted_place, is_answered)
    graded = grade(asked, given, **request.options.matching)
    batch = graded_batch(items.drop("reported", strict=False), graded, request.options.track_scores)
    batch.counts.update(counts)
    return batch


def _first_rows(truth: pl.DataFrame, answers: pl.DataFrame) -> NDArray[np.int64]:
    """Over the references' rows and then the answers', the first row with the same id."""
    return first_rows(pl.concat([truth["item_id"], answers["item_id"]], rechunk=True))


def _describing_columns(truth: pl.DataFrame, request: Request) -> list[str]:
    """Those that are about an item, and not about one of its boxes."""
    of_a_box = {"line", "frame", "score", *corner_names(truth.columns)}
    if "label" not in request.by:
        of_a_box.add("label")
    return [name for name in truth.columns if name not in of_a_box]


def _with_outputs(items: pl.DataFrame, answers: pl.DataFrame) -> pl.DataFrame:
    items = items.join(answers.drop("line"), on="item_id", how="left", maintain_order="left")
    if "view_right" in items:  # the view that the model was shown goes before the item's own
        items = items.with_columns(view=pl.coalesce("view_right", "view")).drop("view_right")
    return items


def _chosen(
    truth: pl.DataFrame, answers: pl.DataFrame, request: Request, counts: Counter[str]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The rows of the items in the subset. An answer that the references lack is chosen by its own id."""
    answers = answers.with_columns(as_in_references(answers["item_id"], truth["item_id"], request, counts))
    items = pl.concat([truth, answers.select("item_id")], how="diagonal").unique("item_id", keep="first")
    chosen = items.filter(is_chosen(items, request.subset, request.store))["item_id"]
    is_kept = pl.col("item_id").is_in(chosen.implode())
    return truth.filter(is_kept), answers.filter(is_kept)


def _boxes(rows: pl.DataFrame, positions: NDArray[np.int64], file: str) -> tuple[Boxes, Place]:
    """The rows that hold a box, by the position of their item and then in their own order."""
    boxed = np.flatnonzero(rows["x1"].is_not_nan().to_numpy())
    keys = np.sort((positions[boxed] << 32) | boxed)  # quicker than a stable argsort
    item = keys >> 32
    order = keys & 0xFFFFFFFF
    read = ["line", "frame", *corner_names(rows.columns), *(name for name in ("label", "score") if name in rows)]
    rows = rows.select(read).rechunk()[order]
    corners = rows.select(corner_names(rows.columns)).to_numpy(order="c")
    label = score = None
    if "label" in rows:
        names = rows["label"].fill_null("")
        distinct = names.unique()  # so that there is one Python string for each label, and not for each box
        label = distinct.to_numpy()[names.cast(pl.Enum(distinct)).to_physical().to_numpy()]
    if "score" in rows and rows["score"].is_not_nan().all():
        score = rows["score"].to_numpy()
    boxes = Boxes(corners, item, rows["frame"].to_numpy(), label, score)
    return boxes, lambda row: f"{file} {rows['line'][row]}"
