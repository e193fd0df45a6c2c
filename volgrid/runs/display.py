"""Scores as people read them, and tables in which users' text stays text."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from volgrid.runs.comparison import Comparison

Rows = tuple[list[str], list[list[str]]]
"""Headings, and rows of cells."""

_TITLES = {
    "v_score": "V-Score",
    "v_f1": "V-F1",
    "a_score": "A-Score",
    "ar_score": "AR-Score",
    "v_score_track": "V-Score by track",
    "v_score_3d": "V-Score by 3D box",
    "frame_range_iou": "Frame-range IoU",
    "map": "Mean F1 (map)",
    "correct": "Accuracy",
    "matched": "Accuracy by match alone",
    "ar_text": "AR-Score without the judge",
    "judge_score": "Judge's term",
    "bert_score": "BERTScore",
    "bleu": "BLEU",
    "rouge_l": "ROUGE-L",
    "item_pass": "Open-ended pass",
    "step_pass": "Step Pass",
    "case_success": "Case Success",
    "findings_rouge_l": "Findings ROUGE-L",
    "summary_rouge_l": "Summary ROUGE-L",
}


def title(score: str) -> str:
    return _TITLES.get(score, score.replace("_", " ").capitalize())


def percent(value: float | None, sign: str = "") -> str:
    return "–" if value is None else f"{100 * value:{sign}.2f}"


def number(value: float | None) -> str:
    return "–" if value is None else f"{value:.3f}"


def interval(low: float | None, high: float | None, sign: str = "") -> str:
    return "" if low is None else f"[{percent(low, sign)}, {percent(high, sign)}]"


def score_rows(estimates: Mapping[str, Mapping[str, Any]]) -> Rows:
    return ["Score", "%", "95% interval", "Items"], [
        [title(name), percent(one["mean"]), interval(one["low"], one["high"]), f"{one['count']:,}"]
        for name, one in estimates.items()
    ]


def leaderboard_rows(comparison: Comparison) -> Rows:
    return ["Rank", "Run", "Protocol", "Items", *(f"{title(score)} %" for score in comparison.scores)], [
        [str(row["rank"] or "–"), row["run"], row["protocol"], f"{row['items']:,}"]
        + [f"{percent(row[name])} {interval(row[f'{name}_low'], row[f'{name}_high'])}" for name in comparison.scores]
        for row in comparison.leaderboard.iter_rows(named=True)
    ]


def difference_rows(comparison: Comparison) -> Rows:
    return ["First", "Second", "Score", "Items", "Difference", "95% interval", "Test", "p", "Holm p"], [
        [
            row["first"],
            row["second"],
            title(row["score"]),
            f"{row['items']:,}",
            percent(row["difference"], "+"),
            interval(row["low"], row["high"], "+"),
            row["test"],
            number(row["p"]),
            number(row["p_holm"]),
        ]
        for row in comparison.differences.iter_rows(named=True)
    ]


def markdown(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Iterable[str]) -> str:
        escaped = (re.sub(r"([\\|<>*_`&~$]|(?<=\])[(\[])", r"\\\1", " ".join(cell.split())) for cell in cells)
        return f"| {' | '.join(escaped)} |\n"

    return "".join(map(line, [headings, ["---"] * len(headings), *rows]))


def write_csv(frame: pl.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    frame.with_columns(pl.col(pl.String).str.replace(r"^(\s*[=+\-@]|[\t\r])", "'$1")).write_csv(path)


def write_comparison(comparison: Comparison, out: Path) -> list[Path]:
    """The leaderboard and the differences as CSV, in fractions, and together as Markdown, in percentages."""
    out.mkdir(parents=True, exist_ok=True)
    paths = [out / name for name in ("leaderboard.csv", "differences.csv", "leaderboard.md")]
    write_csv(comparison.leaderboard, paths[0])
    write_csv(comparison.differences, paths[1])
    tables = [markdown(*rows) for rows in (leaderboard_rows(comparison), difference_rows(comparison)) if rows[1]]
    paths[2].write_text("\n".join(tables + [f"{note}\n" for note in comparison.notes]), encoding="utf-8")
    return paths
