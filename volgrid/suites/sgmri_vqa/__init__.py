"""SGMRI-VQA (Moukheiber et al., 2026): questions about brain and knee MRI, at image and volume level."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from volgrid.answers.inference import AmbiguousDialectError
from volgrid.errors import InputError
from volgrid.metrics.names import box_scores
from volgrid.suites.dialects import choose_dialect
from volgrid.suites.sgmri_vqa import paper, showing
from volgrid.suites.sgmri_vqa.files import open_results, refuse_repeated_ids
from volgrid.suites.sgmri_vqa.prompts import PROMPTS
from volgrid.suites.showing import Inquiry, Turn
from volgrid.suites.suite import CORRECTED, PUBLISHED, Grading, Request, Suite
from volgrid.suites.summary import add_disagreement

_COMPARED_EVERY = 5  # chunks of a published run, of which a sample is graded by the corrected rules too


class SgmriVqa(Suite):
    name = "sgmri-vqa"
    prompts = PROMPTS
    ablations = ("no-images",)
    takes = ("dialect", "image_size", "store", "by_label", "volume", "gap", "judge", "text", "bert_model")

    def recognises(self, fields: frozenset[str]) -> bool:
        inference = "sample_id" in fields and not fields.isdisjoint({"gt_answer", "qa_type", "bboxes"})
        return inference or {"model_key", "results"} <= fields or {"volume_id", "task", "question", "answer"} <= fields

    def grade(self, request: Request, scratch: Path) -> Grading:
        from volgrid.metrics.text import BERT_MODEL, require_text
        from volgrid.suites.sgmri_vqa import free_text
        from volgrid.suites.sgmri_vqa.grading import grade_chunk

        results = open_results(request)
        protocol = request.protocol or (PUBLISHED if results.own else CORRECTED)
        request = request.replace(protocol=protocol, text=bool(request.text or request.judge or request.bert_model))
        if request.text:
            require_text()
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
            (
                partial(grade_chunk, request.replace(judge=None), dialect, chunk, compared=at % _COMPARED_EVERY == 0)
                for at, chunk in enumerate(results.chunks())
            ),
            ("a_score", *box_scores(request.volume), "map", *free_text.TEXT_SCORES),
            headline=("v_score", "v_f1", "a_score", "ar_score"),
            breakdowns=("dataset", "level", "task", "qa_type"),
            resample_by="volume_id",
            settings={"dialect": dialect.name if protocol == CORRECTED else None}
            | ({"bert_model": request.bert_model or BERT_MODEL} if request.text else {}),
            notes=notes if protocol == CORRECTED else [],
            finish=partial(free_text.finish, request),
        )

    def summarise(self, request: Request, items: pl.LazyFrame, summary: dict[str, Any]) -> None:
        refuse_repeated_ids(request, items)
        add_disagreement(summary)
        paper.add_tables(items, summary)
        if summary["counts"].get("free_text_items_not_scored") and "bert_model" not in summary["settings"]:
            summary["notes"].append(
                "A-Score covers the closed types only. --text adds chain_of_thought items and AR-Score's text terms, "
                "and --judge completes AR-Score."
            )

    def questions(self, inquiry: Inquiry) -> Sequence[Any]:
        return showing.questions(inquiry.items)

    def show(self, item: showing.Shown, inquiry: Inquiry) -> Iterable[Turn]:
        return [showing.turn(item, inquiry)]
