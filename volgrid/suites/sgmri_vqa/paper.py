"""The paper's two tables."""

from typing import Any

import polars as pl

from volgrid.runs.display import percent
from volgrid.scoring.summary import add_table

_SHARED = [("localization", "v_score"), ("localization", "ar_score"), ("captioning", "ar_score")]
_COLUMNS = {
    "image": [("detection", "a_score"), ("classification", "a_score"), ("diagnosis", "a_score"), *_SHARED],
    "volume": [("detection", "a_score"), ("counting", "a_score"), ("classification", "a_score"), *_SHARED],
}
_SHORT = {"a_score": "A", "v_score": "V", "ar_score": "AR", "ar_text": "AR (no judge)"}


def add_tables(items: pl.LazyFrame, summary: dict[str, Any]) -> None:
    """The average is given only where all six columns are."""
    scores = [name for name in _SHORT if name in summary["scores"]]
    found = items.group_by("level", "task").agg(pl.col(scores).mean()).collect(engine="streaming")
    means = {(row["level"], row["task"]): row for row in found.iter_rows(named=True)}
    stand_in = {"ar_score": "ar_text"} if "ar_text" in scores and "judge" not in summary else {}
    summary["paper"] = {}
    for level, columns in _COLUMNS.items():
        named = [(task, stand_in.get(score, score)) for task, score in columns]
        cells = {
            f"{task.capitalize()} {_SHORT[score]}": means.get((level, task), {}).get(score) for task, score in named
        }
        if known := [value for value in cells.values() if value is not None]:
            summary["paper"][level] = cells = cells | {
                "Average": sum(known) / len(known) if len(known) == len(cells) else None
            }
            add_table(
                summary,
                f"{level.capitalize()} level, % (means over items)",
                list(cells),
                [list(map(percent, cells.values()))],
            )
