"""What the viewer shows for an item."""

from dataclasses import dataclass, field

import msgspec
import polars as pl

from volgrid.geometry import View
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
    def of(cls, label: str, view: View, frames: list[str | None] | None = None, *, companion: bool = False) -> "Panel":
        """Without `frames`, all are blank."""
        frames = frames or [None] * len(view)
        return cls(label, view.size, frames, view.sides, companion, patient_sides(view))


@dataclass(slots=True)
class Scene:
    """`source` is the key and the view that an item's boxes lie on, if there are pictures of it."""

    panels: list[Panel] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    source: tuple[str, View] | None = None
    series: list[str] = field(default_factory=list)
    """The keys of the scans that are shown through that view, where there are several."""
    boxes: pl.DataFrame | None = None
    """The item's boxes, where the panel is not what they were drawn on."""
