"""Lesion detection, scored over all scans together: points by their distance, and maps by their overlap."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from volgrid.asking.item_subset import chosen_items
from volgrid.asking.protocols import CORRECTED, PUBLISHED
from volgrid.metrics.detection import INTERPOLATED_FROC, POOLED_SCORES, STEPPED_FROC
from volgrid.scoring.box_options import BY_LABEL_HELP
from volgrid.scoring.options import flag
from volgrid.scoring.suite import Batch, Grading, Request, Suite, refuse_other_protocol
from volgrid.scoring.volume_pairs import PairOptions, find_pairs, without_failures


@dataclass(frozen=True)
class CentreOptions:
    within: float | None = flag(
        None, "A hit is a centre nearer than this to the reference's.", "D", float, chooses_suite=True
    )
    by_label: bool = flag(False, BY_LABEL_HELP)


class _Detection(Suite):
    listed_by = ("found",)
    reads_tables = False

    def explain(self, item: Mapping[str, Any]) -> str:
        return f"{item['prediction']}."


class Luna16(_Detection):
    name = "luna16"
    scores = {"cpm": POOLED_SCORES["cpm"]} | INTERPOLATED_FROC
    headline = ("cpm",)

    def recognises(self, columns: frozenset[str]) -> bool:
        return {"seriesuid", "coordx", "probability"} <= columns

    def grade(self, request: Request, scratch: Path) -> Grading:
        from volgrid.suites.detection.points import luna16_points

        refuse_other_protocol(request, PUBLISHED)
        return _point_grading(PUBLISHED, request, luna16_points)


class Centres(_Detection):
    name = "centres"
    options = CentreOptions
    takes = ("store", "subset")
    scores = {name: POOLED_SCORES[name] for name in ("cpm", "ap")} | INTERPOLATED_FROC
    headline = ("cpm", "ap")

    def grade(self, request: Request, scratch: Path) -> Grading:
        from volgrid.suites.detection.points import own_points

        refuse_other_protocol(request, CORRECTED)
        return _point_grading(CORRECTED, request, own_points)


class DetectionMaps(_Detection):
    name = "detection-maps"
    options = PairOptions
    takes = ("store", "subset")
    scores = {name: POOLED_SCORES[name] for name in ("picai_score", "ap", "auroc")} | STEPPED_FROC
    headline = ("picai_score", "ap", "auroc")
    shows_masks = True

    def grade(self, request: Request, scratch: Path) -> Grading:
        from volgrid.suites.detection.maps import MAP_COLUMNS, score_map

        def gather(batches: Iterable[Batch]) -> Iterator[Batch]:
            rows = pl.concat([pl.DataFrame(schema=MAP_COLUMNS), *(batch.items for batch in batches)], rechunk=True)
            items = _described(without_failures(rows, counts, notes).rename({"case": "item_id"}), counts, notes)
            if (items["findings"] > 0).all():
                notes.append("There is no AUROC, because every case has a finding.")
            yield Batch(items, counts)

        refuse_other_protocol(request, PUBLISHED)
        counts, notes = Counter[str](), list[str]()
        pairs = find_pairs(request, counts, notes)
        jobs = (pair.job(partial(score_map, pair, request.options.resample)) for pair in pairs)
        cluster = "subject" if request.store else "item_id"
        return Grading(PUBLISHED, request.file_model, jobs, cluster, notes=notes, gather=gather)


def _point_grading(protocol: str, request: Request, read: Callable[..., Any]) -> Grading:
    from volgrid.suites.detection.matching import match_points

    def gather(batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            yield Batch(_described(batch.items, counts, notes), counts + batch.counts)

    counts, notes = Counter[str](), list[str]()
    points = read(request, counts, notes)
    if request.subset:
        points = points.of_scans(chosen_items(points.scans, request.subset, request.store))
    cluster = "subject" if "subject" in points.scans else "item_id"
    return Grading(protocol, request.file_model, [partial(match_points, points)], cluster, notes=notes, gather=gather)


def _described(items: pl.DataFrame, counts: Counter[str], notes: list[str]) -> pl.DataFrame:
    """With what a report tells of each scan."""
    hits, false, findings = pl.col("hit_scores").list.len(), pl.col("false_scores").list.len(), pl.col("findings")
    totals = items.select(findings=findings.sum(), findings_found=hits.sum(), false_positives=false.sum())
    counts.update(totals.row(0, named=True))
    if not counts["findings"]:
        notes.append("The references have no finding, so no score is defined. The false positives are counted.")
    told = pl.format("{} of {} findings found; false positives: {}", hits, findings, false)
    return items.with_columns(found=pl.when(findings > 0).then(hits / findings), prediction=told)
