"""The case discussion: correctness by section, and teaching value. The rubric's levels and sums are volgrid's."""

from typing import Annotated, Literal

import msgspec
import polars as pl

from volgrid.asking.judge import JudgeCase
from volgrid.scoring.marking import spread
from volgrid.scoring.suite import Request
from volgrid.suites.medthinkvqa.steps import account

_LONGEST = 24_000
Points = Annotated[int, msgspec.Meta(ge=0, le=2)]
Count = Annotated[int, msgspec.Meta(ge=0)]


class Section(msgspec.Struct):
    name: Literal[
        "Background", "Clinical Perspective", "Imaging Perspective", "Clinical Significance", "Outcome",
        "Take Home Message",
    ]  # fmt: skip
    sentences: Count
    correct_sentences: Count


class Teaching(msgspec.Struct):
    disease_definition: Points
    clinical_manifestation: Points
    imaging_findings: Points
    diagnostic_reasoning: Points
    transferable_learning: Points


class Assessment(msgspec.Struct):
    sections: list[Section]
    teaching: Teaching

    def __post_init__(self) -> None:
        if any(section.correct_sentences > section.sentences for section in self.sections):
            raise ValueError("a section has more correct sentences than sentences")

    @property
    def correctness(self) -> float:
        """The mean, over the sections that it has, of the share of correct sentences."""
        shares = [one.correct_sentences / one.sentences for one in self.sections if one.sentences]
        return sum(shares) / (len(shares) or 1)


def mark(items: pl.DataFrame, request: Request) -> pl.DataFrame:
    rows = items["prediction_discussion"].is_not_null().arg_true()
    if not request.judge or not len(rows):
        return items
    instructions = request.wording("judge_discussion")
    cases = [
        JudgeCase(
            case["item_id"],
            instructions,
            account(case) | {"model_discussion": case["prediction_discussion"][:_LONGEST]},
            Assessment,
        )
        for case in items[rows].iter_rows(named=True)
    ]
    found = [judgement.verdict for judgement in request.judge.grade(cases)]
    return items.with_columns(
        discussion_verdict=spread(
            len(items), rows, [one and msgspec.json.encode(one).decode() for one in found], pl.String
        ),
        discussion_correctness=spread(len(items), rows, [one and one.correctness for one in found], pl.Float64),
        discussion_teaching=spread(
            len(items), rows, [one and sum(msgspec.structs.astuple(one.teaching)) / 10 for one in found], pl.Float64
        ),
    )
