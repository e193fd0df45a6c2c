"""A run on the screen."""

from collections.abc import Mapping
from typing import Any

from volgrid.cli.screen import say, show_table
from volgrid.metrics.evaluation import THRESHOLDS
from volgrid.runs import Run
from volgrid.runs.display import percent, score_rows, title

_MOST_SUBGROUPS = 12


def show_run(run: Run) -> None:
    summary = run.summary
    scores = summary["scores"]
    say(f"{summary['model']}: {summary['items']:,} items, suite {summary['suite']}, protocol {summary['protocol']}\n")
    show_table(*score_rows({name: estimate for name, estimate in scores.items() if "@" not in name}))
    _show_thresholds({name: estimate["mean"] for name, estimate in scores.items()} | summary.get("ranking", {}))
    _show_breakdowns(summary)
    say()
    _show_counts("Answers", summary["statuses"])
    _show_counts("Boxes", summary.get("failures", {}).get("all", {}))
    _show_counts("Counted", summary["counts"])
    for note in summary["notes"]:
        say(f"Note: {note}")
    say(f"Intervals resample by {summary['resampled_by']}. The run is in {run.path}")


def _show_thresholds(values: Mapping[str, Any]) -> None:
    names = {"precision": "Precision", "recall": "Recall", "f1": "F1", "ap": "AP", "froc": "FROC"}
    if shown := [name for name in names if f"{name}@{THRESHOLDS[0]}" in values]:
        say()
        rows = [[level, *(percent(values[f"{name}@{level}"]) for name in shown)] for level in THRESHOLDS]
        show_table(["IoU ≥", *(f"{names[name]} %" for name in shown)], rows)


def _show_breakdowns(summary: Mapping[str, Any]) -> None:
    rows, headline = [], summary["headline"]
    for column, groups in summary["breakdowns"].items():
        for value, scores in list(groups.items())[:_MOST_SUBGROUPS]:
            cells = (
                f"{percent(one['mean'])} ({one['count']:,})" if (one := scores.get(name)) else "–" for name in headline
            )
            rows.append([column, value, *cells])
        if len(groups) > _MOST_SUBGROUPS:
            rows.append([column, f"… {len(groups) - _MOST_SUBGROUPS} more in summary.json", *[""] * len(headline)])
    if rows:
        say()
        show_table(["By", "Group", *(f"{title(name)} % (items)" for name in headline)], rows)


def _show_counts(heading: str, counts: Mapping[str, int]) -> None:
    if parts := [f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items() if count]:
        say(f"{heading}: {', '.join(parts)}")
