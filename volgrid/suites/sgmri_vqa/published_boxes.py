"""Reads boxes as the benchmark's own scorer does: eight syntaxes in turn, with the scale guessed box by box."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from volgrid.answers.status import MAX_ANSWER_BOXES

Floats = NDArray[np.float64]

ASSUMED_SIDES = {"brain": 256.0, "knee": 320.0}
_MARKER = r"(?:[Ff]rame\s+\d+\s*[:,-]?\s*)?"
_PAIR = r"\(\d+\s*,\s*\d+\)"
_VALUES = ("a", "b", "c", "d")
_SCHEMA = {"item": pl.UInt32, "frame": pl.Int64} | dict.fromkeys(_VALUES, pl.Float64)
_SIDE, _A, _B, _C, _D = map(pl.col, ("side", *_VALUES))


def without_thinking(texts: pl.Series) -> pl.Series:
    return texts.fill_null("").str.replace_all(r"(?s)<think>.*?</think>", "").str.strip_chars()


def read_boxes(texts: pl.Series, sides: Floats) -> pl.DataFrame:
    """`item`, `frame` (0 if none) and x, y, width, height as `a` to `d`, from each text's first syntax with a box.

    `sides` is each image's assumed side, or NaN. An item may have one box past the limit, and no more.
    """
    waiting, found = pl.DataFrame({"text": texts}).with_row_index("item"), [pl.DataFrame(schema=_SCHEMA)]
    for hint, find, convert in _SYNTAXES:
        if len(likely := waiting.filter(pl.col("text").str.contains(hint))):
            boxes = find(likely)
            boxes = convert(boxes.with_columns(side=pl.Series(sides, nan_to_null=True).gather(boxes["item"])))
            found.append(boxes.select(*_SCHEMA).with_columns(pl.col("frame").fill_null(0).clip(0)))
            waiting = waiting.filter(~pl.col("item").is_in(boxes["item"].unique().implode()))
    boxes = pl.concat(found)
    if len(boxes) > MAX_ANSWER_BOXES and np.bincount(boxes["item"].to_numpy()).max() > MAX_ANSWER_BOXES:
        boxes = boxes.filter(pl.int_range(pl.len()).over("item") <= MAX_ANSWER_BOXES)
    return boxes


def read_tags(texts: pl.Series) -> pl.DataFrame:
    """Only the `<bbx>` syntax, as in a reference answer."""
    boxes = _TAGS(pl.DataFrame({"text": texts}).with_row_index("item"))
    return boxes.with_columns(pl.col("frame").fill_null(0))


def _matches(texts: pl.DataFrame, pattern: str, marker: str = _MARKER) -> pl.DataFrame:
    """Each match as `text`, with the frame of the last marker that stood straight before a match."""
    found = texts.with_columns(pl.col("text").str.extract_all(marker + pattern)).explode("text").drop_nulls()
    number = pl.col("text").str.extract(r"^(?i-u:frame)\s+(\d+)").cast(pl.Float64, strict=False)
    marked_item = pl.when(pl.col("frame").is_not_null()).then("item").forward_fill()
    found = found.with_columns(frame=number.clip(0, 1e12).cast(pl.Int64))
    return found.with_columns(frame=pl.when(marked_item == pl.col("item")).then(pl.col("frame").forward_fill()))


def _listed(pattern: str, texts: pl.DataFrame) -> pl.DataFrame:
    """Four floats between square brackets. Anything else there is no box."""
    inner = pl.col("text").str.splitn("[", 2).struct[1].str.splitn("]", 2).struct[0]
    found = _matches(texts, pattern).with_columns(text=inner.str.splitn(",", 4))
    numbers = {name: pl.col("text").struct[at].str.strip_chars() for at, name in enumerate(_VALUES)}
    found = found.select(
        "item", "frame", **{name: text.cast(pl.Float64, strict=False) for name, text in numbers.items()}
    )
    return found.drop_nulls(_VALUES)


def _integers(pattern: str, texts: pl.DataFrame, marker: str = _MARKER) -> pl.DataFrame:
    found = _matches(texts, pattern, marker).with_columns(pl.col("text").str.extract_all(r"\d+"))
    numbers = {name: pl.col("text").list.get(at - 4).cast(pl.Float64, strict=False) for at, name in enumerate(_VALUES)}
    return found.select("item", "frame", **numbers).drop_nulls(_VALUES)


class _MinMaxBox(msgspec.Struct, gc=False):
    min_x: float
    min_y: float
    max_x: float
    max_y: float
    frame: int | None = None


class _Whole(msgspec.Struct):
    bboxes: list[Any]


class _Listed(msgspec.Struct, gc=False):
    bbox_2d: tuple[float, float, float, float]


class _Sized(msgspec.Struct, gc=False):
    x: float
    y: float
    width: float
    height: float
    frame: int | None = None


def _decoded(texts: pl.Series, kind: Any) -> list[Any]:
    """Each text as `kind`, or None. Python's own parser gets what the fast one refuses, since it takes NaN."""
    decoder = msgspec.json.Decoder(kind, strict=False)

    def each() -> Iterator[Any]:
        for text in texts.to_list():
            try:
                yield decoder.decode(text)
            except (ValueError, RecursionError):
                value = None
                with suppress(ValueError, RecursionError):
                    value = msgspec.convert(json.loads(text), kind, strict=False)
                yield value

    return list(each())


def _frame(items: list[int], rows: list[tuple[Any, ...]]) -> pl.DataFrame:
    values = np.array(rows, np.float64).reshape(-1, 5)
    frame = pl.Series("frame", values[:, 4]).fill_nan(0).clip(0, 1e12).cast(pl.Int64)
    return pl.DataFrame(values[:, :4], _VALUES).with_columns(frame, item=pl.Series(items, dtype=pl.UInt32))


def _whole_json(texts: pl.DataFrame) -> pl.DataFrame:
    items, rows = [], []
    for item, whole in zip(texts["item"], _decoded(texts["text"], _Whole), strict=True):
        for entry in whole.bboxes if whole else ():
            with suppress(ValueError, OverflowError):
                rows.append(np.array(msgspec.structs.astuple(msgspec.convert(entry, _MinMaxBox, strict=False)), float))
                items.append(item)
    return _frame(items, rows)  # type: ignore[arg-type]


def _bbox_2d(texts: pl.DataFrame) -> pl.DataFrame:
    found = _matches(texts, r'\{[^{}]*"bbox_2d"[^{}]*\}')
    objects = _decoded(found["text"].str.strip_chars_start("Ffram0123456789e:,- \t\r\n"), _Listed)
    values = np.array([one.bbox_2d for one in objects if one], np.float64).reshape(-1, 4)
    kept = found.filter(pl.Series([one is not None for one in objects], dtype=pl.Boolean))
    return kept.select("item", "frame").hstack(pl.DataFrame(values, _VALUES))


def _sized(texts: pl.DataFrame) -> pl.DataFrame:
    found = _matches(texts, r'\{[^{}]*"width"[^{}]*\}', marker="")
    objects = [pair for pair in zip(found["item"], _decoded(found["text"], _Sized), strict=True) if pair[1]]
    rows = [(one.x, one.y, one.width, one.height, min(max(one.frame or 0, 0), 10**12)) for _, one in objects]
    return _frame([item for item, _ in objects], rows)


def _scaled(boxes: pl.DataFrame, when: pl.Expr, units: float) -> pl.DataFrame:
    """Where `when` holds and the side is known, `units` span the image."""
    rescale = when & _SIDE.is_not_null()
    return boxes.with_columns(
        pl.when(rescale).then(value * _SIDE / units).otherwise(value) for value in (_A, _B, _C, _D)
    )


def _positive(boxes: pl.DataFrame) -> pl.DataFrame:
    """Boxes that are not finite stay, so that their answer can be marked."""
    return boxes.filter(((_C > 0) & (_D > 0)) | ~(_A + _B + _C + _D).is_finite())


def _from_corners(boxes: pl.DataFrame) -> pl.DataFrame:
    return _positive(boxes.with_columns(_C - _A, _D - _B))


def _guessed(boxes: pl.DataFrame) -> pl.DataFrame:
    boxes = boxes.filter(pl.max_horizontal(_VALUES) <= 10_000, _C > 0, _D > 0)
    corners = (_C > _A) & (_D > _B)
    boxes = boxes.with_columns(
        c=pl.when(corners).then(_C - _A).otherwise(_C), d=pl.when(corners).then(_D - _B).otherwise(_D)
    )
    return _scaled(boxes, pl.max_horizontal(_VALUES) > _SIDE, 1000)


_TAGS = partial(_listed, r"<bb[ox]+>\s*\[[^\]]*\]\s*<[/\\]bb[ox]+>")
Step = Callable[[pl.DataFrame], pl.DataFrame]

# What a text must hold for the syntax to be worth trying, how to find its boxes, and how to get pixels from them.
_SYNTAXES: list[tuple[str, Step, Step]] = [
    (r'(?s)^\{.*"min_x"', _whole_json, lambda boxes: _from_corners(_scaled(boxes, pl.max_horizontal(_VALUES) <= 1, 1))),
    ("<bb", _TAGS, lambda boxes: boxes),
    (
        "box_start",
        partial(_integers, rf"<\|box_start\|>{_PAIR}\s*,\s*{_PAIR}<\|box_end\|>"),
        lambda boxes: _from_corners(_scaled(boxes, pl.lit(True), 1000)),
    ),
    (r"(?i)bbox\(", partial(_integers, r"bbox\(\d+(?:\s*,\s*\d+){3}\)", marker=f"(?i){_MARKER}"), _from_corners),
    (r"\(\d", partial(_integers, rf"{_PAIR}\s*,?\s*{_PAIR}"), _from_corners),
    ("bbox_2d", _bbox_2d, lambda boxes: _from_corners(_scaled(boxes, pl.max_horizontal(_VALUES) > _SIDE, 1000))),
    ('"width"', _sized, _positive),
    (r"\[\d", partial(_listed, r"\[\d[\d.,\s]*\]"), _guessed),
]
