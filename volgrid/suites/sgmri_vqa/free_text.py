"""AR-Score, and the A-Score of `chain_of_thought` items."""

import re
from collections import Counter
from typing import Annotated

import msgspec
import polars as pl

from volgrid.answers import Status
from volgrid.asking.judge import JudgeCase
from volgrid.asking.protocols import PUBLISHED
from volgrid.metrics import text as metrics
from volgrid.runs.reviews import count_changes
from volgrid.scoring.marking import spread, with_judgements, with_visible_text
from volgrid.scoring.suite import Request
from volgrid.suites.sgmri_vqa.closed import conclusion
from volgrid.suites.sgmri_vqa.published_boxes import without_thinking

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


def finish(request: Request, items: pl.DataFrame, counts: Counter[str]) -> pl.DataFrame:
    """Then a person's verdict stands for the A-Score, or for the judge's term."""
    if request.options.text:
        captioned = _is_described(request) & (pl.col("task") == "captioning")
        counts["free_text_items_not_scored"] -= len(items.filter(_is_reasoned(request) | captioned))
        items = _with_reasoned(items.with_columns(_texts(request, items)), request)
        items = _with_ar_score(items, request, counts).drop("text", "labels")
    count_changes(items, pl.col("a_score"), counts, pl.col("a_score").is_not_null())
    settled = pl.coalesce(pl.col("person_correct").cast(pl.Float64), "a_score")
    return items.with_columns(a_score=pl.when(pl.col("a_score").is_not_null()).then(settled))


def _texts(request: Request, items: pl.DataFrame) -> pl.Series:
    if request.protocol == PUBLISHED:
        return without_thinking(items["output"].set(items["status"] == str(Status.OVER_LIMIT), "")).alias("text")
    return with_visible_text(items.select("output", reported=pl.lit(None, pl.String)))["text"]


def _is_question(request: Request) -> pl.Expr:
    return pl.col("item_id").str.contains("_qa_", literal=True) | (request.protocol != PUBLISHED)


def _is_reasoned(request: Request) -> pl.Expr:
    return _is_question(request) & (pl.col("qa_type") == "chain_of_thought") & (pl.col("task") != "localization")


def _is_described(request: Request) -> pl.Expr:
    return _is_question(request) & pl.col("task").is_in(["captioning", "localization"])


def _with_reasoned(items: pl.DataFrame, request: Request) -> pl.DataFrame:
    rows = items.select(_is_reasoned(request).arg_true()).to_series()
    chosen = items[rows].select(pl.col("reference", "text").fill_null("").str.to_lowercase(), "labels", "level")
    if request.protocol == PUBLISHED:
        stated = conclusion(pl.when(pl.col("level") == "volume").then("text"))
        chosen = chosen.with_columns(text=pl.coalesce(stated, "text"))
    texts = chosen["text"].to_list()
    scores = []
    for cosine, text, labels in zip(
        metrics.similarity(chosen["reference"].to_list(), texts), texts, chosen["labels"].to_list(), strict=True
    ):
        terms = [max(0.0, cosine), *([sum(label.lower() in text for label in labels) / len(labels)] if labels else [])]
        scores.append(float(sum(terms) / len(terms)) if text else 0.0)
    return items.with_columns(a_score=pl.coalesce(spread(len(items), rows, scores, pl.Float64), "a_score"))


def _with_ar_score(items: pl.DataFrame, request: Request, counts: Counter[str]) -> pl.DataFrame:
    rows = items.select(_is_described(request).arg_true()).to_series()
    chosen = items[rows].with_columns(pl.col("reference", "question").fill_null(""))
    references, answers = (
        [without_places(text) if task == "localization" else text for text, task in chosen.select(name, "task").rows()]
        for name in ("reference", "text")
    )
    counts["items_whose_reference_has_no_words"] += references.count("")
    terms = {
        "bert_score": metrics.bert_score(references, answers, request.options.bert_model),
        "bleu": metrics.bleu(references, answers),
        "rouge_l": metrics.rouge_l(references, answers),
    }
    items = items.with_columns(
        **{name: spread(len(items), rows, one.tolist(), pl.Float64) for name, one in terms.items()}
    )
    items = items.with_columns(ar_text=pl.mean_horizontal(*terms))
    if not (judge := request.judge):
        return items
    spoken = [at for at, answer in enumerate(answers) if answer]
    cases = [
        JudgeCase(
            chosen["item_id"][at],
            request.wording("judge"),
            {"question": chosen["question"][at], "reference": references[at], "answer": texts[at][:_LONGEST]},
            Rating,
        )
        for texts in (answers, references)
        for at in spoken
    ]
    judgements = judge.grade(cases)
    shares: list[float | None] = [0.0] * len(rows)
    for at, given, ideal in zip(spoken, judgements, judgements[len(spoken) :], strict=False):
        both = given.verdict and ideal.verdict
        shares[at] = (
            min(1.0, sum(msgspec.structs.astuple(given.verdict)) / sum(msgspec.structs.astuple(ideal.verdict)))
            if both
            else None
        )
        judge.counts["ungraded"] -= given.verdict is None and ideal.verdict is None
    judged = spread(len(items), rows, shares, pl.Float64)
    count_changes(items, pl.lit(judged), counts, pl.col("ar_text").is_not_null())
    items = with_judgements(items, rows.gather(spoken), judgements[: len(spoken)]).with_columns(
        judge_score=pl.when(pl.col("ar_text").is_not_null()).then(
            pl.coalesce(pl.col("person_correct").cast(pl.Float64), judged)
        )
    )
    return items.with_columns(
        ar_score=_JUDGE_WEIGHT * pl.col("judge_score") + (1 - _JUDGE_WEIGHT) * pl.col("ar_text"),
        judge_correct=pl.when(pl.col("verdict").is_not_null()).then(judged >= 0.5),
    )
