"""A store open for viewing: its page, and the routes that the page asks."""

import threading
from contextlib import suppress
from functools import lru_cache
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
from volgrid.report.shared.page_server import PageServer
from volgrid.report.shared.site import HttpReply, Site
from volgrid.report.viewer import readout
from volgrid.report.viewer.labels import middle_voxel
from volgrid.report.viewer.mask_comparison import MaskComparison, pairing
from volgrid.report.viewer.planes import for_overlay, plane_view
from volgrid.report.viewer.scan_description import describe_layer, describe_scan
from volgrid.report.viewer.served_scans import ServedScans
from volgrid.store import Scan, StoreLike
from volgrid.store import open as open_store
from volgrid.store.subset import Subset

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


class ViewerSite(Site):
    """It only reads. Opening a scan looks it up again, so one that was written meanwhile is seen."""

    def __init__(self, store: StoreLike, key: str | None = None, subset: Subset | None = None) -> None:
        opened = open_store(store)
        self._title = opened.url if opened is store else str(store)
        self._first = key
        self._scans = ServedScans(opened, subset or Subset())
        self._scan = lru_cache(maxsize=64)(self._scans.__getitem__)
        self._slabs = SlabCache()
        self._comparison = lru_cache(maxsize=8)(MaskComparison)
        self._comparing = threading.Lock()
        if key is not None:
            self._scan(key)  # so that a wrong key is refused before the server starts

    def get(self, route: str, query: dict[str, str]) -> HttpReply | None:
        if route == "":
            data = {"key": self._first}
            return HttpReply.text(page("viewer/viewer.html", _ASSETS, data, served=True, title=self._title), "html")
        if route == "scans":
            return HttpReply.json(self._scans.listing())
        descriptions = {
            "scan": self._opened,
            "layer": self._layer,
            "label": self._label,
            "voxel": self._voxel,
            "agreement": self._agreement,
        }
        pictures = {"slice": self._slice, "overlay": self._overlay, "hot": self._hot, "likely": self._probabilities}
        if route not in descriptions and route not in pictures:
            return None
        asked = msgspec.convert(query, _Query, strict=False)
        if route in descriptions:
            return HttpReply.json(descriptions[route](asked))
        return HttpReply(pictures[route](asked), "image/png")

    def _opened(self, asked: _Query) -> dict[str, Any]:
        previous = None
        with suppress(InputError):  # it has been removed
            previous = self._scan(asked.previous) if asked.previous else None
        self._scan.cache_clear()
        return describe_scan(self._scans, self._scan(asked.key), previous)

    def _layer(self, asked: _Query) -> dict[str, Any]:
        return describe_layer(self._scans, self._scan(asked.key), self._scan(asked.other or asked.key))

    def _label(self, asked: _Query) -> list[int] | None:
        """A voxel where a prediction gets those labels most wrong, or else one in that `part` of them."""
        mask = self._scan(asked.mask or asked.key)
        values = None if asked.label == "all" else [int(value) for value in asked.label.split(",")]
        voxel = None
        if asked.predicted:
            voxel = self._compared(asked).worst_voxel(values, merged=asked.merged)
        if voxel is None:
            voxel = middle_voxel(mask, values, asked.part)
        if voxel is None:
            return None
        on_shown = placement(mask, self._scan(asked.key)) @ [*voxel, 1]
        return np.rint(on_shown[:3]).astype(int).tolist()

    def _agreement(self, asked: _Query) -> list[dict[str, int]]:
        return self._compared(asked).labels()

    def _compared(self, asked: _Query) -> MaskComparison:
        mask, predicted = self._scan(asked.mask or asked.key), self._scan(asked.predicted or asked.key)
        with self._comparing:  # so that two requests read the masks once
            return self._comparison(mask, predicted, _volume(mask, asked))

    def _voxel(self, asked: _Query) -> list[tuple[str, str]]:
        shown = self._scan(asked.key)
        at = (asked.slice, asked.row, asked.column)
        if any(index >= length for index, length in zip(at, shown.grid.shape, strict=True)):
            raise InputError(f"The voxel {at} is outside {shown.key}, which has the shape {shown.grid.shape}.")
        facts = []
        if shown.grid.has_spacing:
            facts.append(("Position, mm", readout.position_text(shown, at)))
        facts.append(("Slice, row, column", ", ".join(map(str, at))))
        layers = {
            "Value": asked.key,
            "Mask": asked.mask,
            "Predicted": asked.predicted,
            "Compared": asked.other,
            "Its mask": asked.other_mask,
        }
        for heading, key in layers.items():
            if key:
                scan = self._scan(key)
                value = readout.value_at(self._on_shown(asked, key), _volume(scan, asked), at)
                facts.append((heading, readout.value_text(scan, value)))
        if asked.probabilities:
            source = self._on_shown(asked, asked.probabilities)
            source.require(shown.grid, max(asked.channel, 0))
            facts.append(("Probability", readout.probability_text(source, asked.channel, at)))
        return facts

    def _slice(self, asked: _Query) -> bytes:
        return quick_png(self._grey(asked))

    def _hot(self, asked: _Query) -> bytes:
        return overlay_png(self._grey(asked), HOT)

    def _grey(self, asked: _Query) -> NDArray[np.uint8]:
        view = self._view(asked).replace(windows=[Window.of(asked.window)])
        key = asked.other or asked.key
        return frames(self._on_shown(asked, key), view, volume=_volume(self._scan(key), asked))[0]

    def _probabilities(self, asked: _Query) -> bytes:
        source = self._on_shown(asked, asked.probabilities)
        return overlay_png(probability_codes(source, self._view(asked), asked.channel, asked.threshold), LIKELY)

    def _overlay(self, asked: _Query) -> bytes:
        scan = self._scan(asked.mask or asked.key)
        mask = self._on_shown(asked, asked.mask)
        view = for_overlay(self._view(asked), asked.side)
        volume = _volume(scan, asked)
        if asked.predicted:
            predicted = self._on_shown(asked, asked.predicted)
            codes = mask_overlay(view, mask, predicted, volume, pairing(scan, self._scan(asked.predicted)))
        else:
            codes = mask_overlay(view, mask, volume=volume)
        return overlay_png(codes[0])

    def _view(self, asked: _Query) -> View:
        return plane_view(self._scan(asked.key).grid, asked.axis).replace(slices=[asked.slice])

    def _on_shown(self, asked: _Query, key: str | None) -> Renderable:
        shown, scan = self._scan(asked.key), self._scan(key or asked.key)
        return placed(self._slabs.volume(scan), placement(shown, scan), shown.grid, labels=scan.kind == "mask")


def _volume(scan: Scan, asked: _Query) -> int:
    """A scan with fewer volumes than the shown one stays on its last."""
    return min(asked.volume, len(scan) - 1) if scan.ndim == 4 else 0


def view_server(
    store: StoreLike, key: str | None = None, port: int = 0, subset: Subset | None = None
) -> PageServer[ViewerSite]:
    return PageServer(ViewerSite(store, key, subset), port)
