"""SGMRI-VQA (Moukheiber et al., 2026): questions about brain and knee MRI, at image and volume level."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from volgrid.answers.inference import AmbiguousDialectError
from volgrid.asking.protocols import CORRECTED, PUBLISHED
from volgrid.asking.questions.prompting import PROMPTS, VisibleQuestion
from volgrid.asking.questions.records import CLOSED_TYPES, PRESET
from volgrid.asking.scan_finder import ScanFinder
from volgrid.asking.turns import Inquiry, Turn
from volgrid.errors import InputError
from volgrid.formats.heads import field_names
from volgrid.geometry import View
from volgrid.metrics.scores import BOX_SCORES, Score
from volgrid.scoring.box_options import BoxOptions, choose_dialect
from volgrid.scoring.suite import Grading, Request, Suite
from volgrid.scoring.summary import add_disagreement
from volgrid.suites.sgmri_vqa import paper, showing
from volgrid.suites.sgmri_vqa.inference_files import open_results, refuse_repeated_ids

_COMPARED_EVERY = 5  # chunks of a published run, of which a sample is graded by the corrected rules too


@dataclass(frozen=True)
class SgmriVqaOptions(BoxOptions):
    text: bool = False
    bert_model: str | None = None


class SgmriVqa(Suite):
    name = "sgmri-vqa"
    prompts = PROMPTS
    ablations = ("no-images",)
    options = SgmriVqaOptions
    takes = ("store", "judge")
    scores = {  # noqa: RUF012
        "a_score": Score("A-Score", right_or_wrong=True),
        **BOX_SCORES,
        "map": Score("Mean F1 (map)"),
        "ar_score": Score("AR-Score"),
        "ar_text": Score("AR-Score without the judge"),
        "judge_score": Score("Judge's term"),
        "bert_score": Score("BERTScore"),
        "bleu": Score("BLEU"),
        "rouge_l": Score("ROUGE-L"),
    }
    headline = ("v_score", "v_f1", "a_score", "ar_score")
    listed_by = ("v_score", "a_score", "ar_score", "ar_text")
    closed_score = "a_score"
    breakdowns = ("dataset", "level", "task", "qa_type")
    shows_scan = True

    def recognises(self, columns: frozenset[str]) -> bool:
        inference = "sample_id" in columns and not columns.isdisjoint({"gt_answer", "qa_type", "bboxes"})
        return (
            inference or {"model_key", "results"} <= columns or {"volume_id", "task", "question", "answer"} <= columns
        )

    def grade(self, request: Request, scratch: Path) -> Grading:
        from volgrid.metrics.text import BERT_MODEL, require_text
        from volgrid.suites.sgmri_vqa import free_text
        from volgrid.suites.sgmri_vqa.grading import grade_chunk

        results = open_results(request)
        protocol = request.protocol or (PUBLISHED if results.own else CORRECTED)
        text = bool(request.options.text or request.judge or request.options.bert_model)
        options = replace(request.options, text=text, bert_model=request.options.bert_model or BERT_MODEL)
        request = request.replace(protocol=protocol, options=options)
        if text:
            require_text()
        if protocol == PUBLISHED and (options.dialect or options.image_size or options.by_label):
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
        fields = field_names(request.truth or request.answers) if request.grouped_by else frozenset()
        return Grading(
            protocol,
            results.model,
            (
                partial(
                    grade_chunk, request.replace(judge=None), dialect, fields, chunk, compared=at % _COMPARED_EVERY == 0
                )
                for at, chunk in enumerate(results.chunks())
            ),
            resample_by="subject" if request.truth and "key" in field_names(request.truth) else "volume_id",
            settings={"dialect": dialect.name if protocol == CORRECTED else None}
            | {"text": text, "bert_model": options.bert_model if text else None},
            notes=notes if protocol == CORRECTED else [],
            finish=partial(free_text.finish, request),
        )

    def summarise(self, request: Request, items: pl.LazyFrame, summary: dict[str, Any]) -> None:
        refuse_repeated_ids(request, items)
        add_disagreement(summary)
        paper.add_tables(items, summary)
        if summary["counts"].get("free_text_items_not_scored") and not summary["settings"]["text"]:
            summary["notes"].append(
                "A-Score covers the closed types only. --text adds chain_of_thought items and AR-Score's text terms, "
                "and --judge completes AR-Score."
            )

    def right_answers(self, columns: Collection[str]) -> list[pl.Expr]:
        said = pl.when(pl.col("qa_type").is_in(CLOSED_TYPES)).then(pl.col("reference").str.strip_chars(" .\n"))
        marked = pl.when(pl.col("qa_type") != "closed_ended").then(said.str.extract_all(r"\([A-H]\)|^[A-H]\b"))
        letters = marked.list.eval(pl.element().str.strip_chars("()"))
        words = pl.concat_list(said.str.replace(r"^\([A-H]\) ", "").str.to_lowercase())
        return [words, pl.when(letters.list.len() > 0).then(letters).otherwise(words)]

    def view(self, item: Mapping[str, Any], key: str, scans: ScanFinder) -> View:
        view = scans.view(key, PRESET)
        is_image = item.get("level") != "volume" and item.get("slice_num") is not None
        return view.replace(slices=[item["slice_num"] - 1]) if is_image else view

    def verdict_counts(self, item: Mapping[str, Any]) -> bool:
        return any(item.get(name) is not None for name in ("a_score", "ar_text"))

    def questions(self, inquiry: Inquiry) -> Sequence[Any]:
        return showing.questions(inquiry.items)

    def show(self, item: VisibleQuestion, inquiry: Inquiry) -> Iterable[Turn]:
        return [showing.turn(item, inquiry)]
