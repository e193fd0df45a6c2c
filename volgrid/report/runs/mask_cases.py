"""An item's predicted mask against its reference, on the slices that have either."""

from glob import escape
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.formats.scans.volume import ReadOptions
from volgrid.geometry import Grid, View
from volgrid.render.masks import ComparedLabels, covered, mask_overlay
from volgrid.render.stills import only_frame
from volgrid.render.volumes import Renderable, percentile_ends
from volgrid.report.runs.pictures import REPORT_SIDE, FrameStack
from volgrid.report.runs.scenes import Sources
from volgrid.scoring.volume_pairs import Pair, load_volume

_MOST_SLICES = 16


class MaskCase(NamedTuple):
    """`start` is the frame on which the two differ most, and `marked` a box in pixels round both on all frames."""

    view: View
    overlays: FrameStack
    start: int
    marked: list[int] | None


def label_values(item: dict[str, Any]) -> tuple[int, ...] | None:
    """The labels that an item covers, or None for all but 0. The first runs of masks have only a `value`."""
    values = item.get("values") or [item.get("value")]
    return None if values == [None] else tuple(values)


def pairing_of(item: dict[str, Any]) -> ComparedLabels:
    return ComparedLabels(item.get("ignored"), label_values(item) if item.get("binary") else None)


def mask_case(item: dict[str, Any], store: str | None, options: ReadOptions) -> MaskCase:
    """Of the item's labels, without what the reference ignores. `store` and `options` are the scoring's."""
    predicted = item["predicted_volume"] if item["status"] == "read" else None
    pair = Pair("", item["reference_volume"], predicted, store, options)
    grid, *volumes = _read_pair(pair, predicts_labels="dice" in item)  # a detection map holds confidences
    wanted, given = (covered(one, label_values(item)) for one in pairing_of(item).labels(*volumes))
    wrong = np.count_nonzero(wanted != given, axis=(1, 2))
    marked = np.flatnonzero(wanted.any(axis=(1, 2)) | given.any(axis=(1, 2))).tolist() or [len(wanted) // 2]
    worst = max(marked, key=lambda at: (wrong[at], np.count_nonzero(wanted[at])))
    parts = np.array_split(marked, min(_MOST_SLICES, len(marked)))
    chosen = {worst if worst in part else int(part[len(part) // 2]) for part in parts}
    view = View.of(grid, size=REPORT_SIDE, pad=False)
    view = view.replace(slices=[at for at in view.slices if at in chosen])
    codes = [mask_overlay(only_frame(view, at), wanted, given)[0] for at in range(len(view))]
    drawn = np.argwhere(np.any(codes, axis=0))[:, ::-1]
    around = [*drawn.min(axis=0).tolist(), *(drawn.max(axis=0) + 1).tolist()] if len(drawn) else None
    return MaskCase(view, FrameStack(len(codes), codes.__getitem__, overlay=True), view.slices.index(worst) + 1, around)


def image_under(
    item: dict[str, Any], view: View, sources: Sources, options: ReadOptions
) -> tuple[str, Renderable, View] | None:
    """The name of the image that the reference was drawn on, with its voxels and its window, if the user gave it."""
    if (finder := sources.finder) and (key := finder.key(item.get("key") or item.get("case") or item["item_id"])):
        session, drawn_on = finder.store[key.rpartition("/")[0]], finder.store[key].mask_of
        for scan in sorted(session.values(), key=lambda scan: scan.key not in (drawn_on, key)):
            if scan.kind == "image" and scan.key != item["predicted_volume"] and scan.grid.matches(view.grid):
                return scan.key, sources.slabs.volume(scan), view
    case = item.get("case") or item["item_id"]
    for ending in ("_0000.*", ".*"):
        for path in sorted(sources.images.glob(escape(case) + ending)) if sources.images else ():
            voxels, grid, *_ = load_volume(str(path), None, mask=False, options=options)
            low, high = percentile_ends(voxels, 0.5, 99.5)
            return (
                path.name,
                Renderable(voxels, grid=grid),
                view.replace(windows=[(low, high) if low < high else "volume"]),
            )
    return None


def _read_pair(pair: Pair, *, predicts_labels: bool) -> tuple[Grid, NDArray[Any], NDArray[Any]]:
    truth = pair.load(pair.truth)
    if truth.voxels.size != np.prod(truth.grid.shape):
        raise InputError(f"{pair.truth} has changed since it was scored. Run `volgrid score` again.")
    wanted = truth.voxels.reshape(truth.grid.shape)
    if pair.predicted is None:
        return truth.grid, wanted, np.zeros_like(wanted)
    given = pair.onto_reference(pair.load(pair.predicted, mask=predicts_labels), truth, may_resample=True)
    return truth.grid, wanted, given.reshape(wanted.shape)
