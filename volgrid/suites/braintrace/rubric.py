"""A rubric, the judge's verdict on it, and the scores that follow."""

from typing import Any, NamedTuple

import msgspec


class Slot(msgspec.Struct):
    slot_name: str
    weight: float | None = None
    llm_judge_criterion: str | None = None
    criterion: str | None = None
    expected_keywords_regex: Any = None

    @property
    def points(self) -> float:
        return 1.0 if self.weight is None else self.weight


class Rubric(msgspec.Struct):
    reference_answer: str | None = None
    rubric_slots: list[Slot] | None = None
    critical_slots: list[str] | None = None
    total_weight: float | None = None
    pass_threshold: float | None = None
    accepted_answer_variants: list[str] | None = None
    rejection_criteria: list[str] | None = None
    step_id: str | None = None

    @property
    def slots(self) -> list[Slot]:
        return self.rubric_slots or []

    @property
    def share_to_pass(self) -> float:
        return (self.pass_threshold or 0) / self.total_weight if self.total_weight else 0.5


class Chain(msgspec.Struct):
    step_ground_truth: list[Rubric] | None = None


class FactResult(msgspec.Struct):
    fact: str = ""
    met: bool = False
    evidence: str | None = None
    issue: str | None = None


class SlotResult(msgspec.Struct):
    slot_name: str
    criterion_met: bool
    evidence: str | None = None
    issue: str | None = None


class CriticalError(msgspec.Struct):
    type: str = "other"
    description: str | None = None


class Claim(msgspec.Struct):
    claim: str = ""
    rationale: str | None = None


class Verdict(msgspec.Struct, kw_only=True):
    required_fact_results: list[FactResult] = []
    slot_results: list[SlotResult]
    critical_errors: list[CriticalError] = []
    unsupported_claims: list[Claim] = []
    reasoning: str | None = None
    clinically_acceptable: bool = False


class Audit(NamedTuple):
    judge_correct: bool
    slot_match: float
    faithfulness: float
    quality: int
    critical_errors: int
    unsupported_claims: int


def audit(rubric: Rubric, verdict: Verdict, published: bool) -> Audit:
    """An omitted slot fails, an invented one is ignored, and of two results for a slot the first counts."""
    results = {result.slot_name: result.criterion_met for result in reversed(verdict.slot_results)}
    met = [slot for slot in rubric.slots if results.get(slot.slot_name)]
    rate = len(met) / (len(rubric.slots) or 1)
    errors, claims, acceptable = (
        len(verdict.critical_errors),
        len(verdict.unsupported_claims),
        verdict.clinically_acceptable,
    )
    passed = {slot.slot_name for slot in met} >= set(rubric.critical_slots or ())
    if published:
        facts = all(result.met for result in verdict.required_fact_results if result.fact.strip())
        passed = passed and acceptable and facts and rate + 1e-9 >= rubric.share_to_pass
    else:
        total = rubric.total_weight or sum(slot.points for slot in rubric.slots)
        threshold = total / 2 if rubric.pass_threshold is None else rubric.pass_threshold
        passed = passed and (sum(slot.points for slot in met) + 1e-9 >= threshold if rubric.slots else acceptable)
    if errors:
        quality = 1
    elif acceptable and rate == 1 and not claims:
        quality = 5
    elif acceptable and (rate < 1 or not published):
        quality = 4
    else:
        quality = 2 if rate <= 0.5 else 3
    faithfulness = rate * (1 - 0.3 * min(1, claims / 3)) * (1 - min(1, errors / 3))
    return Audit(passed, rate, faithfulness, quality, errors, claims)


UNANSWERED = Audit(False, 0.0, 0.0, 2, 0, 0)
