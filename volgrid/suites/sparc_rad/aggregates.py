"""Error types, and how accuracy spreads across subgroups."""

import statistics
from collections import Counter
from typing import Any

import polars as pl

from volgrid.metrics.statistics import chi_square
from volgrid.runs.display import p_value, percent
from volgrid.scoring.summary import add_table
from volgrid.suites.sparc_rad.verdicts import ERROR_TYPES


def add_sections(items: pl.LazyFrame, summary: dict[str, Any]) -> None:
    graded = items.drop_nulls("correct").select("correct", "error_type", "decided_by").collect()
    summary["decided_by"] = dict(graded["decided_by"].value_counts().sort("decided_by").rows())
    errors = Counter(dict(graded.filter(~pl.col("correct"))["error_type"].fill_null("untyped").value_counts().rows()))
    summary["error_types"] = {name: errors[name] for name in (*ERROR_TYPES, "untyped")}
    rows = [[name.replace("_", " "), count] for name, count in summary["error_types"].items() if count]
    add_table(summary, "Errors", ["Type", "Items"], rows)

    summary["dispersion"], rows = {}, []
    for tag, groups in summary["breakdowns"].items():
        shares = [scores["correct"] for name, scores in groups.items() if "correct" in scores and name != "(none)"]
        if len(shares) > 1:
            summary["dispersion"][tag] = found = _dispersion(shares)
            rows.append([tag, percent(found["sd"]), percent(found["range"]), p_value(found["p"])])
    add_table(summary, "Spread of accuracy", ["By", "SD, points", "Range, points", "Chi-square p"], rows)


def _dispersion(groups: list[dict[str, Any]]) -> dict[str, float]:
    """Of the subgroups' accuracies, each weighing the same."""
    means, counts = [one["mean"] for one in groups], [one["count"] for one in groups]
    right = [round(mean * count) for mean, count in zip(means, counts, strict=True)]
    return {"sd": statistics.stdev(means), "range": max(means) - min(means), "p": chi_square(right, counts)}
