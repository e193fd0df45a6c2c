"""Scores as people read them, and tables in which users' text stays text."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import polars as pl

from volgrid.metrics.scores import THRESHOLDS, Score
from volgrid.outputs import replacing_files
from volgrid.runs.comparison import Comparison
from volgrid.runs.run import labels_of

Rows = tuple[list[str], list[list[str]]]
"""Headings, and rows of cells."""
_CONTROLS = {"shuffled": "Shuffled", "constant": "Constant", "later_lesions": "All later lesions"}


def percent(value: float | None, sign: str = "") -> str:
    return "–" if value is None else f"{100 * value:{sign}.2f}"


def number(value: float | None) -> str:
    return "–" if value is None else f"{value:.3f}"


def p_value(value: float | None) -> str:
    return "< 0.001" if value is not None and value < 0.001 else number(value)


def figure(score: Score, value: float | None, sign: str = "") -> str:
    """In the score's unit, which is not written."""
    return percent(value, sign) if score.unit == "%" or value is None else f"{value:{sign},.2f}"


def interval(score: Score, low: float | None, high: float | None, sign: str = "") -> str:
    return "" if low is None else f"[{figure(score, low, sign)}, {figure(score, high, sign)}]"


def estimate(score: Score, mean: float | None, low: float | None, high: float | None, **_: Any) -> str:
    return f"{figure(score, mean)} {interval(score, low, high)}".strip()


def score_rows(summary: Mapping[str, Any]) -> Rows:
    labels = labels_of(summary)
    return ["Score", "Value", "95% interval", "Taken as"], [
        [
            score.heading,
            figure(score, one["mean"]),
            interval(score, one["low"], one["high"]),
            f"{'pooled' if score.pooled else 'mean'} over {one['count']:,} items",
        ]
        for name, one in summary["scores"].items()
        if not (score := labels[name]).minor
    ]


def control_names(summaries: Iterable[Mapping[str, Any]]) -> list[str]:
    """The two that every run has, and any other that one of these runs has."""
    margins = [margin for summary in summaries for margin in summary.get("margins", {}).values()]
    used = {"shuffled", "constant"}.union(*(margin["controls"] for margin in margins))
    return [name for name in _CONTROLS if name in used]


def about_controls(controls: Sequence[str]) -> str:
    text = (
        "Shuffled and Constant see no image. Shuffled is the model's own answers, dealt to other items that ask for "
        "the same thing. Constant is those items' typical box, or the commonest answer. "
    )
    if "later_lesions" in controls:
        text += "All later lesions marks every lesion of the later visit, whether or not it changed. "
    return text + "The margin is over the best control."


def control_rows(summary: Mapping[str, Any], controls: Sequence[str]) -> Rows:
    """Each score that has controls, beside those of `control_names`."""
    labels = labels_of(summary)
    rows = []
    for name, margin in summary.get("margins", {}).items():
        if labels[name].minor:
            continue
        total = summary["scores"][name]["count"]
        count = f"{margin['count']:,}" if margin["count"] >= total else f"{margin['count']:,} of {total:,}"
        scores = [margin["score"], *map(margin["controls"].get, controls)]
        margin_cells = [percent(margin["mean"], "+"), interval(labels[name], margin["low"], margin["high"], "+")]
        rows.append([labels[name].heading, *map(percent, scores), *margin_cells, count])
    return ["Score", "Model", *(_CONTROLS[name] for name in controls), "Margin", "95% interval", "Items"], rows


def ranking_rows(summary: Mapping[str, Any]) -> Rows:
    """AP and FROC at each IoU, with their intervals where the run has them."""
    without_intervals = {name: {"mean": mean} for name, mean in summary.get("ranking", {}).items()}
    found, rows = without_intervals | summary["scores"], []
    for (counted, prefix), least in product({"boxes": "", "lesions": "lesion_"}.items(), THRESHOLDS):
        if f"{prefix}ap@{least}" in found:
            both = (found[f"{prefix}{name}@{least}"] for name in ("ap", "froc"))
            cells = [estimate(Score(""), one["mean"], one.get("low"), one.get("high")) for one in both]
            rows.append([counted, f"{least}", *cells])
    return ["Of", "IoU ≥", "AP %", "FROC %"], rows


def leaderboard_rows(comparison: Comparison) -> Rows:
    scores = {name: comparison.labels[name] for name in comparison.scores}
    return ["Rank", "Run", "Protocol", "Items", *(score.heading for score in scores.values())], [
        [str(row["rank"] or "–"), row["run"], row["protocol"], f"{row['items']:,}"]
        + [estimate(score, row[name], row[f"{name}_low"], row[f"{name}_high"]) for name, score in scores.items()]
        for row in comparison.leaderboard.iter_rows(named=True)
    ]


def basis(labels: Mapping[str, Score]) -> str:
    """A sentence that says how the scores of a table were taken."""
    pooled = [score.title for score in labels.values() if score.pooled]
    if not pooled:
        return "Each score is a mean over items."
    if len(pooled) == len(labels):
        return "Each score is pooled over the findings of all items."
    kinds = dict.fromkeys(title.partition("@")[0] for title in pooled)  # each may come at many thresholds
    return f"{', '.join(kinds)}: pooled over the findings of all items. Other scores are means over items."


def difference_rows(comparison: Comparison) -> Rows:
    return ["First", "Second", "Score", "Items", "Difference", "95% interval", "Test", "p", "Holm p"], [
        [
            row["first"],
            row["second"],
            score.title,
            f"{row['items']:,}",
            figure(score, row["difference"], "+"),
            interval(score, row["low"], row["high"], "+"),
            row["test"],
            p_value(row["p"]),
            p_value(row["p_holm"]),
        ]
        for row in comparison.differences.iter_rows(named=True)
        for score in [comparison.labels[row["score"]]]
    ]


def markdown(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Iterable[str]) -> str:
        escaped = (re.sub(r"([\\|<>*_`&~$]|(?<=\])[(\[])", r"\\\1", " ".join(cell.split())) for cell in cells)
        return f"| {' | '.join(escaped)} |\n"

    return "".join(map(line, [headings, ["---"] * len(headings), *rows]))


def write_csv(frame: pl.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    frame.with_columns(pl.col(pl.String).str.replace(r"^(\s*[=+\-@]|[\t\r])", "'$1")).write_csv(path)


def write_comparison(comparison: Comparison, out: Path, *, force: bool = False) -> list[Path]:
    """The leaderboard and the differences as CSV, in fractions, and together as Markdown, as on screen."""
    tables = [markdown(*rows) for rows in (leaderboard_rows(comparison), difference_rows(comparison)) if rows[1]]
    notes = [f"{note}\n" for note in (basis(comparison.labels), *comparison.notes)]
    names = ("leaderboard.csv", "differences.csv", "leaderboard.md")
    with replacing_files(out, "compare", force=force) as draft:
        leaderboard, differences, text = map(draft.file, names)
        write_csv(comparison.leaderboard, leaderboard)
        write_csv(comparison.differences, differences)
        text.write_text("\n".join(tables + notes), encoding="utf-8")
    return [out / name for name in names]
