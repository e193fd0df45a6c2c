"""SGMRI-VQA (Moukheiber et al., 2026): questions about brain and knee MRI, at image and volume level.

`scoring.questions` grades them. This package has what is the benchmark's alone: its inference files, its ids, its
published scorer and its paper's tables.

A question without a `sample_id` is named `<dataset>_<image or video>_qa_<volume_id>_<n>`. A localization question that
begins "Locate the bounding box" is dropped as a repeat. An item with more frames than `--max-images` fails, because
volgrid never drops a frame. The judge's term is its rating of the answer over its rating of the reference, at most 1.

A person's verdict replaces the A-Score, or the judge's term, with 0 or 1. For agreement, the judge says "right" at a
term of 0.5 or more. Both rules are volgrid's, as is the pattern that takes boxes and frame phrases out of localization
text.

Prompts: `system` (`$modality`, which is MRI unless the question's is another), `frame` (`$number`), `question`
(`$question`, `$options`, `$form`); the forms `closed_ended`, `single_choice`, `multiple_choice` and `localization`
(`$width`, `$height`, `$example`, `$rule`), with `localization_3d` (also `$depth`); and `judge`. Ablation: `no-images`.
`$rule` says the order and scale of a box's numbers, and is empty under `--protocol published`. A small model may give
the example box back: `score` grades it as any other, and counts those answers.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from volgrid.answers import Dialect
from volgrid.answers.inference import AmbiguousDialectError
from volgrid.asking.item_subset import is_chosen, require_store
from volgrid.asking.protocols import CORRECTED, PUBLISHED
from volgrid.asking.questions.prompting import VisibleQuestion
from volgrid.asking.questions.question_files import give_ids, question_files, read_questions
from volgrid.asking.questions.records import Question
from volgrid.errors import InputError
from volgrid.formats import records
from volgrid.formats.heads import field_names
from volgrid.scoring.box_options import choose_dialect
from volgrid.scoring.questions.answers import box_answers
from volgrid.scoring.questions.grading import grade_questions
from volgrid.scoring.questions.rows import QuestionRows
from volgrid.scoring.questions.rules import QuestionRules
from volgrid.scoring.questions.suite import (
    CHUNK_ROWS,
    QUESTION_FIELDS,
    QuestionSuite,
    fields_to_group_by,
    question_grading,
    settled,
)
from volgrid.scoring.suite import Batch, Grading, Request
from volgrid.scoring.summary import add_disagreement
from volgrid.suites.sgmri_vqa import paper
from volgrid.suites.sgmri_vqa.inference_files import (
    InferenceResult,
    ResultChunk,
    UnansweredResult,
    is_inference_file,
    open_inference_file,
    result_rows,
)
from volgrid.suites.sgmri_vqa.item_ids import are_repeats, is_repeat, with_id_columns
from volgrid.suites.sgmri_vqa.published_rules import PublishedRules

_DATASETS = ("brain", "knee")
_COMPARED_EVERY = 5  # chunks of a published run, of which a sample is graded by the corrected rules too


class SgmriVqa(QuestionSuite):
    name = "sgmri-vqa"

    def recognises(self, columns: frozenset[str]) -> bool:
        has_results = "sample_id" in columns and not columns.isdisjoint({"gt_answer", "qa_type", "bboxes"})
        return has_results or columns >= {"model_key", "results"} or columns >= QUESTION_FIELDS

    def read_questions(self, path: Path) -> list[Question]:
        questions = []
        for file in question_files(path):
            for question, _ in read_questions(file):
                question.domain = _dataset(question, file)
                questions.append(question)
        give_ids(questions)
        return questions

    def visible_questions(self, path: Path) -> list[VisibleQuestion]:
        if is_inference_file(path):
            items = [result.visible() for result in open_inference_file(path).decoded(UnansweredResult)]
        else:
            items = super().visible_questions(path)
        return [item for item in items if not is_repeat(item)]

    def unanswered_rows(self, path: Path, request: Request) -> QuestionRows:
        if not is_inference_file(path):
            rows = super().unanswered_rows(path, request)
        else:
            file = open_inference_file(path)
            results = file.decoded(UnansweredResult)
            rows = result_rows(results, range(1, len(results) + 1), path, "record", labels=True)
            if names := fields_to_group_by(rows, request):
                rows = rows.with_fields(names, file.decoded(dict[str, Any]))
        return rows.with_items(with_id_columns(rows.items))

    def grade(self, request: Request, scratch: Path) -> Grading:
        chunks: Iterable[QuestionRows | ResultChunk]
        if request.truth is None:
            _check_inference_file(request)
            file = open_inference_file(request.answers, request.file_model)
            request = settled(request, request.protocol or PUBLISHED)
            model, chunks = file.model, file.chunks()
            dialect, notes = _dialect(request, file.names, file.box_answers())
        else:
            request = settled(request, request.protocol or CORRECTED)
            rows, model = self.answered_rows(request)
            chunks = rows.split(CHUNK_ROWS)
            dialect, notes = _dialect(request, model, box_answers(rows, CHUNK_ROWS))
        jobs = _jobs(chunks, request.replace(judge=None), dialect)
        if request.protocol == PUBLISHED:
            return question_grading(request, model, jobs, PublishedRules(), None, [])
        return question_grading(request, model, jobs, QuestionRules(), dialect, notes)

    def summarise(self, request: Request, items: pl.LazyFrame, summary: dict[str, Any]) -> None:
        add_disagreement(summary)
        super().summarise(request, items, summary)
        paper.add_tables(items, summary)

    def place_unit(self, request: Request) -> str:
        is_line_by_line = request.truth is None and records.suffix(request.answers) != ".json"
        return "line" if is_line_by_line else "record"


def _dataset(question: Question, file: Path) -> str | None:
    """The benchmark's name for it, from the question's domain or else from the folders of its file."""
    domain = (question.domain or "").casefold()
    in_domain = [name for name in _DATASETS if name in domain]
    in_folders = [part for part in file.parts[-4:] if part in _DATASETS]
    names = [*in_domain, *in_folders]
    return names[0] if names else question.domain


def _check_inference_file(request: Request) -> None:
    if field_names(request.answers).isdisjoint({"sample_id", "results"}):
        raise InputError(
            f"{request.answers} holds no inference results. Give the answers, and the questions as --truth."
        )
    require_store(request.subset, request.store)


def _dialect(request: Request, model: str, answers: Iterable[list[str | None]]) -> tuple[Dialect, list[str]]:
    """Under the published protocol it only serves to see whether the two protocols disagree."""
    options = request.options
    if request.protocol == PUBLISHED and (options.dialect or options.image_size or options.by_label):
        raise InputError(
            "The published protocol guesses each box's scale and ignores labels, so it takes no --dialect, "
            f"--image-size or --by-label. Add --protocol {CORRECTED}."
        )
    try:
        return choose_dialect(request, model, answers)
    except AmbiguousDialectError as error:
        if request.protocol == CORRECTED:
            raise
        return error.likeliest, []


def _jobs(
    chunks: Iterable[QuestionRows | ResultChunk], request: Request, dialect: Dialect
) -> Iterator[Callable[[], Batch]]:
    for number, chunk in enumerate(chunks):
        rules = QuestionRules()
        if request.protocol == PUBLISHED:
            rules = PublishedRules(compared=number % _COMPARED_EVERY == 0)
        yield partial(_grade_chunk, chunk, request, dialect, rules)


def _grade_chunk(chunk: QuestionRows | ResultChunk, request: Request, dialect: Dialect, rules: QuestionRules) -> Batch:
    if isinstance(chunk, QuestionRows):
        return _grade_rows(chunk, request, dialect, rules)
    # The results are held until the chunk is graded. Freed sooner, they leave gaps among their boxes that scatter
    # the next chunk's objects, which makes a large file a tenth slower.
    results, lines = chunk.decode(InferenceResult)
    return _grade_rows(_chunk_rows(chunk, results, lines, request), request, dialect, rules)


def _grade_rows(rows: QuestionRows, request: Request, dialect: Dialect, rules: QuestionRules) -> Batch:
    repeats = are_repeats(rows.items)
    rows = rows.filter(~repeats).with_counts(repeated_questions_dropped=int(repeats.sum()))
    return grade_questions(rows, request, dialect, rules)


def _chunk_rows(
    chunk: ResultChunk, results: list[InferenceResult], lines: Sequence[int], request: Request
) -> QuestionRows:
    rows = result_rows(results, lines, chunk.path, chunk.unit, labels=request.options.text)
    rows = rows.with_items(with_id_columns(rows.items))
    if names := fields_to_group_by(rows, request):
        whole_records, _ = chunk.decode(dict[str, Any])
        rows = rows.with_fields(names, whole_records)
    if request.subset:
        rows = rows.filter(is_chosen(rows.items, request.subset, request.store))
    return rows
