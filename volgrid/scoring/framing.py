"""What each item's model was shown: the image's size and, where it can be known, the view of the scan."""

import json
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from volgrid.asking.scan_finder import ScanFinder
from volgrid.errors import InputError
from volgrid.geometry import View
from volgrid.scoring.suite import Request

SIZE_COLUMNS = ("image_width", "image_height", "image_depth")
FRAMING_COLUMNS = {"key": pl.String, "view": pl.String} | dict.fromkeys(SIZE_COLUMNS, pl.Float64)


@dataclass(frozen=True, slots=True)
class Framing:
    """Per item. A size is (width, height, frames), each NaN if unknown. `items` has the `FRAMING_COLUMNS`."""

    items: pl.DataFrame
    sizes: NDArray[np.float64]
    views: list[View | None] | None


def frame_items(items: pl.DataFrame, request: Request, preset: str | None = None) -> Framing:
    """The size is the item's or its saved view's, else its scan's under `preset`, else that of `--image-size`.

    A view of another size than the item's is not the one that the model saw, and is not used.
    """
    items = items.with_columns(
        pl.lit(None, kind).alias(name) for name, kind in FRAMING_COLUMNS.items() if name not in items
    )
    sizes = np.array(items.select(SIZE_COLUMNS).to_numpy(), np.float64)
    has_one_side = np.isnan(sizes[:, 0]) != np.isnan(sizes[:, 1])
    bad = has_one_side | (sizes <= 0).any(axis=1)
    if bad.any():
        raise InputError(
            f"{request.truth or request.answers}: item {items['item_id'][int(bad.argmax())]!r} has the image size "
            f"{sizes[bad.argmax(), :2].tolist()}. Give a positive width and height, or neither."
        )
    views = None
    if request.store or items["view"].count():
        keys, views = _views(items, request, preset)
        items = items.with_columns(key=pl.Series(keys, dtype=pl.String))
        shown = np.array([view.volume_size if view else [np.nan] * 3 for view in views], np.float64).reshape(-1, 3)
        sizes = np.where(np.isnan(sizes), shown, sizes)
        views = [view if same else None for view, same in zip(views, (shown == sizes).all(axis=1), strict=True)]
    if request.options.image_size:
        given = np.full(3, np.nan)
        given[: len(request.options.image_size)] = request.options.image_size
        sizes = np.where(np.isnan(sizes), given, sizes)
    known = (pl.Series(name, sizes[:, at], nan_to_null=True) for at, name in enumerate(SIZE_COLUMNS))
    return Framing(items.with_columns(known), sizes, views)


def with_subject(items: pl.DataFrame, otherwise: str) -> pl.DataFrame:
    """Adds `subject`: that of the item's `key`, or else the value of the column `otherwise`."""
    return items.with_columns(subject=pl.coalesce(pl.col("key").str.extract(r"^([^/]+)/"), otherwise))


def _views(items: pl.DataFrame, request: Request, preset: str | None) -> tuple[list[str | None], list[View | None]]:
    finder = ScanFinder(request.opened_store) if request.store else None

    @cache
    def find(name: str | None, saved: str | None) -> tuple[str | None, View | None]:
        key = finder.key(name) if finder and name else None
        view = None
        if saved:
            view = View.from_dict(json.loads(saved))
        elif finder and key:
            view = finder.view(key, preset)
        if key is None and name and name.count("/") == 2:
            key = name  # a report may be given the store later
        return key, view

    names = items.select(pl.coalesce(name for name in ("key", "volume_id", "item_id") if name in items)).to_series()
    try:
        found = list(map(find, names, items["view"]))
    except json.JSONDecodeError as error:
        raise InputError(
            f"{request.truth or request.answers}: a view is not JSON ({error}). Use a view.json."
        ) from error
    return [key for key, _ in found], [view for _, view in found]
