"""Another visit or sequence through a scan's view, so that each frame shows the same anatomy in both."""

from volgrid.errors import InputError
from volgrid.geometry import View, Window
from volgrid.render.placing import placement, upright
from volgrid.render.volumes import Renderable
from volgrid.store import Scan, require_placed
from volgrid.store.keys import session_of, subject_of

_ABSOLUTE_UNITS = ("HU", "SUV")


def require_one_view(shown: Scan, other: Scan) -> None:
    """Raises InputError unless `other` is known to be aligned with `shown`."""
    if subject_of(shown.key) != subject_of(other.key):
        raise InputError(f"{other.key} and {shown.key} are of different subjects. Show scans of one.")
    require_placed(other, shown)
    if session_of(shown.key) != session_of(other.key) and not shown.grid.oriented:
        raise InputError(
            f"{other.key} and {shown.key} have no orientation, so nothing says that the visits are aligned. Ingest "
            "them from files that have one, such as DICOM or NIfTI, with --register."
        )


def seen_through(view: View, shown: Scan, other: Scan, voxels: Renderable | None = None) -> tuple[Renderable, View]:
    """What to render, and with which view, to see `other` where the `view` of `shown` looks.

    `voxels` are those of `other`, if the caller keeps them in a cache.
    """
    source = voxels or Renderable.of(other)
    if other.key == shown.key:
        return source, view
    require_one_view(shown, other)
    Renderable.of(shown).require(view.grid, 0)
    view = view.replace(windows=[_window_for(window, shown, other) for window in view.windows])
    if view.array is None:
        return upright(source, view, placement(shown, other))

    from volgrid.geometry.resampling import resample

    return Renderable(resample(other, other.placed, shown.placed, "linear"), grid=view.grid), view


def _window_for(window: Window, shown: Scan, other: Scan) -> Window:
    """Values serve only their own modality. Percentiles are each scan's own, unless both are in one absolute unit."""
    if window.kind == "values" and other.modality != shown.modality:
        window = Window.of("volume")
    if window.kind != "volume":
        return window
    are_comparable = other.units == shown.units and shown.units in _ABSOLUTE_UNITS
    low, high = Renderable.of(shown if are_comparable else other).ends(window)
    return Window.of((low, high) if low < high else "volume")
