"""What a notebook shows for a store, a scan and a run."""

from itertools import islice

import numpy as np

from volgrid.geometry import Boxes, View
from volgrid.render import frames, png
from volgrid.report.shared.captions import spacing_text
from volgrid.report.shared.templating import data_url, fill
from volgrid.runs import Run
from volgrid.runs.display import score_rows
from volgrid.store import Scan, Store

_MOST_SCANS = 20
_FRAMES = 5
_SIDE = 176


def store_html(store: Store) -> str:
    rows = [_scan_row(store[key]) for key in islice(store, _MOST_SCANS)]
    caption = f"{store.url}: {len(store):,} scans of {len(store.subjects):,} subjects"
    notes = []
    if len(store) > len(rows):
        notes.append(f"… and {len(store) - len(rows):,} more, which `volgrid ls` lists and `store.describe()` sums up.")
    headings = ["Key", "Kind", "Date", "Shape", "Type", "Spacing, mm", "Orientation"]
    return fill("shared/preview.html", caption=caption, headings=headings, rows=rows, pictures=[], notes=notes)


def _scan_row(scan: Scan) -> list[object]:
    shape = "×".join(map(str, scan.shape))
    spacing = spacing_text(scan.grid)
    date = "" if scan.date is None else scan.date
    return [scan.key, scan.kind, date, shape, scan.dtype, spacing, scan.grid.axis_codes or "none"]


def scan_html(scan: Scan) -> str:
    """A few slices with their annotations: of those that have a box or a mask's parts, if any do."""
    boxes = scan.boxes
    view = _few_slices(scan, boxes if len(boxes) else scan.components)
    drawn = frames(scan, view, boxes=boxes if len(boxes) else None)
    pictures = [
        (f"slice {at}", data_url(png(frame), "image/png")) for at, frame in zip(view.slices, drawn, strict=True)
    ]
    notes = [_orientation_note(view)]
    if scan.ndim == 4:
        notes.append(f"This is volume 0 of 0 to {len(scan) - 1}.")
    return fill("shared/preview.html", caption=repr(scan), headings=[], rows=[], pictures=pictures, notes=notes)


def _few_slices(scan: Scan, marks: Boxes) -> View:
    """Spread evenly over the slices that have a mark, or over all if none has."""
    view = View.of(scan.grid, size=_SIDE)
    candidates = np.unique(view.to_frames(marks).frame) - 1
    if not len(candidates):
        candidates = np.arange(len(view))
    parts = np.array_split(candidates, min(_FRAMES, len(candidates)))
    middles = [part[len(part) // 2] for part in parts]
    return view.replace(slices=[view.slices[at] for at in middles])


def _orientation_note(view: View) -> str:
    sides = view.sides
    if not sides:
        return "The scan has no orientation, so its sides are unknown."
    return f"{str(view.plane).capitalize()}. The left edge is the patient's {sides.left}, and the top is {sides.top}."


def run_html(run: Run) -> str:
    summary = run.summary
    headings, rows = score_rows(summary)
    statuses = ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in summary["statuses"].items() if count)
    notes = [f"Answers: {statuses}.", *summary["notes"]]
    return fill("shared/preview.html", caption=repr(run), headings=headings, rows=rows, pictures=[], notes=notes)
