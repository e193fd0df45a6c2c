"""Item ids and labels, and the whole numbers that stand for them in kernels."""

import unicodedata
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid_kernels.arrays import to_numpy


def id_array(values: Any) -> NDArray[Any]:
    """Ids or labels as an array. A list of text becomes objects, so that one long id does not widen all the rest."""
    if isinstance(values, list | tuple) and values and isinstance(values[0], str):
        return np.array(values, dtype=object)
    return to_numpy(values)


def same_label(label: str) -> str:
    """One spelling for labels that differ only in case, in spacing or in characters that look alike or do not show."""
    shown = "".join(letter for letter in unicodedata.normalize("NFKC", label) if unicodedata.category(letter) != "Cf")
    return " ".join(shown.casefold().replace("\u2010", "-").split())


def run_edges(column: NDArray[Any]) -> NDArray[np.int64]:
    """Where each run of equal neighbours starts, and then the length of the column."""
    changes = np.ones(len(column) + 1, dtype=bool)
    changes[1:-1] = column[1:] != column[:-1]
    return np.flatnonzero(changes)


def factorize(*columns: NDArray[Any]) -> tuple[NDArray[Any], list[NDArray[np.int64]]]:
    """The sorted distinct values of all the columns, and each column as positions among them.

    Boxes of one item usually lie together, so only the first of each run of equal neighbours is looked up.
    """
    edges = [run_edges(column) for column in columns]
    heads = [column[edge[:-1]] for column, edge in zip(columns, edges, strict=True)]
    distinct, codes = _distinct([head for head in heads if len(head)] or heads[:1])
    parts = np.split(codes, np.cumsum([len(head) for head in heads])[:-1])
    return distinct, [np.repeat(part, np.diff(edge)) for part, edge in zip(parts, edges, strict=True)]


def _distinct(heads: list[NDArray[Any]]) -> tuple[NDArray[Any], NDArray[np.int64]]:
    if all(head.dtype.kind in "biuf" for head in heads):
        joined = np.concatenate(heads)
        order = np.argsort(joined, kind="stable")  # merges runs that are already sorted
        edges = run_edges(joined[order])
        codes = np.empty(len(joined), np.int64)
        codes[order] = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
        return joined[order[edges[:-1]]], codes
    values = [value for head in heads for value in head.tolist()]
    try:
        ordered = sorted(dict.fromkeys(values))
    except TypeError:
        kinds = " and ".join(sorted({type(value).__name__ for value in values}))
        raise InputError(f"The ids or labels mix {kinds}, which never match. Convert them to one type.") from None
    position = dict(zip(ordered, range(len(ordered)), strict=True))
    codes = np.fromiter(map(position.__getitem__, values), np.int64, len(values))
    return np.fromiter(ordered, object, len(ordered)), codes
