"""The steps of grading questions at which a benchmark's own scorer may differ from volgrid."""

from collections import Counter

import polars as pl

from volgrid.scoring.marking import with_visible_text
from volgrid.scoring.questions.closed import closed_marks
from volgrid.scoring.questions.localization import BoxQuestions, grade_boxes
from volgrid.scoring.suite import Batch, Request


class QuestionRules:
    """volgrid's own rules, which are the corrected protocol. A published protocol overrides them."""

    def is_question(self) -> pl.Expr:
        """Which items get a score for their words."""
        return pl.lit(True)

    def closed_marks(self, items: pl.DataFrame, counts: Counter[str]) -> pl.DataFrame:
        """The `score` of each closed question, and whether its answer is `readable`."""
        return closed_marks(items)

    def grade_boxes(self, questions: BoxQuestions, request: Request) -> Batch:
        return grade_boxes(questions, request)

    def free_texts(self, items: pl.DataFrame) -> pl.Series:
        """Each item's answer, without the model's thinking."""
        outputs = items.select("output", reported=pl.lit(None, pl.String))
        return with_visible_text(outputs)["text"]

    def reasoned_text(self) -> pl.Expr:
        """The part of a `chain_of_thought` item's `text` that is compared with its reference."""
        return pl.col("text")
