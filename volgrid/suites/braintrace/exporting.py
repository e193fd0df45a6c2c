"""An item's images and native volume, in the benchmark's own folders.

`volgrid evidence ITEMS --store STORE --out DIR` writes `images/<track>/<template>/<item>/`, and for 3D items and chains
`volumes/<track>/<item>/volume.npy`. The keys of `volume_meta.json` are volgrid's.
"""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.asking.turns import Inquiry
from volgrid.ingest.plan import key_part
from volgrid.outputs import replacing_files
from volgrid.suites.braintrace.pixels import real_voxels, windowed
from volgrid.suites.braintrace.series import find_scan
from volgrid.suites.braintrace.shots import find_shots
from volgrid.suites.braintrace.visible import BrainTraceItem

_CANONICAL, _STORED = (128, 128, 64), (64, 128, 128)


def export_item(item: BrainTraceItem, inquiry: Inquiry, out: Path) -> Counter[str]:
    counts = Counter[str]()
    template = "case_reasoning" if item.chain_steps else (item.template or "none").replace(".", "_")
    shots = find_shots(item, inquiry, counts)
    folder = out.joinpath("images", *map(key_part, (item.track, template, item.item_id)))
    with replacing_files(folder, "evidence", force=inquiry.force) as draft:
        for shot in shots:
            draft.file(key_part(shot.name)).write_bytes(shot.draw().pictures[0].png())
    counts["images"] = len(shots)
    if inquiry.store and item.has_volume:
        volume, about = native_volume(item, inquiry)
        folder = out.joinpath("volumes", *map(key_part, (item.track, item.item_id)))
        with replacing_files(folder, "evidence", force=inquiry.force) as draft:
            np.save(draft.file("volume.npy"), volume)
            draft.file("volume_meta.json").write_text(json.dumps(about, indent=1) + "\n")
        counts["volumes"] = 1
    return counts


def volume_scans(item: BrainTraceItem, inquiry: Inquiry) -> dict[str, list[Any]]:
    """By modality, each timepoint's scan or None."""
    plane = "axial" if item.chain_steps or not item.input_planes else item.input_planes[0]
    return {
        modality: [find_scan(inquiry.scans, item, study, modality, plane) for study in item.study_uids]
        for modality in item.input_modalities
    }


def native_volume(item: BrainTraceItem, inquiry: Inquiry) -> tuple[NDArray[np.float16], dict[str, Any]]:
    """(modalities, timepoints, …) in 0 to 1, with zeros for a missing scan, and what its axes are."""
    chained, scans = bool(item.chain_steps), volume_scans(item, inquiry)
    if chained:
        scans = {modality: found for modality, found in scans.items() if any(scan is not None for scan in found)}
    volume = np.zeros((len(scans), len(item.study_uids), *(_STORED if chained else _CANONICAL)), np.float16)
    for row, found in zip(volume, scans.values(), strict=True):
        for at, scan in enumerate(found):
            if scan is not None:
                row[at] = _as_stored(scan) if chained else _canonical(scan)
    return volume, {
        "item_id": item.item_id,
        "shape": volume.shape,
        "axes": ["modality", "timepoint", *("kji" if chained else "RAS")],
        "modalities": list(scans),
        "timepoints": item.visits,
        "keys": [[None if scan is None else scan.key for scan in found] for found in scans.values()],
    }


def _as_stored(scan: Any) -> NDArray[Any]:
    """Trilinear, with the corners not aligned."""
    from scipy.ndimage import zoom

    values = windowed(real_voxels(scan))
    return zoom(values, np.divide(_STORED, values.shape), order=1, mode="nearest", grid_mode=True)


def _canonical(scan: Any) -> NDArray[Any]:
    from nibabel.orientations import apply_orientation, io_orientation
    from scipy.ndimage import zoom

    values = windowed(apply_orientation(real_voxels(scan).astype(np.float32), io_orientation(scan.grid.affine)))
    return zoom(values, np.divide(_CANONICAL, values.shape), order=1, mode="nearest")
