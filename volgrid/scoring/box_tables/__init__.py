"""Anyone's own items: a box table of references, against plain answers or a box table of predictions."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from volgrid.asking.item_subset import require_store
from volgrid.asking.protocols import CORRECTED, PUBLISHED
from volgrid.errors import InputError
from volgrid.formats.box_tables import BOX_ALIASES, has_corners
from volgrid.formats.cells import Table
from volgrid.formats.tables import stream_table
from volgrid.metrics.scores import BOX_SCORES
from volgrid.scoring.answer_tables import ANSWER_ALIASES, ID_ALIASES, answer_frame, answering_model, stream_answers
from volgrid.scoring.box_options import BoxOptions, choose_dialect
from volgrid.scoring.box_tables.partitioning import partitions
from volgrid.scoring.suite import Grading, Request, Suite

_READ = (
    "item_id", "x1", "y1", "z1", "x2", "y2", "z2", "x", "y", "width", "height", "frame", "label", "score",
    "image_width", "image_height", "image_depth", "model",
)  # fmt: skip
_CLUSTERS = ("patient_id", "patient", "subject", "volume_id", "key")  # the first that the references have


class BoxTableSuite(Suite):
    name = "boxes"
    options = BoxOptions
    takes = ("store", "subset")
    scores = BOX_SCORES
    headline = ("v_score", "v_f1")
    breakdowns = ("dataset", "level", "task")
    shows_scan = True

    def grade(self, request: Request, scratch: Path) -> Grading:
        from volgrid.scoring.box_tables.grading import PartitionPlan, grade_partition
        from volgrid.scoring.box_tables.rows import box_frames

        answers, answer_pieces = _peek(stream_table(request.answers, ["item_id"], ANSWER_ALIASES | BOX_ALIASES))
        if not answers.has("output") and not has_corners(answers):
            raise InputError(
                f"{request.answers}: no 'output' and no box columns (found: {', '.join(answers.frame.columns)}). "
                "Give item_id and output, or item_id and x1, y1, x2, y2."
            )
        if request.truth is None:
            raise InputError(f"{request.answers} holds no references. Give them with --truth FILE.")
        if request.protocol == PUBLISHED:
            raise InputError("The published protocol is for a benchmark's own files. Leave --protocol out.")
        require_store(request.subset, request.store)
        truth, truth_pieces = _peek(stream_table(request.truth, ["item_id"], ID_ALIASES | BOX_ALIASES))
        model = answering_model(answers) or request.file_model
        dialect = None
        notes: list[str] = []
        if answers.has("output"):
            texts = (table.verbatim("output").to_list() for table in stream_answers(request.answers))
            dialect, notes = choose_dialect(request, model, texts, 3 if truth.has("z1") else 2)
        elif request.options.dialect:
            raise InputError(f"{request.answers} is a box table, in pixels, and has no dialect. Leave --dialect out.")
        _check_alike(request, truth, answers, dialect.ndim == 3 if dialect else answers.has("z1"))
        wanted = (*_CLUSTERS, *self.breakdowns, "question", "sentence", "view", *request.columns_wanted)
        described = [name for name in dict.fromkeys(wanted) if name != "item_id" and truth.has(name)]
        notes += _unused(truth, wanted)
        if dialect is None:
            notes += _unused(answers, ())
        predictions = map(answer_frame, answer_pieces) if dialect else box_frames(answer_pieces, [])
        cluster = next((name for name in _CLUSTERS if name in described), "item_id")
        plan = PartitionPlan(request, dialect, truth.unit, answers.unit, by_subject=cluster == "key")
        pairs = partitions(box_frames(truth_pieces, described), predictions, scratch)
        return Grading(
            CORRECTED,
            model,
            (partial(grade_partition, plan, *pair) for pair in pairs),
            resample_by="subject" if plan.by_subject else cluster,
            settings={"dialect": dialect.name if dialect else None},
            notes=notes,
        )

    def summarise(self, request: Request, items: pl.LazyFrame, summary: dict[str, Any]) -> None:
        missing = summary["counts"].get("missing_ids", 0)
        unknown = summary["counts"].get("unknown_ids", 0)
        if unknown and missing + unknown == summary["items"]:
            raise InputError(f"{request.answers} and {request.truth} have no item_id in common. Check both files' ids.")
        if unknown:
            summary["notes"].append("An id that the references lack is scored as an item with no finding.")
        if summary["settings"]["dialect"]:
            return
        if unframed := summary["counts"].get("predicted_boxes_without_a_frame"):
            summary["notes"].append(
                f"{unframed:,} predicted boxes are on frame 0, which means no frame, so they match nothing. Frames "
                f"count from 1. If {request.answers} counts from 0, all its boxes are one frame off: add 1 to each."
            )
        if missing:
            summary["notes"].append(
                "An item with no row among the predictions has no answer, and scores 0 even if it is healthy. "
                "To say that nothing is there, give it a row with empty corners."
            )


def _unused(table: Table, described: Sequence[str]) -> list[str]:
    """A note, since a column that is passed over may be a label or a frame under another name."""
    unused = [name for name in table.frame.columns if name not in (*_READ, *described)]
    return [f"These columns of {table.path} are not used: {', '.join(unused)[:300]}."] if unused else []


def _peek(tables: Iterator[Table]) -> tuple[Table, Iterator[Table]]:
    first = next(tables)
    return first, chain([first], tables)


def _check_alike(request: Request, truth: Table, answers: Table, answers_in_3d: bool) -> None:
    if truth.has("z1") != answers_in_3d:
        solid, flat = (truth, answers) if truth.has("z1") else (answers, truth)
        raise InputError(
            f"{solid.path} has 3D boxes (z1, z2), and {flat.path} has 2D ones. "
            "Convert one side with volgrid.metrics.track_boxes or frame_boxes."
        )
    if request.options.track_scores and truth.has("z1"):
        raise InputError(f"{truth.path} has 3D boxes, so V-Score is already by 3D box. Leave --track-scores out.")
    box_tables = [truth] if answers.has("output") else [truth, answers]
    for table in box_tables:
        if request.options.by_label and not table.has("label"):
            raise InputError(f"{table.path}: no column 'label'. Add it, or leave --by-label out.")
