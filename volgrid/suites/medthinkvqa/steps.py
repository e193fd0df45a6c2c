"""Step 3: the reasoning, split into steps that the judge checks one by one."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, get_args

import msgspec
import polars as pl

from volgrid.chat.judge import Case, Ruling
from volgrid.errors import InputError
from volgrid.formats import records
from volgrid.suites.marking import spread, with_rulings
from volgrid.suites.suite import Request

ErrorType = Literal["Image Understanding Err", "Reasoning Err", "Medical Knowledge Err", "Clinical Scenario Err"]
ERROR_TYPES: tuple[str, ...] = get_args(ErrorType)
_MOST_STEPS, _LONGEST = 15, 24_000


class Steps(msgspec.Struct):
    steps: Annotated[list[str], msgspec.Meta(min_length=1)]


class Check(msgspec.Struct):
    is_factual: bool
    is_critical: bool
    explanation: str = ""
    error_types: list[ErrorType] | None = None


class Checks(msgspec.Struct):
    verdicts: list[Check]


def split_plainly(text: str) -> list[str]:
    """The benchmark's rule for when the splitter's reply is bad."""
    pieces = (piece.strip(" \t-•") for piece in re.split(r"(?<=[.!?])\s+|;\s+|\n", text))
    return [" ".join(piece.split()) for piece in pieces if piece.strip()][:_MOST_STEPS]


def account(case: dict[str, Any]) -> dict[str, Any]:
    """What the experts say of a case."""
    names = {"title": "item_id", "history": "question", "expert_findings": "imaging_findings"}
    names |= {"expert_discussion": "discussion", "final_diagnosis": "reference", "image_captions": "captions"}
    return {name: case[column] for name, column in names.items()}


def mark(items: pl.DataFrame, request: Request) -> pl.DataFrame:
    """Steps and checks that the file already holds are used as they are."""
    rows = items.select(
        pl.any_horizontal(pl.col("rationale", "explanation_steps").is_not_null()).arg_true()
    ).to_series()
    if not request.judge:
        rows = items["explanation_steps"].is_not_null().arg_true()
    cases = dict(zip(rows, items[rows].iter_rows(named=True), strict=True))
    steps = {row: _stored(case, "explanation_steps", list[str], request) for row, case in cases.items()}
    checks = {row: _stored(case, "explanation_steps_checks", list[Check], request) for row, case in cases.items()}
    rulings: dict[int, Ruling] = {}
    if judge := request.judge:
        texts = {
            row: text[:_LONGEST]
            for row, case in cases.items()
            if steps[row] is None and (text := (case["rationale"] or "").strip())
        }
        context = {row: dict(list(account(cases[row]).items())[:3]) for row in texts}
        splits = judge.rule(
            [
                Case(cases[row]["item_id"], request.wording("split"), context[row] | {"explanation": text}, Steps)
                for row, text in texts.items()
            ]
        )
        for (row, text), split in zip(texts.items(), splits, strict=True):
            if split.verdict:
                steps[row] = [" ".join(step.split()) for step in split.verdict.steps if step.strip()][:_MOST_STEPS]
            elif split.replied:
                steps[row], judge.counts["ungraded"] = split_plainly(text), judge.counts["ungraded"] - 1
            else:
                rulings[row] = split
        asked = [row for row in cases if steps[row] and checks[row] is None]
        material = {row: account(cases[row]) | {"steps": dict(enumerate(steps[row], start=1))} for row in asked}
        found = judge.rule(
            [
                Case(cases[row]["item_id"], request.wording("judge"), material[row], Checks, _covers(len(steps[row])))
                for row in asked
            ]
        )
        rulings |= dict(zip(asked, found, strict=True))
        checks |= {row: ruling.verdict.verdicts for row, ruling in rulings.items() if ruling.verdict}
    kept = {
        row: [_tidied(one) for one in checks[row][: len(steps[row])]] for row in cases if steps[row] and checks[row]
    }
    return with_rulings(items, list(rulings), list(rulings.values())).with_columns(
        explanation_steps=spread(len(items), list(steps), list(steps.values()), pl.List(pl.String)),
        explanation_steps_checks=spread(
            len(items), list(kept), [msgspec.json.encode(one).decode() for one in kept.values()], pl.String
        ),
        step_accuracy=spread(
            len(items),
            list(kept),
            [sum(check.is_factual for check in one) / len(one) for one in kept.values()],
            pl.Float64,
        ),
    )


def _covers(count: int) -> Callable[[Checks], None]:
    def check(reply: Checks) -> None:
        if len(reply.verdicts) < count:
            raise ValueError(f"it has {len(reply.verdicts)} verdicts for {count} steps")

    return check


def _tidied(check: Check) -> Check:
    return Check(
        check.is_factual, check.is_critical, check.explanation[:300], None if check.is_factual else check.error_types
    )


def _stored(case: dict[str, Any], column: str, kind: Any, request: Request) -> Any:
    try:
        return records.loads(case[column].encode(), kind) if case[column] else None
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{request.answers}, {case['item_id']!r}: {column} cannot be used ({error}). Correct it."
        ) from error
