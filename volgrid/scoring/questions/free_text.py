"""AR-Score, and the A-Score of `chain_of_thought` items."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Annotated

import msgspec
import polars as pl

from volgrid.asking.judge import Judge, JudgeCase, Judgement
from volgrid.metrics import text as metrics
from volgrid.runs.reviews import count_changes
from volgrid.scoring.marking import spread, with_judgements
from volgrid.scoring.questions.rules import QuestionRules
from volgrid.scoring.suite import Request

_JUDGE_WEIGHT = 0.4
_LONGEST = 24_000  # of an answer that the judge is shown
_NUMBER = r"\s{0,3}-?\d{1,9}(?:\.\d{1,20})?\s{0,3}"
_PLACES = re.compile(
    rf"<bb[ox]{{1,4}}>[^<>]{{0,200}}<[/\\]bb[ox]{{1,4}}>|\[{_NUMBER}(?:,{_NUMBER}){{3}}\]"
    r"|\bframes?\s{1,3}\d{1,9}(?:\s?(?:[-–]|to)\s?\d{1,9})?\s?[:,-]?",
    re.IGNORECASE,
)

Points = Annotated[float, msgspec.Meta(ge=1, le=10)]


class Rating(msgspec.Struct):
    accuracy: Points
    relevance: Points
    helpfulness: Points


def without_places(text: str) -> str:
    """Without box tags, bare lists of four numbers, and frame phrases."""
    return " ".join(_PLACES.sub(" ", text).split())


def score_free_text(request: Request, rules: QuestionRules, items: pl.DataFrame, counts: Counter[str]) -> pl.DataFrame:
    """Adds these scores, if they are asked for. A person's verdict then stands for the A-Score, or the judge's term."""
    if request.options.text:
        task = pl.col("task")
        is_reasoned = rules.is_question() & (pl.col("qa_type") == "chain_of_thought") & (task != "localization")
        is_captioned = rules.is_question() & (task == "captioning")
        is_described = rules.is_question() & task.is_in(["captioning", "localization"])
        counts["free_text_items_not_scored"] -= len(items.filter(is_reasoned | is_captioned))
        items = items.with_columns(text=rules.free_texts(items))
        items = _with_reasoned(items, _rows_where(items, is_reasoned), rules)
        items = _with_ar_score(items, _rows_where(items, is_described), request, counts)
        items = items.drop("text", "named_labels")
    has_a_score = pl.col("a_score").is_not_null()
    count_changes(items, pl.col("a_score"), counts, has_a_score)
    return items.with_columns(a_score=pl.when(has_a_score).then(_person_or(pl.col("a_score"))))


def _rows_where(items: pl.DataFrame, condition: pl.Expr) -> pl.Series:
    return items.select(condition.arg_true()).to_series()


def _person_or(score: pl.Expr) -> pl.Expr:
    return pl.coalesce(pl.col("person_correct").cast(pl.Float64), score)


def _with_reasoned(items: pl.DataFrame, rows: pl.Series, rules: QuestionRules) -> pl.DataFrame:
    chosen = items[rows].select(pl.col("reference", "text").fill_null("").str.to_lowercase(), "named_labels", "level")
    texts = chosen.select(rules.reasoned_text()).to_series().to_list()
    cosines = metrics.similarity(chosen["reference"].to_list(), texts)
    scores = list(map(_reasoned_score, cosines, texts, chosen["named_labels"].to_list()))
    return items.with_columns(a_score=pl.coalesce(spread(len(items), rows, scores, pl.Float64), "a_score"))


def _reasoned_score(cosine: float, text: str, labels: Sequence[str] | None) -> float:
    """The mean of its likeness to the reference and, if there are labels, the share of them that it names."""
    if not text:
        return 0.0
    likeness = max(0.0, float(cosine))
    if not labels:
        return likeness
    named = sum(label.lower() in text for label in labels) / len(labels)
    return (likeness + named) / 2


def _with_ar_score(items: pl.DataFrame, rows: pl.Series, request: Request, counts: Counter[str]) -> pl.DataFrame:
    described = items[rows].with_columns(pl.col("reference", "question").fill_null(""))
    references = _words(described, "reference")
    answers = _words(described, "text")
    counts["items_whose_reference_has_no_words"] += references.count("")
    terms = {
        "bert_score": metrics.bert_score(references, answers, request.options.bert_model),
        "bleu": metrics.bleu(references, answers),
        "rouge_l": metrics.rouge_l(references, answers),
    }
    for name, values in terms.items():
        items = items.with_columns(spread(len(items), rows, values.tolist(), pl.Float64).alias(name))
    items = items.with_columns(ar_text=pl.mean_horizontal(*terms))
    if request.judge is None:
        return items

    def case(at: int, text: str) -> JudgeCase:
        material = {"question": described["question"][at], "reference": references[at], "answer": text[:_LONGEST]}
        return JudgeCase(described["item_id"][at], request.wording("judge"), material, Rating)

    spoken = [at for at, answer in enumerate(answers) if answer]
    answer_cases = [case(at, answers[at]) for at in spoken]
    reference_cases = [case(at, references[at]) for at in spoken]
    judgements, spoken_shares = _judged_shares(request.judge, answer_cases, reference_cases)
    shares: list[float | None] = [0.0] * len(rows)  # an empty answer earns nothing, and costs no call
    for at, share in zip(spoken, spoken_shares, strict=True):
        shares[at] = share

    judged = pl.lit(spread(len(items), rows, shares, pl.Float64))
    is_described = pl.col("ar_text").is_not_null()
    count_changes(items, judged, counts, is_described)
    items = with_judgements(items, rows.gather(spoken), judgements)
    items = items.with_columns(judge_score=pl.when(is_described).then(_person_or(judged)))
    return items.with_columns(
        ar_score=_JUDGE_WEIGHT * pl.col("judge_score") + (1 - _JUDGE_WEIGHT) * pl.col("ar_text"),
        judge_correct=pl.when(pl.col("verdict").is_not_null()).then(judged >= 0.5),
    )


def _words(items: pl.DataFrame, column: str) -> list[str]:
    """V-Score judges where a finding is, so a localization item's places are left out here."""
    rows = items.select(column, "task").rows()
    return [without_places(text) if task == "localization" else text for text, task in rows]


def _judged_shares(
    judge: Judge, answers: Sequence[JudgeCase], references: Sequence[JudgeCase]
) -> tuple[list[Judgement], list[float | None]]:
    """Each answer's judgement, and its points as a share of those that the judge gives the reference itself."""
    judgements = judge.grade([*answers, *references])
    of_answers = judgements[: len(answers)]
    of_references = judgements[len(answers) :]
    shares: list[float | None] = []
    for given, ideal in zip(of_answers, of_references, strict=True):
        if given.verdict and ideal.verdict:
            shares.append(min(1.0, _points(given.verdict) / _points(ideal.verdict)))
        else:
            shares.append(None)
        if given.verdict is None and ideal.verdict is None:
            judge.counts["ungraded"] -= 1  # two calls failed, for one item
    return of_answers, shares


def _points(rating: Rating) -> float:
    return rating.accuracy + rating.relevance + rating.helpfulness
