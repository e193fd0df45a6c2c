"""Item ids that differ only in form, as after a spreadsheet turned `007` into `7`.

They are matched, and a note says how many. If one could stand for two items, that is an error.
"""

from collections import Counter

import numpy as np
import polars as pl
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.geometry.ids import run_edges
from volgrid.scoring.suite import Request

RESPELLED = "ids_matched_despite_their_form"


def id_key(ids: pl.Expr) -> pl.Expr:
    """Without case or spaces, and a whole number without leading zeros or a `.0`."""
    plain = ids.str.to_lowercase().str.replace_all(r"[\s\u200b\ufeff]+", "")
    return plain.str.replace(r"^0*([0-9]+?)(?:[.,]0+)?$", "$1")


def first_rows(ids: pl.Series) -> NDArray[np.int64]:
    """For each row, the first one with its id. Sorting hashes is quicker than grouping texts, unless two collide."""
    # A key has the id's hash in its high bits and the row in its low ones, so sorting puts an id's first row first.
    row_bits = np.uint64(len(ids).bit_length())
    keys = np.sort((ids.hash().to_numpy() << row_bits) | np.arange(len(ids), dtype=np.uint64))
    hashes = keys >> row_bits
    rows = (keys - (hashes << row_bits)).view(np.int64)
    edges = run_edges(hashes)
    first = np.empty(len(ids), np.int64)
    first[rows] = np.repeat(rows[edges[:-1]], np.diff(edges))
    if ids.gather(first).equals(ids):
        return first
    numbered = pl.DataFrame({"id": ids, "row": np.arange(len(ids))})
    return numbered.select(pl.col("row").first().over("id")).to_series().to_numpy()


def as_in_references(ids: pl.Series, known: pl.Series, request: Request, counts: Counter[str]) -> pl.Series:
    """The answers' `ids`, each spelled as the one among the references' `known` ids that it stands for."""
    exact = ids.is_in(known.implode())
    if exact.all():
        return ids
    pairs = _keyed(ids.filter(~exact), "given").join(_keyed(known, "known"), on="key", maintain_order="left")
    taken = pl.col("known").is_in(ids.filter(exact).implode())
    unclear = pairs.filter(pl.col("key").is_duplicated() | taken)
    if len(unclear):
        one, key = unclear.select("given", "key").row(0)
        alike = sorted({*unclear.filter(key=key)["known"], *unclear.filter(key=key)["given"]} - {one})
        raise InputError(
            f"{request.answers} and {request.truth}: the id {one[:80]!r} differs only in form from "
            f"{' and '.join(repr(other[:80]) for other in alike[:3])}, and it is not clear which are one item. "
            "Spell each id the same way in both files."
        )
    counts[RESPELLED] += len(pairs)
    return ids.replace(pairs["given"], pairs["known"]) if len(pairs) else ids


def _keyed(ids: pl.Series, name: str) -> pl.DataFrame:
    """The distinct ids as the column `name`, each with its `key`."""
    return ids.unique(maintain_order=True).to_frame(name).with_columns(key=id_key(pl.col(name)))
