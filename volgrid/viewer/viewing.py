"""A store open for viewing: its page, and the routes that the page asks."""

from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

import msgspec

from volgrid.errors import InputError
from volgrid.geometry import View, Window
from volgrid.pages.page import page
from volgrid.pages.server import PageServer, Reply, Site
from volgrid.render.masks import mask_overlay
from volgrid.render.placing import placed, placement
from volgrid.render.slabs import SlabCache
from volgrid.render.stills import overlay_png, quick_png, still
from volgrid.render.volumes import Volume
from volgrid.store import Scan
from volgrid.store import open as open_store
from volgrid.store.keys import checked_key
from volgrid.viewer import describing
from volgrid.viewer.planes import for_overlay, plane_view

_ASSETS = [f"viewer/{name}" for name in ("viewer.css", "scans.js", "plane.js", "controls.js", "viewer.js", "main.js")]

Index = Annotated[int, msgspec.Meta(ge=0)]


class _Query(msgspec.Struct, forbid_unknown_fields=True):
    """`key` is the shown scan, and `other`, `mask` and `predicted` are laid on it. A plane is named by its `axis`."""

    key: str
    other: str | None = None
    mask: str | None = None
    predicted: str | None = None
    volume: Index = 0
    axis: Annotated[int, msgspec.Meta(ge=0, le=2)] = 0
    slice: Index = 0
    row: Index = 0
    column: Index = 0
    label: int = 1
    window: str = "volume"
    side: Annotated[int, msgspec.Meta(ge=1, le=2048)] = 512


class ViewSession(Site):
    """It only reads. Opening a scan looks it up again, so one that was written meanwhile is seen."""

    def __init__(self, address: str, key: str | None) -> None:
        self._address, self._store, self._first, self._slabs = address, open_store(address), key, SlabCache()
        self._scan = lru_cache(maxsize=64)(self._look_up)
        if key is not None:
            self._scan(key)

    def get(self, route: str, query: dict[str, str]) -> Reply | None:
        if route == "":
            data = {"key": self._first}
            return Reply.text(page("viewer/viewer.html", _ASSETS, data, served=True, title=self._address), "html")
        if route == "scans":
            return Reply.json(describing.describe_store(self._store))
        about = {"scan": self._opened, "layer": self._layer, "label": self._label, "voxel": self._voxel}
        pictures = {"slice": self._slice, "overlay": self._overlay}
        if route not in (*about, *pictures):
            return None
        asked = msgspec.convert(query, _Query, strict=False)
        return Reply.json(about[route](asked)) if route in about else Reply(pictures[route](asked), "image/png")

    def _opened(self, asked: _Query) -> dict[str, Any]:
        self._scan.cache_clear()
        return describing.describe_scan(self._store, self._scan(asked.key))

    def _layer(self, asked: _Query) -> dict[str, Any]:
        return describing.describe_layer(self._scan(asked.key), self._scan(asked.other or asked.key))

    def _label(self, asked: _Query) -> list[int] | None:
        return describing.find_label(self._scan(asked.key), self._scan(asked.mask or asked.key), asked.label)

    def _voxel(self, asked: _Query) -> list[tuple[str, str]]:
        shown, at = self._scan(asked.key), (asked.slice, asked.row, asked.column)
        if any(index >= length for index, length in zip(at, shown.grid.shape, strict=True)):
            raise InputError(f"The voxel {at} is outside {shown.key}, which has the shape {shown.grid.shape}.")
        facts = [("Position, mm", describing.describe_position(shown, at))]
        facts.append(("Slice, row, column", ", ".join(map(str, at))))
        names = {"Value": asked.key, "Compared": asked.other, "Mask": asked.mask, "Predicted": asked.predicted}
        for name, key in names.items():
            if key:
                scan = self._scan(key)
                index = (*[_volume(scan, asked)] * (scan.ndim == 4), *at)
                facts.append((name, describing.describe_value(scan, self._on_shown(asked, key), index)))
        return facts

    def _slice(self, asked: _Query) -> bytes:
        view, key = self._view(asked).replace(windows=[Window.of(asked.window)]), asked.other or asked.key
        return quick_png(still(self._on_shown(asked, key), view, _volume(self._scan(key), asked)))

    def _overlay(self, asked: _Query) -> bytes:
        mask, predicted = self._on_shown(asked, asked.mask), asked.predicted and self._on_shown(asked, asked.predicted)
        volume = _volume(self._scan(asked.mask or asked.key), asked)
        return overlay_png(mask_overlay(for_overlay(self._view(asked), asked.side), mask, predicted, volume)[0])

    def _view(self, asked: _Query) -> View:
        return plane_view(self._scan(asked.key).grid, asked.axis).replace(slices=[asked.slice])

    def _on_shown(self, asked: _Query, key: str | None) -> Volume:
        shown, scan = self._scan(asked.key), self._scan(key or asked.key)
        return placed(self._slabs.volume(scan), placement(shown, scan), shown.grid, labels=scan.kind == "mask")

    def _look_up(self, key: str) -> Scan:
        return self._store[checked_key(key, "KEY")]


def _volume(scan: Scan, asked: _Query) -> int:
    """A scan with fewer volumes than the shown one stays on its last."""
    return min(asked.volume, len(scan) - 1) if scan.ndim == 4 else 0


def view_server(store: Path | str, key: str | None = None, port: int = 0) -> PageServer[ViewSession]:
    return PageServer(ViewSession(str(store), key), port)
