"""Marks matched to findings by the distance between centres."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.spatial import KDTree

from volgrid.answers import Status
from volgrid.metrics.detection import COLUMNS
from volgrid.scoring.suite import Batch

AXES = ["x", "y", "z"]


@dataclass(frozen=True)
class Points:
    """`scans` has an `item_id` and what describes it. The others have `item_id`, `label` and the `AXES`; findings
    have a `radius`, and marks a `score`. A mark on an `excluded` finding counts neither way."""

    scans: pl.DataFrame
    findings: pl.DataFrame
    marks: pl.DataFrame
    excluded: pl.DataFrame

    def of_scans(self, scans: pl.DataFrame) -> "Points":
        """Those in some of its scans."""

        def kept(points: pl.DataFrame) -> pl.DataFrame:
            return points.join(scans, on="item_id", how="semi", maintain_order="left")

        return Points(scans, kept(self.findings), kept(self.marks), kept(self.excluded))


def match_points(points: Points) -> Batch:
    """A finding takes its most probable hit. Its other hits are neither hits nor false positives."""
    marks = points.marks
    found, hitting = _within(points.findings, marks)
    ignored = np.setdiff1d(_within(points.excluded, marks)[1], hitting)
    hits = pl.DataFrame({"finding": found}).hstack(marks.select("item_id", "score")[hitting])
    best = hits.group_by("item_id", "finding").agg(pl.col("score").max()).sort("finding")
    false = marks[np.delete(np.arange(len(marks)), np.r_[hitting, ignored])]
    items = points.scans
    for table, column in (
        (points.findings, pl.len().alias("findings")),
        (best, pl.col("score").alias("hit_scores")),
        (false, pl.col("score").alias("false_scores")),
        (marks, pl.col("score").max().alias("case_score")),
    ):
        items = items.join(table.group_by("item_id").agg(column), on="item_id", how="left", maintain_order="left")
    items = items.with_columns(
        pl.col("findings").fill_null(0),
        pl.col("hit_scores", "false_scores").fill_null([]),
        status=pl.lit(Status.READ.value),
    )
    counts = Counter(marks_on_excluded_findings=len(ignored), scans_without_a_mark=items["case_score"].null_count())
    return Batch(items.cast(pl.Schema(COLUMNS)), counts)


def _within(findings: pl.DataFrame, marks: pl.DataFrame) -> tuple[NDArray[Any], NDArray[Any]]:
    """The rows of each finding and mark that are of one scan and label, and nearer than the finding's radius."""
    if findings.is_empty() or marks.is_empty():
        return np.empty(0, int), np.empty(0, int)
    radius = findings["radius"].to_numpy()
    both = pl.concat(table.select("item_id", "label", *AXES) for table in (findings, marks))
    # A fourth axis puts each scan and label out of the others' reach, so that one tree serves them all.
    group = both.select(pl.struct("item_id", "label").rank("dense")).to_numpy() * (2 * radius.max() + 1)
    centres, places = np.split(np.hstack([group, both.select(AXES).to_numpy()]), [len(findings)])
    near = KDTree(places).query_ball_point(centres, radius)
    rows, others = np.repeat(np.arange(len(near)), list(map(len, near))), np.concatenate(near).astype(int)
    inside = np.square(centres[rows] - places[others]).sum(axis=1) < radius[rows] ** 2
    return rows[inside], others[inside]
