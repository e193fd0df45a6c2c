"""A store open for viewing: its page, and the routes that the page asks."""

import threading
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.geometry import View, Window
from volgrid.render.heat import HOT, LIKELY, probability_codes
from volgrid.render.masks import mask_overlay
from volgrid.render.pictures import frames
from volgrid.render.placing import placed, placement
from volgrid.render.slabs import SlabCache
from volgrid.render.stills import overlay_png, quick_png
from volgrid.render.volumes import Renderable
from volgrid.report.shared.page import page
from volgrid.report.shared.server import HttpReply, PageServer, Site
from volgrid.report.viewer import describing
from volgrid.report.viewer.labels import MaskComparison, middle_voxel, pairing
from volgrid.report.viewer.planes import for_overlay, plane_view
from volgrid.store import Scan
from volgrid.store import open as open_store
from volgrid.store.keys import checked_key

_SCRIPTS = ("scans", "place", "layers", "plane", "labels", "controls", "viewer", "main")
_ASSETS = ["viewer/viewer.css", *(f"viewer/{name}.js" for name in _SCRIPTS)]

Index = Annotated[int, msgspec.Meta(ge=0)]


class _Query(msgspec.Struct, forbid_unknown_fields=True, rename="camel"):
    """`key` is the shown scan, `previous` the one before, and the other scans are laid on it.

    A plane is named by its `axis`. `label` is labels with commas between them, or "all", and `merged` makes them one.
    """

    key: str
    previous: str | None = None
    other: str | None = None
    mask: str | None = None
    predicted: str | None = None
    other_mask: str | None = None
    probabilities: str | None = None
    channel: Annotated[int, msgspec.Meta(ge=-1)] = 0
    threshold: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.5
    volume: Index = 0
    axis: Annotated[int, msgspec.Meta(ge=0, le=2)] = 0
    slice: Index = 0
    row: Index = 0
    column: Index = 0
    label: Annotated[str, msgspec.Meta(pattern=r"^(all|-?[0-9]{1,10}(,-?[0-9]{1,10})*)$")] = "1"
    merged: bool = False
    part: Index = 0
    window: str = "volume"
    side: Annotated[int, msgspec.Meta(ge=1, le=2048)] = 512


class ViewSession(Site):
    """It only reads. Opening a scan looks it up again, so one that was written meanwhile is seen."""

    def __init__(self, address: str, key: str | None = None) -> None:
        self._address, self._store, self._first, self._slabs = address, open_store(address), key, SlabCache()
        self._scan = lru_cache(maxsize=64)(self._look_up)
        self._comparison, self._comparing = lru_cache(maxsize=8)(MaskComparison), threading.Lock()
        if key is not None:
            self._scan(key)

    def get(self, route: str, query: dict[str, str]) -> HttpReply | None:
        if route == "":
            data = {"key": self._first}
            return HttpReply.text(page("viewer/viewer.html", _ASSETS, data, served=True, title=self._address), "html")
        if route == "scans":
            return HttpReply.json(describing.describe_store(self._store))
        about = {
            "scan": self._opened,
            "layer": self._layer,
            "label": self._label,
            "voxel": self._voxel,
            "agreement": self._agreement,
        }
        pictures = {"slice": self._slice, "overlay": self._overlay, "hot": self._hot, "likely": self._probabilities}
        if route not in (*about, *pictures):
            return None
        asked = msgspec.convert(query, _Query, strict=False)
        return HttpReply.json(about[route](asked)) if route in about else HttpReply(pictures[route](asked), "image/png")

    def _opened(self, asked: _Query) -> dict[str, Any]:
        previous = None
        with suppress(InputError):  # it has been removed
            previous = self._scan(asked.previous) if asked.previous else None
        self._scan.cache_clear()
        return describing.describe_scan(self._store, self._scan(asked.key), previous)

    def _layer(self, asked: _Query) -> dict[str, Any]:
        return describing.describe_layer(self._store, self._scan(asked.key), self._scan(asked.other or asked.key))

    def _label(self, asked: _Query) -> list[int] | None:
        """A voxel where a prediction gets those labels most wrong, or else one in that `part` of them."""
        mask, values = self._scan(asked.mask or asked.key), None
        if asked.label != "all":
            values = [int(value) for value in asked.label.split(",")]
        voxel = self._compared(asked).worst_voxel(values, merged=asked.merged) if asked.predicted else None
        if (voxel := voxel or middle_voxel(mask, values, asked.part)) is None:
            return None
        return np.rint(placement(mask, self._scan(asked.key)) @ [*voxel, 1])[:3].astype(int).tolist()

    def _agreement(self, asked: _Query) -> list[dict[str, int]]:
        return self._compared(asked).labels()

    def _compared(self, asked: _Query) -> MaskComparison:
        mask, predicted = self._scan(asked.mask or asked.key), self._scan(asked.predicted or asked.key)
        with self._comparing:  # so that two requests read the masks once
            return self._comparison(mask, predicted, _volume(mask, asked))

    def _voxel(self, asked: _Query) -> list[tuple[str, str]]:
        shown, at = self._scan(asked.key), (asked.slice, asked.row, asked.column)
        if any(index >= length for index, length in zip(at, shown.grid.shape, strict=True)):
            raise InputError(f"The voxel {at} is outside {shown.key}, which has the shape {shown.grid.shape}.")
        facts = [("Position, mm", describing.describe_position(shown, at))] if shown.grid.has_spacing else []
        facts.append(("Slice, row, column", ", ".join(map(str, at))))
        names = {"Value": asked.key, "Mask": asked.mask, "Predicted": asked.predicted}
        for name, key in (names | {"Compared": asked.other, "Its mask": asked.other_mask}).items():
            if key:
                value = describing.value_at(self._on_shown(asked, key), _volume(self._scan(key), asked), at)
                facts.append((name, describing.describe_value(self._scan(key), value)))
        if asked.probabilities:
            (source := self._on_shown(asked, asked.probabilities)).require(shown.grid, max(asked.channel, 0))
            value = describing.value_at(source, max(asked.channel, 0), at)
            facts.append(
                ("Probability", "–" if np.isnan(value) else f"{1 - value if asked.channel < 0 else value:.3f}")
            )
        return facts

    def _slice(self, asked: _Query) -> bytes:
        return quick_png(self._grey(asked))

    def _hot(self, asked: _Query) -> bytes:
        return overlay_png(self._grey(asked), HOT)

    def _grey(self, asked: _Query) -> NDArray[np.uint8]:
        view, key = self._view(asked).replace(windows=[Window.of(asked.window)]), asked.other or asked.key
        return frames(self._on_shown(asked, key), view, volume=_volume(self._scan(key), asked))[0]

    def _probabilities(self, asked: _Query) -> bytes:
        source = self._on_shown(asked, asked.probabilities)
        return overlay_png(probability_codes(source, self._view(asked), asked.channel, asked.threshold), LIKELY)

    def _overlay(self, asked: _Query) -> bytes:
        mask, predicted = self._on_shown(asked, asked.mask), asked.predicted and self._on_shown(asked, asked.predicted)
        scan, view = self._scan(asked.mask or asked.key), for_overlay(self._view(asked), asked.side)
        paired = pairing(scan, self._scan(asked.predicted)) if asked.predicted else None
        return overlay_png(mask_overlay(view, mask, predicted, _volume(scan, asked), paired)[0])

    def _view(self, asked: _Query) -> View:
        return plane_view(self._scan(asked.key).grid, asked.axis).replace(slices=[asked.slice])

    def _on_shown(self, asked: _Query, key: str | None) -> Renderable:
        shown, scan = self._scan(asked.key), self._scan(key or asked.key)
        return placed(self._slabs.volume(scan), placement(shown, scan), shown.grid, labels=scan.kind == "mask")

    def _look_up(self, key: str) -> Scan:
        return self._store[checked_key(key, "KEY")]


def _volume(scan: Scan, asked: _Query) -> int:
    """A scan with fewer volumes than the shown one stays on its last."""
    return min(asked.volume, len(scan) - 1) if scan.ndim == 4 else 0


def view_server(store: Path | str, key: str | None = None, port: int = 0) -> PageServer[ViewSession]:
    return PageServer(ViewSession(str(store), key), port)
