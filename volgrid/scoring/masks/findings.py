"""A mask for each sentence, scored by ReXGroundingCT's rules, for the findings of a store.

`--truth NAME` takes the findings of that mask alone. If a mask does not number its instances, each 26-connected part is
an instance.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from volgrid.asking.protocols import CORRECTED
from volgrid.metrics.scores import Score
from volgrid.runs.display import percent
from volgrid.scoring.masks import MaskSuite
from volgrid.scoring.suite import Batch, Grading, Request, Suite, refuse_other_protocol
from volgrid.scoring.summary import add_table
from volgrid.scoring.volume_pairs import PairOptions, without_failures


class SentenceSuite(Suite):
    """Each item is one sentence about a case, with a reference and a predicted mask."""

    scores = {"dice": Score("Dice by finding"), "hit": Score("Hit rate")}  # noqa: RUF012
    headline = ("dice", "hit")
    reads_tables = False

    def summarise(self, request: Request, items: pl.LazyFrame, summary: dict[str, Any]) -> None:
        by_case = items.group_by("case").agg(pl.col("dice").mean()).select(pl.col("dice").mean()).collect().item()
        lesions, found, false = items.select(pl.sum("lesions", "lesions_found", "false_lesions")).collect().row(0)
        pooled = {
            "dice_by_case": by_case,
            "instance_precision": found / (found + false) if found + false else None,
            "instance_recall": found / lesions if lesions else None,
            "instance_f1": 2 * found / (lesions + found + false) if lesions + false else None,
        }
        summary["pooled"] = pooled
        headings = ["Dice by case %", "Instance precision %", "Instance recall %", "Instance F1 %"]
        add_table(summary, "Over all findings", headings, [list(map(percent, pooled.values()))])


def gather_sentences(batches: Iterable[Batch], counts: Counter[str], notes: list[str]) -> Iterator[Batch]:
    rows = pl.concat([batch.items for batch in batches], rechunk=True)
    yield Batch(without_failures(rows, counts, notes), counts)


class FindingSuite(SentenceSuite, MaskSuite):
    name = "findings"
    options = PairOptions

    def grade(self, request: Request, scratch: Path) -> Grading:
        from volgrid.scoring.masks.sentences import store_jobs

        refuse_other_protocol(request, CORRECTED)
        counts = Counter[str]()
        notes: list[str] = []
        jobs = store_jobs(request, counts, notes)
        gather = partial(gather_sentences, counts=counts, notes=notes)
        return Grading(CORRECTED, request.file_model, jobs, resample_by="subject", notes=notes, gather=gather)
