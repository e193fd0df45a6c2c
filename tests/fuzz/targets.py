"""What must hold of any bytes given to a parser. Each target has seeds that show the fuzzer its syntax."""

import io
import tempfile
from contextlib import nullcontext, suppress
from pathlib import Path
from types import SimpleNamespace

import google_crc32c
import numpy as np
import polars as pl

from volgrid import Boxes, DamageError, InputError, answers
from volgrid.answers.status import visible
from volgrid.answers.structured import json_object
from volgrid.formats.tables import read_table
from volgrid.store.arrays.shards import read_block
from volgrid.store.records import Layout
from volgrid.store.storage.costs import LOCAL_DISK
from volgrid.suites.sgmri_vqa.published_rules import published_predictions

_DIALECTS = list(answers.DIALECTS.values())
_SUFFIXES = [".csv", ".jsonl", ".json"]
_OPTIONS = ["Smaller", "Larger", "No change", "2"]


def dialects(data):
    reading = _DIALECTS[sum(data[:1]) % len(_DIALECTS)].read(data[1:].decode(errors="replace"), (320, 256))
    corners = reading.boxes.corners
    assert ((corners >= 0) & (corners <= (320, 256, 320, 256))).all()


def published(data):
    boxes, statuses = published_predictions(pl.Series([data[1:].decode(errors="replace")]), pl.Series(["knee"]))
    assert np.isfinite(boxes.corners).all()
    assert statuses[0] in answers.Status


def closed(data):
    text = visible(data.decode(errors="replace"))[0]
    assert answers.read_yes_no(text) in (True, False, None)
    assert (answers.read_count(text) or 0) >= 0
    assert (answers.read_letters(text, "ABCD", _OPTIONS) or set()) <= set("ABCD")
    with suppress(ValueError):
        assert isinstance(json_object(text), dict)


def tables(data):
    with tempfile.TemporaryDirectory() as folder, suppress(InputError):
        (path := Path(folder, f"t{_SUFFIXES[sum(data[:1]) % 3]}")).write_bytes(data[1:])
        table = read_table(path, ["x"])
        for read in (table.text, table.numbers, table.integers, table.flags, table.dates, table.lists, table.values):
            with suppress(InputError):
                assert len(read("x")) == len(table)


def _sealed(content):
    return content + google_crc32c.value(content).to_bytes(4, "little")


def shards(data):
    """The checksums are made right, so that the fuzzer gets past them."""
    index, chunk = data[:16].ljust(16, b"\0"), data[16:]
    file = io.BytesIO(_sealed(index) + _sealed(chunk))
    reader = SimpleNamespace(read=lambda start, size: file.getvalue()[start : start + size])
    storage = SimpleNamespace(url="", costs=LOCAL_DISK, ranges=lambda name: nullcontext(reader))
    layout = Layout(path="a", shape=(1, 8, 32), dtype="int16", chunks=(1, 8, 32), shards=(1, 8, 32), metadata_crc32c=0)
    with suppress(DamageError):
        assert read_block(storage, "", layout, [range(1), range(8), range(32)]).shape == (1, 8, 32)


def _shard():
    import blosc

    chunk = blosc.compress(np.arange(256, dtype="<i2").tobytes(), 2, cname="lz4hc")
    return np.array([20, len(chunk) + 4], "<u8").tobytes() + chunk


_BOXES = Boxes([[80, 32, 160, 192], [1, 2, 3, 4]], frame=[2, 3], label=["cyst", 'a "b"'])
_WRITTEN = [bytes([at]) + dialect.write(_BOXES, (320, 256)).encode() for at, dialect in enumerate(_DIALECTS)]
_NAMED = [
    b'\0{"bboxes": [{"min_x": 0.1, "min_y": 0.1, "max_x": 1, "max_y": 1, "frame": 2}]}',
    b'\0Frames 3-5: {"x": 1, "y": 2, "width": 3e1, "height": 4}',
    b"\0<think>bbox(1,2,3,4)</think>",
]
SEEDS = {
    dialects: _WRITTEN + _NAMED,
    published: _WRITTEN + _NAMED,
    closed: [
        b"The final answer is (B) Larger, and C or D.",
        b"<think>a</think>Yes, two lesions in total on frames 3-5",
        b'```json\n{"a": 1}```',
    ],
    tables: [
        b'\0Title\nx;y\n"1,5";a\n\n2024-02-13;b\nTotal;',
        b'\0x\n"[""a""]"\nyes',
        b'\1{"x": [1, null]}\n{"x": 1e3, "y": {}}',
        b'\2{"r": [{"x": "13 Feb 24"}]}',
    ],
    shards: [_shard()],
}
