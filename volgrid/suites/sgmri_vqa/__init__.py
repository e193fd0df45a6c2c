"""SGMRI-VQA (Moukheiber et al., 2026): questions about brain and knee MRI, at image and volume level."""

from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from volgrid.answers.inference import AmbiguousDialectError
from volgrid.errors import InputError
from volgrid.suites.grounding import BOX_SCORES, choose_dialect
from volgrid.suites.sgmri_vqa.files import open_results, refuse_repeated_ids
from volgrid.suites.sgmri_vqa.grading import disagreement, grade_chunk
from volgrid.suites.suite import CORRECTED, PUBLISHED, Grading, Request, Suite


class SgmriVqa(Suite):
    name = "sgmri-vqa"

    def recognises(self, fields: frozenset[str]) -> bool:
        inference = "sample_id" in fields and not fields.isdisjoint({"gt_answer", "qa_type", "bboxes"})
        return inference or {"model_key", "results"} <= fields or {"volume_id", "task", "question", "answer"} <= fields

    def grade(self, request: Request, scratch: Path) -> Grading:
        results = open_results(request)
        protocol = request.protocol or (PUBLISHED if results.own else CORRECTED)
        if protocol == PUBLISHED and (request.dialect or request.image_size or request.by_label):
            raise InputError(
                "The published protocol guesses each box's scale and ignores labels, so it takes no --dialect, "
                f"--image-size or --by-label. Add --protocol {CORRECTED}."
            )
        try:
            dialect, notes = choose_dialect(request, results.names, results.localization_texts())
        except AmbiguousDialectError as error:
            if protocol == CORRECTED:
                raise
            dialect = error.likeliest  # only to see whether the protocols disagree
        return Grading(
            protocol,
            results.model,
            (partial(grade_chunk, request, protocol, dialect, chunk) for chunk in results.chunks()),
            ("a_score", *BOX_SCORES, "map"),
            headline=("v_score", "v_f1", "a_score"),
            breakdowns=("dataset", "level", "task", "qa_type"),
            resample_by="volume_id",
            settings={"dialect": dialect.name if protocol == CORRECTED else None},
            notes=notes if protocol == CORRECTED else [],
        )

    def summarise(self, request: Request, items: pl.LazyFrame, summary: dict[str, Any]) -> None:
        refuse_repeated_ids(request, items)
        summary["notes"] += disagreement(summary["counts"])
