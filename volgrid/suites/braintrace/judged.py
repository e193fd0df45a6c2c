"""Open-ended items and the steps of chains."""

from collections import Counter
from typing import Any

import msgspec
import polars as pl

from volgrid.answers import Status
from volgrid.asking.judge import JudgeCase
from volgrid.asking.protocols import PUBLISHED
from volgrid.runs.reviews import count_changes
from volgrid.scoring.marking import spread, with_judgements
from volgrid.scoring.suite import Request
from volgrid.suites.braintrace.item_table import CHAIN, CLOSED, OPEN
from volgrid.suites.braintrace.rubric import UNANSWERED, Audit, Rubric, Verdict, audit

_LONGEST = 24_000
_KINDS = (pl.Boolean, pl.Float64, pl.Float64, pl.Int64, pl.Int64, pl.Int64)


def mark(items: pl.DataFrame, request: Request, counts: Counter[str]) -> pl.DataFrame:
    published, judge = request.protocol == PUBLISHED, request.judge
    rows = (items["answer_type"] != CLOSED).arg_true()
    counts["items_that_need_a_judge"] = 0 if judge else len(rows)
    audits: dict[int, Audit] = {}
    cases: dict[int, tuple[JudgeCase, Rubric]] = {}
    for row, item in zip(rows, items[rows].iter_rows(named=True), strict=True) if judge else ():
        if published and not item["answered"] and item["answer_type"] == OPEN:
            continue
        rubric = msgspec.json.decode(item["rubric_json"], type=Rubric)
        if not (rubric.reference_answer or rubric.slots):
            counts["items_without_a_rubric"] += 1
        elif not (item["answered"] if published else item["text"]):
            audits[row] = UNANSWERED
        else:
            material = _material(item, rubric, published)
            cases[row] = JudgeCase(item["item_id"], request.wording("judge"), material, Verdict), rubric
    judgements = judge.grade([case for case, _ in cases.values()]) if judge else []
    for (row, (_, rubric)), judgement in zip(cases.items(), judgements, strict=True):
        if judgement.verdict is not None:
            audits[row] = audit(rubric, judgement.verdict, published)
    columns = {
        name: spread(len(items), list(audits), [one[at] for one in audits.values()], kind)
        for at, (name, kind) in enumerate(zip(Audit._fields, _KINDS, strict=True))
    }
    items = with_judgements(items, list(cases), judgements).with_columns(**columns)
    count_changes(items, pl.col("judge_correct"), counts, pl.col("answer_type") != CLOSED)
    passed = pl.coalesce("person_correct", "judge_correct")
    items = items.with_columns(
        item_pass=pl.when(pl.col("answer_type") == OPEN).then(passed),
        step_pass=pl.when(pl.col("answer_type") == CHAIN).then(passed),
        judge_correct=pl.when(pl.col("verdict").is_not_null()).then("judge_correct"),
    )
    return _with_cases(items, published)


def _material(item: dict[str, Any], rubric: Rubric, published: bool) -> dict[str, Any]:
    """The judge never sees which slots are critical, or the threshold. Patterns are shown to it, and never run."""
    answer = item["text"]
    if published and item["status"] != Status.OVER_LIMIT:
        answer = (item["output"] or "").split("</think>", 1)[-1].strip()
    slots = [
        {"slot_name": slot.slot_name, "weight": slot.points, "criterion": slot.llm_judge_criterion or slot.criterion}
        | (
            {"expected_keywords_regex": slot.expected_keywords_regex}
            if slot.expected_keywords_regex and not published
            else {}
        )
        for slot in rubric.slots
    ]
    return {
        "question": item["question"],
        "reference": rubric.reference_answer,
        "accepted_variants": rubric.accepted_answer_variants or [],
        "rejection_criteria": rubric.rejection_criteria or [],
        "rubric_slots": slots,
        "answer": answer if len(answer) <= _LONGEST else f"{answer[:_LONGEST]} [cut off here]",
    }


def _with_cases(items: pl.DataFrame, published: bool) -> pl.DataFrame:
    """`case_success` and where the case fails, on its last step's row. A case with an ungraded step has neither."""
    passed, last = pl.col("step_pass"), pl.int_range(pl.len()) == pl.len() - 1
    steps = items.select("case_id", "step_id", "step_pass").with_row_index().drop_nulls("case_id")
    if not published:  # the last step passes only if all before it did
        gated = pl.when(last & passed).then(passed.all(ignore_nulls=False)).otherwise(passed)
        steps = steps.with_columns(step_pass=gated.over("case_id"))
    graded = last & (passed.null_count() == 0)
    found = {
        "case_success": passed.all(),
        "steps_passed": passed.sum().cast(pl.Int64),
        "first_failed_step": pl.col("step_id").filter(~passed).first(),
        "prefix_fraction_passed": passed.cast(pl.Int64).cum_min().mean(),
    }
    steps = steps.with_columns(pl.when(graded).then(value).over("case_id").alias(name) for name, value in found.items())
    columns = (steps[name] for name in ("step_pass", *found))
    return items.with_columns(
        spread(len(items), steps["index"], one.to_list(), one.dtype).alias(one.name) for one in columns
    )
