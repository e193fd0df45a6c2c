"""A run on the screen."""

from collections.abc import Mapping
from typing import Any

from volgrid.cli.screen import say, show_table
from volgrid.runs import Run
from volgrid.runs.display import (
    about_controls,
    basis,
    control_names,
    control_rows,
    figure,
    percent,
    ranking_rows,
    score_rows,
)
from volgrid.runs.run import labels_of

_MOST_SUBGROUPS = 12


def show_run(run: Run) -> None:
    summary = run.summary
    scores = summary["scores"]
    say(f"{summary['model']}: {summary['items']:,} items, suite {summary['suite']}, protocol {summary['protocol']}\n")
    show_table(*score_rows(summary))
    if "margins" in summary:
        say()
        controls = control_names([summary])
        show_table(*control_rows(summary, controls))
        say(about_controls(controls))
    _show_thresholds({name: estimate["mean"] for name, estimate in scores.items()})
    _show_ranking(summary)
    _show_breakdowns(summary)
    for heading, table in summary["tables"].items():
        say(f"\n{heading}")
        show_table(table["headings"], table["rows"])
    say()
    show_counts("Answers", summary["statuses"])
    show_counts("Boxes, pooled", summary.get("failures", {}).get("all", {}))
    show_counts("Counted", summary["counts"])
    show_counts("Judge", {name: n for name, n in summary.get("judge", {}).items() if isinstance(n, int)})
    for note in summary["notes"]:
        say(f"Note: {note}")
    say(f"Intervals resample by {summary['resampled_by']}. The run is in {run.path}")


def _show_thresholds(values: Mapping[str, Any]) -> None:
    names = {"precision": "Precision", "recall": "Recall", "f1": "F1"}
    levels = sorted({name.removeprefix("f1@") for name in values if name.startswith("f1@")}, key=float)
    if shown := [name for name in names if levels and f"{name}@{levels[0]}" in values]:
        say()
        rows = [[level, *(percent(values[f"{name}@{level}"]) for name in shown)] for level in levels]
        show_table(["IoU ≥", *(f"{names[name]} %" for name in shown)], rows)
        say("Precision, recall and F1 are means over items.")


def _show_ranking(summary: Mapping[str, Any]) -> None:
    headings, rows = ranking_rows(summary)
    if rows:
        say()
        show_table(headings, rows)
        say("AP and FROC are pooled over all items.")


def _show_breakdowns(summary: Mapping[str, Any]) -> None:
    rows, headline = [], {name: labels_of(summary)[name] for name in summary["headline"]}
    for column, groups in summary["breakdowns"].items():
        for value, scores in list(groups.items())[:_MOST_SUBGROUPS]:
            cells = (
                f"{figure(label, one['mean'])} ({one['count']:,})" if (one := scores.get(name)) else "–"
                for name, label in headline.items()
            )
            rows.append([column, value, *cells])
        if len(groups) > _MOST_SUBGROUPS:
            rows.append([column, f"… {len(groups) - _MOST_SUBGROUPS} more in summary.json", *[""] * len(headline)])
    if rows:
        say()
        show_table(["By", "Group", *(f"{label.heading} (items)" for label in headline.values())], rows)
        say(basis(headline))


def show_counts(heading: str, counts: Mapping[str, int]) -> None:
    if parts := [f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items() if count]:
        say(f"{heading}: {', '.join(parts)}")
