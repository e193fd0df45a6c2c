"""The stacks of frames that the viewer shows for an item."""

import json
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from volgrid.chat import Picture
from volgrid.errors import InputError
from volgrid.geometry import View
from volgrid.harness.scans import ScanFinder
from volgrid.harness.suite import Suite
from volgrid.render import frames
from volgrid.report.companions import companion_frames, companions, placement
from volgrid.report.pictures import PictureCache

NO_STORE = "No store was given, so the frames are blank. Add --store to see the scans."
NO_ROOM = "Some pictures are left out to keep the file small. Raise --picture-mb, or use `volgrid review`."
_MOST_BLANK_FRAMES = 1000
_MOST_COMPANIONS = 5


class Panel(msgspec.Struct):
    """A frame is a picture's name, or None if blank. `sides` are at the left, right, top and bottom, where known."""

    label: str
    size: tuple[float, float]
    frames: list[str | None]
    sides: tuple[str, ...] | None = None
    companion: bool = False


@dataclass(slots=True)
class Scene:
    """An item's boxes lie on the first panel. `source` is the key and view of that panel, if it has pictures."""

    panels: list[Panel] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    source: tuple[str, View] | None = None


class SceneBuilder:
    """What cannot be shown becomes a note on the item."""

    def __init__(self, finder: ScanFinder | None, cache: PictureCache) -> None:
        self._finder, self._cache = finder, cache

    def build(self, suite: Suite, item: dict[str, Any], boxes: pl.DataFrame) -> Scene:
        scene = Scene()
        try:
            if suite.shows_scan or len(boxes):
                self._add_shown(scene, suite, item, boxes)
            else:
                self._add_evidence(scene, json.loads(item.get("evidence") or "[]"))
        except InputError as error:
            scene.notes.append(str(error))
        if len(boxes) and not scene.panels:
            scene.panels.append(_blank(item, boxes))
        return scene

    def add_companions(self, scene: Scene) -> None:
        if self._finder is None or scene.source is None:
            return
        (key, view), store = scene.source, self._finder.store
        shown = store[key]
        placed = [(other, placement(shown, view.grid, other)) for other in companions(store, shown)]
        aligned = [(other, matrix) for other, matrix in placed if matrix is not None]
        for other, matrix in aligned[:_MOST_COMPANIONS]:
            if names := self._names(scene, (other.key, key, view), partial(companion_frames, other, matrix, view)):
                scene.panels.append(Panel(other.key.partition("/")[2], view.size, names, view.sides, companion=True))
        if apart := len(placed) - len(aligned):
            scene.notes.append(
                f"{apart} more of this subject's scans can be shown beside this one after `volgrid ingest --register`."
            )

    def _add_shown(self, scene: Scene, suite: Suite, item: dict[str, Any], boxes: pl.DataFrame) -> None:
        name = item.get("key") or item.get("volume_id") or item["item_id"]
        key = self._finder.key(name) if self._finder else None
        view = self._view(suite, item, key, boxes)
        if key is None:
            scene.notes.append(f"The store has no scan {name!r}. Check --store." if self._finder else NO_STORE)
        if view is not None:
            _require_fit(view, item, boxes)
            scene.panels.append(panel := Panel(key or name, view.size, [None] * len(view), view.sides))
            if key and (names := self._scan_frames(scene, key, view)):
                panel.frames, scene.source = names, (key, view)

    def _view(self, suite: Suite, item: dict[str, Any], key: str | None, boxes: pl.DataFrame) -> View | None:
        solid = len(boxes) and boxes["z1"].count()
        if item.get("view") and not solid:
            return View.from_dict(json.loads(item["view"]))
        if self._finder is None or key is None:
            return None
        if solid:
            return View.stored(self._finder.store[key].grid)
        return suite.view(item, key, self._finder)

    def _add_evidence(self, scene: Scene, evidence: list[dict[str, Any]]) -> None:
        """Pictures of one scan under one label make one stack."""
        if not evidence:
            scene.notes.append("The answers do not record any pictures for this item, as `volgrid ask` does.")
        for one in (one for one in evidence if "path" in one):
            path = Path(one["path"])
            if not path.is_file():
                scene.notes.append(f"The image {path.name} is no longer where it was when the model was asked.")
            elif names := self._names(scene, path, lambda path=path: [Picture.read(path).pixels]):  # type: ignore[misc]
                height, width = Picture.read(path).pixels.shape[:2]
                scene.panels.append(Panel(one.get("label") or path.name, (width, height), names))
        cut = [
            (one.get("label"), one["key"], View.from_dict(one["view"]))
            for one in evidence
            if {"key", "view"} <= set(one)
        ]
        for (label, key, size, sides), alike in groupby(cut, lambda one: (*one[:2], one[2].size, one[2].sides)):
            stacks = (self._scan_frames(scene, key, view) or [None] * len(view) for *_, view in alike)
            scene.panels.append(Panel(label or key, size, [name for stack in stacks for name in stack], sides))

    def _scan_frames(self, scene: Scene, key: str, view: View) -> list[str | None] | None:
        if self._finder is None or key not in self._finder.store:
            scene.notes.append(f"The store has no scan {key!r}. Check --store." if self._finder else NO_STORE)
            return None
        if not (scan := self._finder.store[key]).grid.matches(view.grid):
            scan = scan.aligned if scan.registration else scan
        return self._names(scene, (key, view), partial(frames, scan, view))

    def _names(self, scene: Scene, source: Hashable, draw: Callable[[], Any]) -> list[str | None] | None:
        if (names := self._cache.add(source, draw)) is None:
            scene.notes.append(NO_ROOM)
            return None
        return list(names)


def _require_fit(view: View, item: dict[str, Any], boxes: pl.DataFrame) -> None:
    """Boxes on any picture but their own would point at the wrong anatomy."""
    size = item.get("image_width"), item.get("image_height")
    frame = f"the scan's frames are {view.size[0]}×{view.size[1]}, so the scan is not shown"
    if size[0] is not None and size != view.size:
        raise InputError(f"The item's image is {size[0]:g}×{size[1]:g} and {frame}. Give the item its view.")
    wanted = boxes.filter(side="reference") if len(boxes) else boxes
    if len(wanted) and ((wanted["x1"] > view.size[0]) | (wanted["y1"] > view.size[1])).any():
        raise InputError(f"A reference box is outside the picture: {frame}. Give the item its view.")
    unframed = len(wanted) and not wanted["z1"].count() and not wanted["frame"].max()
    if len(view) > 1 and (unframed or (item.get("level") == "image" and "slice_num" in item)):
        raise InputError("The item does not say which slice it is about, so the scan is not shown. Give it a frame.")


def _blank(item: dict[str, Any], boxes: pl.DataFrame) -> Panel:
    """Where the image's size is unknown, a square that holds the boxes stands in."""
    reach = float(boxes.select(pl.max_horizontal("x2", "y2").clip(1, 16_384).max()).item()) * 1.15
    last = int(boxes.select(pl.max_horizontal("frame", pl.col("z2").ceil()).clip(1, _MOST_BLANK_FRAMES).max()).item())
    size = item.get("image_width") or reach, item.get("image_height") or reach
    label = "Blank frames" if item.get("image_width") else "Blank frames, of unknown size"
    return Panel(label, size, [None] * (1 if item.get("level") == "image" else last))
