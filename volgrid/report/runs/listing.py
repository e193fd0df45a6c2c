"""Every item of a run as columns, for the page's list and search."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from volgrid.answers.status import MAX_ANSWER_BYTES
from volgrid.report.runs.items import RunItems
from volgrid.report.runs.mask_cases import label_values

_TEXTS = ("question", "sentence", "reference", "output")
_TEXT_BYTES = 250_000_000  # a browser's longest string is twice this
_MOST_GROUPS = 200


def listings(runs: Sequence[RunItems]) -> list[dict[str, Any]]:
    columns = [items.table[name].cast(pl.String) for items in runs for name in _TEXTS if name in items.table]
    length = _fitting_length(columns)
    return [_listing(items, length) for items in runs]


def clipped(texts: pl.Series, length: int) -> pl.Series:
    texts = texts.cast(pl.String)
    if not _any_longer(texts, length):
        return texts
    return texts.zip_with((texts.str.len_chars() <= length).fill_null(True), texts.str.head(length) + "…")


def _fitting_length(columns: list[pl.Series]) -> int:
    """The most characters that each text may keep, if all together are to fit the page."""
    if sum(column.str.len_bytes().cast(pl.Int64).sum() for column in columns) <= _TEXT_BYTES:
        return MAX_ANSWER_BYTES
    texts = pl.concat(columns).drop_nulls()
    lengths = texts.str.len_chars().to_numpy().astype(np.int64)
    widths = texts.str.len_bytes().to_numpy() / np.maximum(lengths, 1)
    allowed = range(1, MAX_ANSWER_BYTES + 1)
    return bisect_right(allowed, _TEXT_BYTES, key=lambda most: np.minimum(lengths, most) @ widths)


def _listing(items: RunItems, length: int) -> dict[str, Any]:
    table = items.table
    wanted = dict.fromkeys((*items.summary["breakdowns"], "status", "error_type"))
    groups = {name: table[name].cast(pl.String) for name in wanted if name in table}
    waiting = pl.repeat(False, len(items), eager=True)
    if table.schema.get("needs_review") == pl.Boolean:
        waiting |= table["needs_review"].fill_null(False)
    if "judge_error" in table:
        waiting |= table["judge_error"].is_not_null()
    return {
        "name": items.name,
        "ids": table["item_id"].to_list(),
        "scores": items.score.round(4).to_list(),
        "scoredBy": _coded(items.scored_by, lambda name: items.labels[name].title),
        "groups": {
            name: _coded(one, str) for name, one in groups.items() if 0 < one.drop_nulls().n_unique() <= _MOST_GROUPS
        },
        "texts": {name: clipped(table[name], length).to_list() for name in _TEXTS if name in table},
        "cutAt": length if any(_any_longer(table[name], length) for name in _TEXTS if name in table) else None,
        "causes": _rows_by_cause(items.boxes),
        "waiting": waiting.arg_true().to_list(),
        "worstByLabel": items.worst_by_label(),
    } | (_of_masks(items) if items.suite.shows_masks else {})


def _of_masks(items: RunItems) -> dict[str, Any]:
    """Each item's label, its case and all its figures, and what the viewer's address needs to show it."""
    table = items.table
    figures = [
        name
        for name, kind in table.schema.items()
        if (kind.is_numeric() or name in items.score_names) and name not in ("value", "ignored")
    ]
    listed: dict[str, Any] = {
        "figures": {
            name: table[name].round_sig_figs(6).to_list() if table[name].dtype.is_float() else table[name].to_list()
            for name in figures
        }
    }
    listed |= {f"{name}s": _coded(table[name], str) for name in ("case", "label") if name in table}
    if items.store:
        labels = (label_values(item) for item in table.select("item_id", "^values?$").iter_rows(named=True))
        go = pl.Series([",".join(map(str, values)) if values else "all" for values in labels])
        places = {"key": table["reference_volume"], "predicted": table["predicted_volume"], "go": go}
        places["merged"] = pl.repeat("1", len(table), eager=True)  # an item's labels are scored as one region
        listed["places"] = {name: _coded(column, str) for name, column in places.items()}
    return listed


def _any_longer(texts: pl.Series, length: int) -> bool:
    texts = texts.cast(pl.String)
    return (texts.filter(texts.str.len_bytes() > length).str.len_chars() > length).any()


def _coded(column: pl.Series, name: Any) -> dict[str, Any]:
    values = column.drop_nulls().unique().sort()
    return {"values": list(map(name, values)), "codes": column.cast(pl.Enum(values)).to_physical().to_list()}


def _rows_by_cause(boxes: pl.DataFrame | None) -> dict[str, list[int]]:
    if boxes is None:
        return {}
    rows, causes = boxes["row"], boxes["cause"]
    return {
        cause: np.flatnonzero(np.bincount(rows.filter(causes == cause))).tolist()
        for cause in causes.drop_nulls().unique().sort()
    }
