"""The stacks of frames that the viewer shows for an item."""

import json
from collections.abc import Hashable
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from volgrid.asking import Picture
from volgrid.asking.questions.series import series_caption, shown_series
from volgrid.asking.turns import Inquiry
from volgrid.asking.wording import Wording
from volgrid.errors import InputError, VolgridError
from volgrid.formats.scans.volume import ReadOptions
from volgrid.geometry import Boxes, View
from volgrid.render.series import seen_through
from volgrid.report.runs.companions import companion_stack, companions, known_placement
from volgrid.report.runs.items import RunItems
from volgrid.report.runs.mask_cases import image_under, label_values, mask_case, pairing_of
from volgrid.report.runs.pictures import FrameStack, PictureCache, ServedPictures, scan_stack
from volgrid.report.runs.scenes import Panel, Scene
from volgrid.report.runs.sources import Sources
from volgrid.scoring.suite import Suite

NO_STORE = "No store was given, so the frames are blank. Add --store to see the scans."
NO_ROOM = "Some pictures are left out to keep the file small. Raise --picture-mb, or use `volgrid review`."
NO_EVIDENCE = "The answers do not record any pictures for this item, as `volgrid ask` does."
NO_IMAGES = "To see the image file that this item names, give its folder with --images."
_MOST_BLANK_FRAMES = 1000
_MOST_COMPANIONS = 5


class _ScanPicture(NamedTuple):
    """A picture that a model was shown, cut from a stored scan."""

    label: str | None
    key: str
    view: View

    def stack(self) -> Hashable:
        """Equal for pictures that can follow each other in one panel."""
        return self.label, self.key, self.view.size, self.view.sides


class SceneBuilder:
    """What cannot be shown becomes a note on the item."""

    def __init__(self, sources: Sources, pictures: PictureCache | ServedPictures) -> None:
        self._sources = sources
        self._finder = sources.finder
        self._pictures = pictures

    def build(self, items: RunItems, row: int) -> Scene:
        scene = Scene()
        suite = items.suite
        item = items.table.row(row, named=True)
        boxes = items.boxes_of(row)
        try:
            if suite.shows_masks:
                self._add_masks(scene, item, items.store, items.read_options)
            elif suite.shows_scan or len(boxes):
                self._add_shown(scene, suite, item, boxes)
            else:
                self._add_evidence(scene, self._evidence(scene, suite, item))
        except (VolgridError, FileNotFoundError) as error:
            scene.notes.append(str(error))
        if len(boxes) and not scene.panels:
            scene.panels.append(_blank(item, boxes))
        return scene

    def add_companions(self, scene: Scene) -> None:
        if self._finder is None or scene.source is None:
            return
        key, view = scene.source
        store = self._finder.store
        shown = store[key]
        others = [other for other in companions(store, shown) if other.key not in scene.series]
        placed = [(other, known_placement(shown, view.grid, other)) for other in others]
        aligned = [(other, matrix) for other, matrix in placed if matrix is not None]
        for other, matrix in aligned[:_MOST_COMPANIONS]:
            stack = companion_stack(self._sources.slabs.volume(other), matrix, view)
            if names := self._names(scene, (other.key, key, view), stack):
                scene.panels.append(Panel.of(other.key.partition("/")[2], view, names, companion=True))
        apart = sum(matrix is None and other.grid.oriented for other, matrix in placed)
        if apart and shown.grid.oriented:  # nothing else can be registered
            scene.notes.append(
                f"{apart} more of this subject's scans can be shown beside this one after `volgrid ingest --register`."
            )

    def _add_masks(self, scene: Scene, item: dict[str, Any], store: str | None, options: ReadOptions) -> None:
        if store:
            store = self._sources.store_url or store  # it may have moved since the scoring
        case = mask_case(item, store, options)
        panel = Panel.of(item.get("case") or item["item_id"], case.view)
        panel.captions = [f"Slice {at}" for at in case.view.slices]
        panel.start = case.start
        panel.marked = case.marked
        source = (
            store,
            options,
            item["reference_volume"],
            item["predicted_volume"],
            label_values(item),
            pairing_of(item),
        )
        panel.overlays = self._names(scene, source, case.overlays)
        scene.panels.append(panel)
        background = image_under(item, case.view, self._sources, options)
        if background is None:
            scene.notes.append("No image was found for the masks. Give the scans with --store, or --images DIR.")
            return
        name, image, view = background
        panel.frames = self._names(scene, (name, view), scan_stack(image, view)) or panel.frames

    def _add_shown(self, scene: Scene, suite: Suite, item: dict[str, Any], boxes: pl.DataFrame) -> None:
        name = item.get("key") or item.get("volume_id") or item["item_id"]
        key = self._finder.key(name) if self._finder else None
        view = self._view(suite, item, key, boxes)
        if key is None:
            scene.notes.append(self._missing_scan_note(name))
        if view is None:
            return
        _require_fit(view, item, boxes)
        if view.array:
            readable = _for_reading(view)
            scene.boxes = _carried(boxes, view, readable)
            view = readable
        if key and (item.get("prior") or item.get("sequences")):
            self._add_series(scene, item, key, view)
            return
        panel = Panel.of(key or name, view)
        scene.panels.append(panel)
        if key is None:
            return
        if names := self._scan_frames(scene, key, view):
            panel.frames = names
            scene.source = (key, view)

    def _add_series(self, scene: Scene, item: dict[str, Any], key: str, view: View) -> None:
        """A panel for each series that the model was shown, in the same order."""
        sequences = item["sequences"].split(",") if item.get("sequences") else None
        for series in shown_series(key, item.get("prior"), sequences):
            panel = Panel.of(series_caption(series, item.get("days")), view)
            scene.panels.append(panel)
            scene.series.append(series.key)
            if self._finder is None or series.key not in self._finder.store:
                scene.notes.append(self._missing_scan_note(series.key))
                continue
            shown, other = self._finder.store[key], self._finder.store[series.key]
            stack = scan_stack(*seen_through(view, shown, other, self._sources.slabs.volume(other)))
            if names := self._names(scene, ("series", series.key, key, view), stack):
                panel.frames = names
                scene.source = (key, view)

    def _view(self, suite: Suite, item: dict[str, Any], key: str | None, boxes: pl.DataFrame) -> View | None:
        if item.get("view"):
            return View.from_dict(json.loads(item["view"]))
        if self._finder is None or key is None:
            return None
        if _are_3d(boxes):
            return View.stored(self._finder.store[key].grid)
        return suite.view(item, key, self._finder)

    def _evidence(self, scene: Scene, suite: Suite, item: dict[str, Any]) -> list[dict[str, Any]]:
        """What `ask` recorded or, if that is nothing or has moved, what the item names in the user's sources."""
        recorded = json.loads(item.get("evidence") or "null")
        if recorded is not None and all(Path(one["path"]).is_file() for one in recorded if "path" in one):
            return recorded
        images = self._sources.images
        named = suite.evidence(item, Inquiry(Path("The run"), Wording(), self._sources.store_url, images))
        found = [one.to_dict() for one in named if images or not one.path]
        if not found:
            found = recorded or []
        if not found and suite.reads_tables:
            scene.notes.append(NO_IMAGES if named else NO_EVIDENCE)
        return found

    def _add_evidence(self, scene: Scene, evidence: list[dict[str, Any]]) -> None:
        """Pictures of one scan under one label make one stack."""
        for one in evidence:
            if "path" in one:
                self._add_image_file(scene, Path(one["path"]), one.get("label"))
        of_scans = [
            _ScanPicture(one.get("label"), one["key"], _for_reading(View.from_dict(one["view"])))
            for one in evidence
            if "key" in one and "view" in one
        ]
        for _, alike in groupby(of_scans, _ScanPicture.stack):
            self._add_stack(scene, list(alike))

    def _add_image_file(self, scene: Scene, path: Path, label: str | None) -> None:
        if not path.is_file():
            scene.notes.append(f"The image {path.name} was not found. Give its folder with --images.")
            return
        pixels = Picture.read(path).pixels
        height, width = pixels.shape[:2]
        if names := self._names(scene, path, FrameStack(1, lambda _: pixels)):
            scene.panels.append(Panel(label or path.name, (width, height), names))

    def _add_stack(self, scene: Scene, pictures: list[_ScanPicture]) -> None:
        parts = [Panel.of(one.key, one.view, self._scan_frames(scene, one.key, one.view)) for one in pictures]
        names = [name for part in parts for name in part.frames]
        places = [place for part in parts for place in part.places or ()]
        label, key, view = pictures[0]
        scene.panels.append(Panel(label or key, view.size, names, view.sides, places=places or None))

    def _scan_frames(self, scene: Scene, key: str, view: View) -> list[str | None] | None:
        if self._finder is None or key not in self._finder.store:
            scene.notes.append(self._missing_scan_note(key))
            return None
        scan = self._finder.store[key]
        if scan.registration and not scan.grid.matches(view.grid):
            scan = scan.aligned
        return self._names(scene, (key, view), scan_stack(self._sources.slabs.volume(scan), view))

    def _missing_scan_note(self, name: str) -> str:
        return f"The store has no scan {name!r}. Check --store." if self._finder else NO_STORE

    def _names(self, scene: Scene, source: Hashable, stack: FrameStack) -> list[str | None] | None:
        names = self._pictures.add(source, stack)
        if names is None:
            scene.notes.append(NO_ROOM)
            return None
        return list(names)


def _are_3d(boxes: pl.DataFrame) -> bool:
    return not boxes.is_empty() and boxes["z1"].count() > 0


def _for_reading(view: View) -> View:
    """A model's array may be stretched or on its side, so the scan's own slices stand in for it."""
    return View.of(view.grid, window=view.windows) if view.array else view


def _carried(boxes: pl.DataFrame, source: View, target: View) -> pl.DataFrame:
    """3D boxes from one view to another of the same scan, without those that lie outside it."""
    if not len(boxes):
        return boxes
    names = ["x1", "y1", "z1", "x2", "y2", "z2"]
    moved = target.to_volume(source.to_voxels(Boxes(boxes.select(names).to_numpy(), item=np.arange(len(boxes)))))
    return boxes[np.asarray(moved.item)].with_columns(pl.DataFrame(moved.corners.round(3), names, orient="row"))


def _require_fit(view: View, item: dict[str, Any], boxes: pl.DataFrame) -> None:
    """Boxes on any picture but their own would point at the wrong anatomy."""
    size = item.get("image_width"), item.get("image_height")
    frame = f"the scan's frames are {view.size[0]}×{view.size[1]}, so the scan is not shown"
    if size[0] is not None and size != view.size:
        raise InputError(f"The item's image is {size[0]:g}×{size[1]:g} and {frame}. Give the item its view.")
    wanted = boxes.filter(side="reference") if len(boxes) else boxes
    if len(wanted) and ((wanted["x1"] > view.size[0]) | (wanted["y1"] > view.size[1])).any():
        raise InputError(f"A reference box is outside the picture: {frame}. Give the item its view.")
    unframed = not wanted.is_empty() and not _are_3d(wanted) and not wanted["frame"].max()
    about_one_slice = item.get("level") == "image" and "slice_num" in item
    if len(view) > 1 and (unframed or about_one_slice):
        raise InputError("The item does not say which slice it is about, so the scan is not shown. Give it a frame.")


def _blank(item: dict[str, Any], boxes: pl.DataFrame) -> Panel:
    """Where the image's size is unknown, a square that holds the boxes stands in."""
    reach = float(boxes.select(pl.max_horizontal("x2", "y2").clip(1, 16_384).max()).item()) * 1.15
    last = int(boxes.select(pl.max_horizontal("frame", pl.col("z2").ceil()).clip(1, _MOST_BLANK_FRAMES).max()).item())
    size = item.get("image_width") or reach, item.get("image_height") or reach
    label = "Blank frames" if item.get("image_width") else "Blank frames, of unknown size"
    frame_count = 1 if item.get("level") == "image" else last
    return Panel(label, size, [None] * frame_count)
