import numpy as np
import polars as pl
import pytest

from volgrid.scoring.item_ids import first_rows


@pytest.mark.parametrize("collide", [False, True])
@pytest.mark.parametrize("count", [0, 1, 2, 1024, 5000])
def test_each_row_finds_the_first_with_its_id(count, collide, monkeypatch):
    ids, seen = [f"item-{number}" for number in np.random.default_rng(0).integers(0, 700, count)], {}
    if collide:
        monkeypatch.setattr(pl.Series, "hash", lambda self: self.str.len_bytes().cast(pl.UInt64))
    wanted = [seen.setdefault(one, row) for row, one in enumerate(ids)]
    assert first_rows(pl.Series(ids, dtype=pl.String)).tolist() == wanted
