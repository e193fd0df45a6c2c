from contextlib import closing

import polars as pl
import pytest

from volgrid.runs.streams import ParquetStream

BATCHES = [pl.DataFrame({"row": range(at, at + at % 3 * 40)}, {"row": pl.Int64}) for at in range(30)]


def write(path):
    with closing(ParquetStream(path, BATCHES[0].schema, 64, statistics=True)) as stream:
        for batch in BATCHES:
            stream.add(batch)
        stream.finish()


def test_batches_are_written_in_order(tmp_path):
    write(tmp_path / "a.parquet")
    assert pl.read_parquet(tmp_path / "a.parquet").equals(pl.concat(BATCHES))


def test_a_failure_to_write_reaches_the_caller(tmp_path):
    with pytest.raises(OSError, match="No such file"):
        write(tmp_path / "missing/a.parquet")
