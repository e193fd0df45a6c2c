"""What the viewer shows for an item, and where its pictures come from."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from volgrid.asking.scan_finder import ScanFinder
from volgrid.errors import InputError
from volgrid.geometry import View
from volgrid.render.pictures import frames
from volgrid.render.placing import upright
from volgrid.render.slabs import SlabCache
from volgrid.render.stills import only_frame
from volgrid.render.volumes import Renderable
from volgrid.report.runs.pictures import FrameStack
from volgrid.report.shared.captions import patient_sides


class Panel(msgspec.Struct):
    """A frame is a picture's name, or None if blank. `sides` are at the left, right, top and bottom, where known.

    Each frame may have a mask's overlay, a caption, and a place in the patient. `start` is the frame to open on,
    and `marked` the x1, y1, x2, y2 round its masks.
    """

    label: str
    size: tuple[float, float]
    frames: list[str | None]
    sides: tuple[str, ...] | None = None
    companion: bool = False
    places: list[str] | None = None
    overlays: list[str | None] | None = None
    captions: list[str] | None = None
    start: int | None = None
    marked: list[int] | None = None

    @classmethod
    def of(cls, label: str, view: View, frames: list[str | None] | None = None, **more: Any) -> "Panel":
        return cls(label, view.size, frames or [None] * len(view), view.sides, places=patient_sides(view), **more)


@dataclass(slots=True)
class Scene:
    """An item's boxes lie on the first panel. `source` is the key and view of that panel, if it has pictures."""

    panels: list[Panel] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    source: tuple[str, View] | None = None
    boxes: pl.DataFrame | None = None
    """The item's boxes, where the panel is not what they were drawn on."""


class Sources:
    """The store and the folder of images that the user named, if any."""

    def __init__(self, store: Path | str | None, images: Path | str | None) -> None:
        self.finder, self.slabs = None if store is None else ScanFinder(str(store)), SlabCache(256 << 20)
        self.images = None if images is None else Path(images)
        if self.images and not self.images.is_dir():
            raise InputError(f"{self.images} is not a folder. Give --images the folder that holds the images.")


def scan_stack(source: Renderable, view: View) -> FrameStack:
    source.require(view.grid, 0)
    source, view = upright(source, view)
    return FrameStack(len(view), lambda at: frames(source, only_frame(view, at))[0])
