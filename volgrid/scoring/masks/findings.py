"""A mask for each sentence, by ReXGroundingCT's rules: its own files, or the findings of a store."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import polars as pl

from volgrid.asking.protocols import CORRECTED, PUBLISHED
from volgrid.metrics.scores import Score
from volgrid.runs.display import percent
from volgrid.scoring.masks import MaskSuite
from volgrid.scoring.suite import Batch, Grading, Request, Suite, refuse_other_protocol
from volgrid.scoring.summary import add_table
from volgrid.scoring.volume_pairs import PairOptions, without_failures


class _Sentences(Suite):
    scores = {"dice": Score("Dice by finding"), "hit": Score("Hit rate")}  # noqa: RUF012
    headline = ("dice", "hit")
    reads_tables = False

    def summarise(self, request: Request, items: pl.LazyFrame, summary: dict[str, Any]) -> None:
        by_case = items.group_by("case").agg(pl.col("dice").mean()).select(pl.col("dice").mean()).collect().item()
        lesions, found, false = items.select(pl.sum("lesions", "lesions_found", "false_lesions")).collect().row(0)
        summary["pooled"] = pooled = {
            "dice_by_case": by_case,
            "instance_precision": found / (found + false) if found + false else None,
            "instance_recall": found / lesions if lesions else None,
            "instance_f1": 2 * found / (lesions + found + false) if lesions + false else None,
        }
        headings = ["Dice by case %", "Instance precision %", "Instance recall %", "Instance F1 %"]
        add_table(summary, "Over all findings", headings, [list(map(percent, pooled.values()))])

    def _grading(self, protocol: str, request: Request, plan: Callable[..., Any], cluster: str) -> Grading:
        def gather(batches: Iterable[Batch]) -> Iterator[Batch]:
            rows = pl.concat([batch.items for batch in batches], rechunk=True)
            yield Batch(without_failures(rows, counts, notes), counts)

        counts, notes = Counter[str](), list[str]()
        jobs = plan(request, protocol, counts, notes)
        return Grading(protocol, request.file_model, jobs, cluster, notes=notes, gather=gather)


class RexGroundingCt(_Sentences):
    name = "rexgroundingct"
    breakdowns = ("category",)

    def grade(self, request: Request, scratch: Path) -> Grading:
        from volgrid.scoring.masks.sentences import file_jobs

        return self._grading(request.protocol or PUBLISHED, request, file_jobs, "case")


class FindingSuite(_Sentences, MaskSuite):
    name = "findings"
    options = PairOptions

    def grade(self, request: Request, scratch: Path) -> Grading:
        from volgrid.scoring.masks.sentences import store_jobs

        refuse_other_protocol(request, CORRECTED)
        return self._grading(CORRECTED, request, store_jobs, "subject")
