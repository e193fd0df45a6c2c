"""Right or wrong: by a match, then by the judge, then by a person."""

from collections import Counter
from typing import Literal, get_args

import msgspec
import polars as pl

from volgrid.asking.judge import JudgeCase
from volgrid.errors import InputError
from volgrid.runs.reviews import count_changes
from volgrid.scoring.marking import open_status, spread, with_judgements
from volgrid.scoring.suite import Request
from volgrid.suites.sparc_rad.normalising import normalised, opposed

ErrorType = Literal[
    "laterality", "wrong_structure", "wrong_region", "too_vague", "relation", "modality_misunderstood",
    "hallucinated_finding",
]  # fmt: skip
ERROR_TYPES: tuple[str, ...] = get_args(ErrorType)
_LONGEST = 8_000
_YES_OR_NO = r"(?i)^\W*(yes|no)[*_]*[,.!;:]"  # models explain, however few words they are asked for
_FOR_A_PERSON = "(?i)lateral|device|relation"


class Verdict(msgspec.Struct):
    reason: str
    correct: bool
    certainty: Literal["clear", "partial", "ambiguous"] = "clear"
    error_type: ErrorType | None = None


def is_relation() -> pl.Expr:
    """There "A is left of B" and "B is right of A" agree, so opposite words prove nothing."""
    return pl.col("reasoning_type").str.contains("(?i)relation").fill_null(False)


def mark(items: pl.DataFrame, request: Request, counts: Counter[str]) -> pl.DataFrame:
    distinct = items.select(pl.col("text").unique()).with_columns(normalised=normalised(pl.col("text")))
    items = items.join(distinct, on="text", how="left", maintain_order="left")
    said = pl.col("normalised")
    opening = pl.col("text").str.extract(_YES_OR_NO).str.to_lowercase()
    is_polar = pl.col("accepted").list.first().is_in(["yes", "no"])
    items = items.with_columns(normalised=pl.coalesce(pl.when(is_polar).then(opening), said))
    items = items.with_columns(matched=(said != "") & pl.col("accepted").list.contains(said))
    pending = (~items["matched"] & (items["text"] != "")).arg_true()
    contrast = (
        items[pending].select(pl.when(~is_relation()).then(opposed(said, pl.col("accepted").list.first()))).to_series()
    )
    rows = pending if request.judge else pending.clear()
    cases = [
        JudgeCase(
            item_id,
            request.wording("judge"),
            {"question": question, "reference": reference, "synonyms": synonyms, "answer": _ends(text)},
            Verdict,
        )
        for item_id, question, reference, synonyms, text in items[rows]
        .select("item_id", "question", "reference", "synonyms", "text")
        .rows()
    ]
    judgements = request.judge.grade(cases) if request.judge else []
    judged = {
        name: spread(len(items), rows, [getattr(one.verdict, field, None) for one in judgements], kind)
        for name, field, kind in (
            ("judge_correct", "correct", pl.Boolean),
            ("certainty", "certainty", pl.String),
            ("error_type", "error_type", pl.String),
        )
    }
    items = with_judgements(items, rows, judgements).with_columns(
        **judged, contrast=spread(len(items), pending, contrast.to_list(), pl.String)
    )
    return _decided(items, request, counts)


def _ends(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST // 2]} [middle left out] {text[-_LONGEST // 2 :]}"


def _decided(items: pl.DataFrame, request: Request, counts: Counter[str]) -> pl.DataFrame:
    """A judge cannot make the opposite side right. Only a person can."""
    person, judge, matched, contrast = map(pl.col, ("person_correct", "judge_correct", "matched", "contrast"))
    typed = pl.col("person_error_type").str.to_lowercase().str.replace_all(r"[\s-]+", "_")
    if len(odd := items.filter(~typed.is_in(ERROR_TYPES))):
        raise InputError(
            f"The verdict on {odd['item_id'][0]!r} has the error type {odd['person_error_type'][0]!r}. "
            f"Use one of: {', '.join(ERROR_TYPES)}."
        )
    by_match = matched | (pl.col("text") == "") | (request.judge is None)
    ways = {
        "person": person,
        "match": pl.when(by_match).then(matched),
        "contrast": pl.when(contrast.is_not_null()).then(False),
        "judge": judge,
    }
    count_changes(items, pl.coalesce(way for way in ways.values() if way is not person), counts)
    by_contrast = (
        pl.when(contrast == "left").then(pl.lit("laterality")).when(contrast.is_not_null()).then(pl.lit("relation"))
    )
    doubtful = (
        contrast.is_not_null()
        | (pl.col("certainty") != "clear")
        | pl.col("reasoning_type").str.contains(_FOR_A_PERSON)
        | judge.is_null()
    )
    items = items.with_columns(
        correct=pl.coalesce(ways.values()),
        decided_by=pl.coalesce(pl.when(way.is_not_null()).then(pl.lit(name)) for name, way in ways.items()),
        needs_review=(~matched & (pl.col("text") != "") & person.is_null() & doubtful).fill_null(False),
    )
    items = items.with_columns(
        error_type=pl.when(~pl.col("correct")).then(pl.coalesce(typed, by_contrast, "error_type")),
        status=open_status(~matched),
    )
    return items.drop("accepted", "contrast")
