"""The suite of volgrid's own questions. SGMRI-VQA, whose file format they share, builds on it."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from volgrid.answers import Dialect
from volgrid.asking.item_subset import chosen_names, is_chosen, require_some
from volgrid.asking.protocols import CORRECTED, PUBLISHED
from volgrid.asking.questions.evidence import question_evidence
from volgrid.asking.questions.prompting import PROMPTS, VisibleQuestion, question_turn
from volgrid.asking.questions.question_files import give_ids, read_questions, read_whole
from volgrid.asking.questions.records import CLOSED_TYPES, PRESET, Question
from volgrid.asking.scan_finder import ScanFinder
from volgrid.asking.turns import Inquiry, Turn
from volgrid.errors import InputError
from volgrid.formats.heads import field_names
from volgrid.geometry import View
from volgrid.metrics.scores import BOX_SCORES, Score
from volgrid.metrics.text import BERT_MODEL, require_text
from volgrid.scoring.answer_tables import refuse_repeated_items
from volgrid.scoring.box_options import BoxOptions, choose_dialect
from volgrid.scoring.options import flag
from volgrid.scoring.questions.answers import box_answers, refuse_swapped_files, with_answers
from volgrid.scoring.questions.free_text import score_free_text
from volgrid.scoring.questions.grading import grade_questions
from volgrid.scoring.questions.rows import QuestionRows, question_rows
from volgrid.scoring.questions.rules import QuestionRules
from volgrid.scoring.suite import Batch, Grading, Request, Suite

QUESTION_FIELDS = frozenset({"volume_id", "task", "question", "answer"})
CHUNK_ROWS = 8_000


@dataclass(frozen=True)
class QuestionOptions(BoxOptions):
    text: bool = flag(False, "Score free text too. Downloads two models.")
    bert_model: str | None = flag(None, f"For BERTScore. By default {BERT_MODEL}.", "NAME")


class QuestionSuite(Suite):
    name = "questions"
    prompts = PROMPTS
    ablations = ("no-images",)
    options = QuestionOptions
    takes = ("store", "subset", "judge")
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
    breakdowns = ("dataset", "level", "task", "qa_type", "change")
    shows_scan = True

    def recognises(self, columns: frozenset[str]) -> bool:
        return columns >= QUESTION_FIELDS and "key" in columns

    def read_questions(self, path: Path) -> list[Question]:
        """Each with its `sample_id`."""
        questions = [question for question, _ in read_questions(path)]
        give_ids(questions)
        return questions

    # Asking

    def questions(self, inquiry: Inquiry) -> Sequence[VisibleQuestion]:
        items = self.visible_questions(inquiry.items)
        seen = set()
        for item in items:
            if not item.question or item.item_id in seen:
                raise InputError(
                    f"{inquiry.items}: the item {item.item_id!r} has no question, or its id repeats. Correct it."
                )
            seen.add(item.item_id)
        if inquiry.subset:
            names = chosen_names((item.key or item.volume_id for item in items), inquiry.subset, inquiry.store)
            items = [item for item in items if (item.key or item.volume_id) in names]
            require_some(len(items))
        return items

    def visible_questions(self, path: Path) -> list[VisibleQuestion]:
        return [VisibleQuestion.of(question) for question in self.read_questions(path)]

    def show(self, item: VisibleQuestion, inquiry: Inquiry) -> Iterable[Turn]:
        evidence = [] if "no-images" in inquiry.ablations else question_evidence(item, inquiry)
        return [question_turn(item, evidence, inquiry)]

    # Scoring

    def grade(self, request: Request, scratch: Path) -> Grading:
        if request.protocol == PUBLISHED:
            raise InputError("The published protocol is SGMRI-VQA's. Leave --protocol out, or add --suite sgmri-vqa.")
        request = settled(request, CORRECTED)
        rows, model = self.answered_rows(request)
        dialect, notes = choose_dialect(request, model, box_answers(rows, CHUNK_ROWS))
        rules = QuestionRules()
        for_jobs = request.replace(judge=None)  # a job may be sent to a cluster
        jobs = [partial(grade_questions, chunk, for_jobs, dialect, rules) for chunk in rows.split(CHUNK_ROWS)]
        return question_grading(request, model, jobs, rules, dialect, notes)

    def answered_rows(self, request: Request) -> tuple[QuestionRows, str]:
        """The chosen questions of `request.truth` with their answers, and the name of the model."""
        if request.truth is None:
            raise InputError(f"{request.answers} holds no references. Give the answers, and the questions as --truth.")
        refuse_swapped_files(request, request.truth)
        rows = self.unanswered_rows(request.truth, request)
        rows, model = with_answers(rows, request)
        if request.subset:
            rows = rows.filter(is_chosen(rows.items, request.subset, request.store))
            require_some(len(rows))
        return rows, model

    def unanswered_rows(self, path: Path, request: Request) -> QuestionRows:
        rows = question_rows(self.read_questions(path), path)
        if names := fields_to_group_by(rows, request):
            rows = rows.with_fields(names, list(read_whole(path)))
        return rows

    def summarise(self, request: Request, items: pl.LazyFrame, summary: dict[str, Any]) -> None:
        refuse_repeated_items(items, request.truth or request.answers, self.place_unit(request))
        if summary["counts"].get("free_text_items_not_scored") and not summary["settings"]["text"]:
            summary["notes"].append(
                "A-Score covers the closed types only. --text adds chain_of_thought items and AR-Score's text terms, "
                "and --judge completes AR-Score."
            )

    def place_unit(self, request: Request) -> str:
        """What an item's `line` counts."""
        return "record"

    # For controls and reports

    def right_answers(self, columns: Collection[str]) -> list[pl.Expr]:
        reference = pl.when(pl.col("qa_type").is_in(CLOSED_TYPES)).then(pl.col("reference").str.strip_chars(" .\n"))
        as_words = pl.concat_list(reference.str.replace(r"^\([A-H]\) ", "").str.to_lowercase())
        marks = pl.when(pl.col("qa_type") != "closed_ended").then(reference.str.extract_all(r"\([A-H]\)|^[A-H]\b"))
        letters = marks.list.eval(pl.element().str.strip_chars("()"))
        as_letters = pl.when(letters.list.len() > 0).then(letters).otherwise(as_words)
        return [as_words, as_letters]

    def view(self, item: Mapping[str, Any], key: str, scans: ScanFinder) -> View:
        view = scans.view(key, PRESET)
        is_image = item.get("level") != "volume" and item.get("slice_num") is not None
        return view.replace(slices=[item["slice_num"] - 1]) if is_image else view

    def verdict_counts(self, item: Mapping[str, Any]) -> bool:
        return any(item.get(name) is not None for name in ("a_score", "ar_text"))


def settled(request: Request, protocol: str) -> Request:
    """With its protocol, and with `text` set wherever another option implies it."""
    options = request.options
    text = bool(options.text or request.judge or options.bert_model)
    if text:
        require_text()
    options = replace(options, text=text, bert_model=options.bert_model or BERT_MODEL)
    return request.replace(protocol=protocol, options=options)


def fields_to_group_by(rows: QuestionRows, request: Request) -> list[str]:
    """Those that the questions' file has, and that are not columns of the rows yet."""
    wanted = [name for name in request.grouped_by if name not in rows.items and name != "subject"]
    if not wanted:
        return []
    fields = field_names(rows.path)
    return [name for name in dict.fromkeys(wanted) if name in fields]


def question_grading(
    request: Request,
    model: str,
    jobs: Iterable[Callable[[], Batch]],
    rules: QuestionRules,
    dialect: Dialect | None,
    notes: list[str],
) -> Grading:
    """For a `settled` request. `dialect` is None where the rules have their own way to read boxes."""
    options = request.options
    has_keys = request.truth is not None and "key" in field_names(request.truth)
    return Grading(
        request.protocol or CORRECTED,
        model,
        jobs,
        resample_by="subject" if has_keys else "volume_id",
        settings={
            "dialect": dialect.name if dialect else None,
            "text": options.text,
            "bert_model": options.bert_model if options.text else None,
        },
        notes=notes,
        finish=partial(score_free_text, request, rules),
    )
