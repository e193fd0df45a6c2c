"""An item's predicted mask against its reference, on the slices that have either."""

from glob import escape
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import volgrid
from volgrid.errors import InputError
from volgrid.formats.scans.volume import ReadOptions
from volgrid.geometry import Grid, View
from volgrid.render.masks import ComparedLabels, covered, mask_overlay
from volgrid.render.stills import only_frame
from volgrid.render.volumes import Renderable, percentile_ends
from volgrid.report.runs.pictures import REPORT_SIDE, FrameStack
from volgrid.report.runs.sources import Sources
from volgrid.scoring.volume_pairs import Pair, load_volume
from volgrid.store.keys import session_of

_MOST_SLICES = 16


class MaskCase(NamedTuple):
    """`start` is the frame on which the two differ most, and `marked` a box in pixels round both on all frames."""

    view: View
    overlays: FrameStack
    start: int
    marked: list[int] | None


class MaskBackground(NamedTuple):
    """An image to draw masks on. Its `view` has a window that suits it."""

    name: str
    image: Renderable
    view: View


def label_values(item: dict[str, Any]) -> tuple[int, ...] | None:
    """The labels that an item covers, or None for all but 0. The first runs of masks have only a `value`."""
    values = item.get("values") or [item.get("value")]
    return None if values == [None] else tuple(values)


def pairing_of(item: dict[str, Any]) -> ComparedLabels:
    return ComparedLabels(item.get("ignored"), label_values(item) if item.get("binary") else None)


def mask_case(item: dict[str, Any], store: str | None, options: ReadOptions) -> MaskCase:
    """Of the item's labels, without what the reference ignores. `store` and `options` are the scoring's."""
    predicted = item["predicted_volume"] if item["status"] == "read" else None
    pair = Pair("", item["reference_volume"], predicted, volgrid.open(store) if store else None, options)
    predicts_labels = "dice" in item  # a detection map holds confidences
    grid, reference, prediction = _read_pair(pair, predicts_labels=predicts_labels)
    wanted, given = pairing_of(item).labels(reference, prediction)
    wanted = covered(wanted, label_values(item))
    given = covered(given, label_values(item))
    chosen, worst = _chosen_slices(wanted, given)
    view = View.of(grid, size=REPORT_SIDE, pad=False)
    view = view.replace(slices=[at for at in view.slices if at in chosen])
    codes = [mask_overlay(only_frame(view, at), wanted, given)[0] for at in range(len(view))]
    overlays = FrameStack(len(codes), codes.__getitem__, overlay=True)
    return MaskCase(view, overlays, view.slices.index(worst) + 1, _box_around(codes))


def _chosen_slices(wanted: NDArray[np.bool_], given: NDArray[np.bool_]) -> tuple[set[int], int]:
    """Slices spread over those that have either mask, and the one among them on which the two differ most."""
    marked = np.flatnonzero(wanted.any(axis=(1, 2)) | given.any(axis=(1, 2))).tolist()
    if not marked:
        marked = [len(wanted) // 2]
    wrong = np.count_nonzero(wanted != given, axis=(1, 2))
    worst = max(marked, key=lambda at: (wrong[at], np.count_nonzero(wanted[at])))
    parts = np.array_split(marked, min(_MOST_SLICES, len(marked)))
    return {worst if worst in part else int(part[len(part) // 2]) for part in parts}, worst


def _box_around(codes: list[NDArray[np.uint8]]) -> list[int] | None:
    rows, columns = np.nonzero(np.any(codes, axis=0))
    if not len(rows):
        return None
    return [int(columns.min()), int(rows.min()), int(columns.max()) + 1, int(rows.max()) + 1]


def image_under(item: dict[str, Any], view: View, sources: Sources, options: ReadOptions) -> MaskBackground | None:
    """The image that the reference was drawn on, if the user gave it."""
    return _stored_image(item, view, sources) or _image_file(item, view, sources, options)


def _stored_image(item: dict[str, Any], view: View, sources: Sources) -> MaskBackground | None:
    if sources.finder is None:
        return None
    key = sources.finder.key(item.get("key") or item.get("case") or item["item_id"])
    if key is None:
        return None
    store = sources.finder.store
    preferred = (store[key].mask_of, key)
    for scan in sorted(store[session_of(key)].values(), key=lambda scan: scan.key not in preferred):
        if scan.kind == "image" and scan.key != item["predicted_volume"] and scan.grid.matches(view.grid):
            return MaskBackground(scan.key, sources.slabs.volume(scan), view)
    return None


def _image_file(item: dict[str, Any], view: View, sources: Sources, options: ReadOptions) -> MaskBackground | None:
    """It is named as the case, or with `_0000`. For HDF5 files of an image and a label, give the references' folder."""
    if sources.images is None:
        return None
    case = escape(item.get("case") or item["item_id"])
    paths = sorted(sources.images.glob(f"{case}_0000.*")) or sorted(sources.images.glob(f"{case}.*"))
    if not paths:
        return None
    voxels, grid, *_ = load_volume(str(paths[0]), None, mask=False, options=options)
    low, high = percentile_ends(voxels, 0.5, 99.5)
    view = view.replace(windows=[(low, high) if low < high else "volume"])
    return MaskBackground(paths[0].name, Renderable(voxels, grid=grid), view)


def _read_pair(pair: Pair, *, predicts_labels: bool) -> tuple[Grid, NDArray[Any], NDArray[Any]]:
    truth = pair.load(pair.truth)
    if truth.voxels.size != np.prod(truth.grid.shape):
        raise InputError(f"{pair.truth} has changed since it was scored. Run `volgrid score` again.")
    wanted = truth.voxels.reshape(truth.grid.shape)
    if pair.predicted is None:
        return truth.grid, wanted, np.zeros_like(wanted)
    given = pair.onto_reference(pair.load(pair.predicted, mask=predicts_labels), truth, may_resample=True)
    return truth.grid, wanted, given.reshape(wanted.shape)
