"""BrainTRACE (arXiv 2610.06571): closed, open and chained questions about longitudinal brain MRI.

Under both protocols, an item that the judge could not grade is left out of the score, whereas the benchmark counts it
as wrong. The string `"false"` in a verdict is false. An item's `verdict` is the audit of its rubric: every slot,
required fact, critical error and unsupported claim. The benchmark's own interval resamples items, and the one in
`scores` resamples patients.

`published` divides the chains' figures by 420 steps and 70 cases, and `corrected` by the item table's. `corrected` adds
`above_chance`: the interval's low end is above chance.

Of repeated ids the last counts. Each step of a chain is a row, named `case#step`. `score` uses the protocol that `ask`
used. Otherwise it is `published` for the benchmark's own predictions, and `corrected` for any other table.

Prompts: `system`, `closed` (`$details`, `$question`, `$options`), `open` (`$details`, `$question`), `visit` (`$visit`)
and `judge`. Ablations: `latest-visit`, `t2-only`, `no-images`.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from volgrid.asking.item_subset import chosen_items
from volgrid.asking.protocols import CORRECTED, PUBLISHED
from volgrid.asking.turns import Inquiry, Turn
from volgrid.errors import InputError
from volgrid.formats.heads import field_names
from volgrid.metrics.scores import Score
from volgrid.scoring.item_suite import ItemSuite
from volgrid.scoring.marking import LETTERS
from volgrid.scoring.suite import Request
from volgrid.suites.braintrace import aggregates, closed, item_table, judged, predictions, showing
from volgrid.suites.braintrace.prompts import PROMPTS
from volgrid.suites.braintrace.visible import BrainTraceItem


class BrainTrace(ItemSuite):
    name = "braintrace"
    shown = BrainTraceItem
    prompts = PROMPTS
    ablations = ("latest-visit", "t2-only", "no-images")
    headline = ("correct", "item_pass", "step_pass", "case_success")
    scores = {  # noqa: RUF012
        "correct": Score("Accuracy"),
        "item_pass": Score("Open-ended pass"),
        "step_pass": Score("Step Pass"),
        "case_success": Score("Case Success"),
        "slot_match": Score("Slot match"),
        "faithfulness": Score("Faithfulness"),
    }
    breakdowns = ("track", "level", "sub_category")
    resample_by = "patient_id_anon"
    takes = ("judge", "store", "subset", "volumes")

    def recognises(self, columns: frozenset[str]) -> bool:
        return "item_id" in columns and (columns >= {"track", "answer_type"} or columns >= {"raw_output", "template"})

    def read_items(self, path: Path, extra: Sequence[str] = ()) -> pl.DataFrame:
        return item_table.read_items(path, extra)

    def load(self, request: Request, counts: Counter[str]) -> tuple[pl.DataFrame, pl.DataFrame]:
        if request.truth is None:
            raise InputError(f"{request.answers} holds no references. Give BrainTRACE's item table with --truth FILE.")
        items = item_table.scored_rows(item_table.read_items(request.truth, request.grouped_by), request.truth)
        return items, predictions.read_predictions(request.answers, items, _protocol(request) == PUBLISHED, counts)

    def choose_protocol(self, request: Request, answers: pl.DataFrame) -> str:
        return _protocol(request)

    def mark(self, items: pl.DataFrame, request: Request, counts: Counter[str]) -> pl.DataFrame:
        items = closed.mark(items, request.protocol == PUBLISHED, counts)
        return judged.mark(items, request, counts).drop("rubric_json")

    def right_answers(self, columns: Collection[str]) -> list[pl.Expr]:
        is_right = (
            pl.col("options").list.get(at, null_on_oob=True) == pl.col("reference") for at in range(len(LETTERS))
        )
        letter = pl.coalesce(pl.when(right).then(pl.lit(name)) for name, right in zip(LETTERS, is_right, strict=True))
        return [*super().right_answers(columns), pl.concat_list(letter.fill_null(pl.col("item_id")))]

    def summarise(self, request: Request, items: pl.LazyFrame, summary: dict[str, Any]) -> None:
        aggregates.add_sections(items, summary)

    def questions(self, inquiry: Inquiry) -> Sequence[Any]:
        rows = chosen_items(item_table.asked_rows(inquiry.items), inquiry.subset, inquiry.store)
        items = self.as_shown(rows, inquiry.items)
        return [item for item in items if item.has_volume] if inquiry.volumes else items

    def show(self, item: BrainTraceItem, inquiry: Inquiry) -> Iterable[Turn]:
        return (showing.volume_turns if inquiry.volumes else showing.turns)(item, inquiry)

    def export(self, item: BrainTraceItem, inquiry: Inquiry, out: Path) -> Counter[str]:
        from volgrid.suites.braintrace.exporting import export_item

        return export_item(item, inquiry, out)


def _protocol(request: Request) -> str:
    """Answers are scored under the protocol that they were asked under. Else their fields tell, in any file format."""
    own = request.answers.is_dir() or not field_names(request.answers).isdisjoint({"raw_output", "steps"})
    return request.protocol or request.asked.get("protocol") or (PUBLISHED if own else CORRECTED)
