"""Every item of a run as columns, for the page's list and search."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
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
    fits = (texts.str.len_chars() <= length).fill_null(True)
    return texts.zip_with(fits, texts.str.head(length) + "…")


def _fitting_length(columns: list[pl.Series]) -> int:
    """The most characters that each text may keep, if all together are to fit the page."""
    if sum(column.str.len_bytes().cast(pl.Int64).sum() for column in columns) <= _TEXT_BYTES:
        return MAX_ANSWER_BYTES
    texts = pl.concat(columns).drop_nulls()
    lengths = texts.str.len_chars().to_numpy().astype(np.int64)
    bytes_per_character = texts.str.len_bytes().to_numpy() / np.maximum(lengths, 1)
    allowed = range(1, MAX_ANSWER_BYTES + 1)
    return bisect_right(allowed, _TEXT_BYTES, key=lambda most: np.minimum(lengths, most) @ bytes_per_character)


def _listing(items: RunItems, length: int) -> dict[str, Any]:
    table = items.table
    texts = {name: table[name] for name in _TEXTS if name in table}
    is_cut = any(_any_longer(column, length) for column in texts.values())
    listing = {
        "name": items.name,
        "ids": table["item_id"].to_list(),
        "scores": items.score.round(4).to_list(),
        "scoredBy": _coded(items.scored_by, lambda name: items.labels[name].title),
        "groups": _groups(items),
        "texts": {name: clipped(column, length).to_list() for name, column in texts.items()},
        "cutAt": length if is_cut else None,
        "causes": _rows_by_cause(items.boxes),
        "waiting": _rows_needing_verdict(table),
        "worstByLabel": items.worst_by_label(),
    }
    if items.suite.shows_masks:
        listing |= _of_masks(items)
    return listing


def _groups(items: RunItems) -> dict[str, Any]:
    """The columns that the list has a menu for."""
    groups = {}
    for name in (*items.summary["breakdowns"], "status", "error_type"):
        if name in items.table:
            column = items.table[name].cast(pl.String)
            if 0 < column.drop_nulls().n_unique() <= _MOST_GROUPS:
                groups[name] = _coded(column)
    return groups


def _rows_needing_verdict(table: pl.DataFrame) -> list[int]:
    """Those that the judge found ambiguous or left ungraded."""
    waiting = pl.repeat(False, len(table), eager=True)
    if table.schema.get("needs_review") == pl.Boolean:
        waiting |= table["needs_review"].fill_null(False)
    if "judge_error" in table:
        waiting |= table["judge_error"].is_not_null()
    return waiting.arg_true().to_list()


def _of_masks(items: RunItems) -> dict[str, Any]:
    """Each item's figures, its case and its label, and its place in the viewer."""
    table = items.table
    listing = {"figures": _figures(items)}
    if "case" in table:
        listing["cases"] = _coded(table["case"])
    if "label" in table:
        listing["labels"] = _coded(table["label"])
    if items.store:
        listing["places"] = _viewer_places(table)
    return listing


def _figures(items: RunItems) -> dict[str, Any]:
    figures = {}
    for name, dtype in items.table.schema.items():
        is_label = name in ("value", "ignored")
        if not is_label and (dtype.is_numeric() or name in items.score_names):
            column = items.table[name]
            if dtype.is_float():
                column = column.round_sig_figs(6)
            figures[name] = column.to_list()
    return figures


def _viewer_places(table: pl.DataFrame) -> dict[str, Any]:
    """The fields of the viewer's address that show each item."""
    labels = (label_values(item) for item in table.select("item_id", "^values?$").iter_rows(named=True))
    fields = {
        "key": table["reference_volume"],
        "predicted": table["predicted_volume"],
        "go": pl.Series([",".join(map(str, values)) if values else "all" for values in labels]),
        "merged": pl.repeat("1", len(table), eager=True),  # an item's labels are scored as one region
    }
    return {name: _coded(column) for name, column in fields.items()}


def _any_longer(texts: pl.Series, length: int) -> bool:
    texts = texts.cast(pl.String)
    return (texts.filter(texts.str.len_bytes() > length).str.len_chars() > length).any()


def _coded(column: pl.Series, name: Callable[[str], str] = str) -> dict[str, Any]:
    """Its distinct values, each by its `name`, and each row's index among them."""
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
