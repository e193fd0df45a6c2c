"""Step 3: the reasoning, split into steps that the judge checks one by one.

The judge splits the rationale into at most 15 steps, and if its reply is invalid, each sentence is a step. It then
marks each step as factual and as critical, and gives a wrong one any of four error types, whose definitions are ours.
Too few verdicts leave the case ungraded. `explanation_steps` and `explanation_steps_checks` in the file are used as
they are.
"""

import re
from typing import Annotated, Any, Literal, get_args

import msgspec
import polars as pl

from volgrid.asking.judge import Judge, JudgeCase, Judgement
from volgrid.errors import InputError
from volgrid.formats import records
from volgrid.scoring.marking import spread, with_judgements
from volgrid.scoring.suite import Request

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
    wanted = items["explanation_steps"].is_not_null() | (items["rationale"].is_not_null() & bool(request.judge))
    cases = dict(zip(wanted.arg_true(), items.filter(wanted).iter_rows(named=True), strict=True))
    steps = {row: _stored(case, "explanation_steps", list[str], request) for row, case in cases.items()}
    checks = {row: _stored(case, "explanation_steps_checks", list[Check], request) for row, case in cases.items()}
    judgements: dict[int, Judgement] = {}
    if judge := request.judge:
        judgements = _split(judge, request.wording("split"), cases, steps)
        asked = {row: case for row, case in cases.items() if steps[row] and checks[row] is None}
        found = judge.grade([_to_check(case, steps[row], request.wording("judge")) for row, case in asked.items()])
        judgements |= dict(zip(asked, found, strict=True))
        checks |= {row: judgement.verdict.verdicts for row, judgement in judgements.items() if judgement.verdict}
    rows = [row for row in cases if steps[row] and checks[row]]
    kept = [list(map(_tidied, checks[row][: len(steps[row])])) for row in rows]
    texts = [msgspec.json.encode(one).decode() for one in kept]
    shares = [sum(check.is_factual for check in one) / len(one) for one in kept]
    return with_judgements(items, list(judgements), list(judgements.values())).with_columns(
        explanation_steps=spread(len(items), list(steps), list(steps.values()), pl.List(pl.String)),
        explanation_steps_checks=spread(len(items), rows, texts, pl.String),
        step_accuracy=spread(len(items), rows, shares, pl.Float64),
    )


def _split(judge: Judge, instructions: str, cases: dict[int, Any], steps: dict[int, Any]) -> dict[int, Judgement]:
    """Fills in the `steps` that are None, and gives the judgements of the cases that an outage left without any."""
    asked, failed = {}, {}
    for row, case in cases.items():
        if steps[row] is None and (text := (case["rationale"] or "").strip()[:_LONGEST]):
            context = {name: account(case)[name] for name in ("title", "history", "expert_findings")}
            asked[row] = JudgeCase(case["item_id"], instructions, context | {"explanation": text}, Steps)
    for (row, case), judgement in zip(asked.items(), judge.grade(list(asked.values())), strict=True):
        if judgement.verdict:
            steps[row] = [" ".join(step.split()) for step in judgement.verdict.steps if step.strip()][:_MOST_STEPS]
        elif judgement.replied:
            steps[row] = split_plainly(case.material["explanation"])
            judge.counts["ungraded"] -= 1
        else:
            failed[row] = judgement
    return failed


def _to_check(case: dict[str, Any], steps: list[str], instructions: str) -> JudgeCase:
    def covers_all(reply: Checks) -> None:
        if len(reply.verdicts) < len(steps):
            raise ValueError(f"it has {len(reply.verdicts)} verdicts for {len(steps)} steps")

    material = account(case) | {"steps": dict(enumerate(steps, start=1))}
    return JudgeCase(case["item_id"], instructions, material, Checks, covers_all)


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
