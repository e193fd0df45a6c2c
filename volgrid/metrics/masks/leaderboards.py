"""The lesion rules of two leaderboards, over the shared parts and surfaces.

`suites/mask_leaderboards.py` and `suites/rexgroundingct.py` state them.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.geometry import Grid
from volgrid.geometry.parts import Runs, parts_of, reach
from volgrid.metrics.masks.matching import matched
from volgrid.metrics.masks.surfaces import area_distances

_SMOOTHING = 1e-6
_HIT_DICE = 0.1
_MATCH_DICE = 0.2
_LEAST_VOXELS = 50
_MOST_PARTS = 50


def brats_lesions(
    truth: NDArray[Any], predicted: NDArray[Any], grid: Grid, dilations: int, least_mm3: float, miss_mm: float
) -> dict[str, float]:
    """Of two binary masks. Lesions whose dilations touch are one, and each takes the parts that touch its dilation."""
    wanted = Runs.of(truth).connected(reach(2 * dilations, corners=True))
    given = parts_of(predicted)
    here, there, _ = wanted.near(given, reach(dilations))
    counted = wanted.voxels * grid.voxel_volume_mm3 > least_mm3
    false = len(given.labels) - len(np.unique(there))
    wanted_boxes, given_boxes = wanted.extents(), given.extents()
    dice = 0.0
    hd95 = []
    for lesion in np.intersect1d(here, np.flatnonzero(counted)):
        is_lesion = np.arange(len(wanted.labels)) == lesion
        touches_it = np.zeros(len(given.labels), bool)
        touches_it[there[here == lesion]] = True
        corners = np.concatenate([wanted_boxes[is_lesion], given_boxes[touches_it]])
        box = corners[:, 0].min(axis=0), corners[:, 1].max(axis=0)
        one, other = wanted.painted(is_lesion, box), given.painted(touches_it, box)
        dice += 2 * np.count_nonzero(one & other) / (wanted.voxels[lesion] + given.voxels[touches_it].sum())
        hd95.append(area_distances(one, other, 1, grid).hausdorff(95))
    count = int(counted.sum()) + false
    return {
        "lesion_dice": dice / count if count else 1.0,
        "lesion_hd95": (sum(hd95) + (count - len(hd95)) * miss_mm) / max(count, 1),
        "lesions": int(counted.sum()),
        "lesions_found": len(hd95),
        "false_lesions": false,
    }


def finding_scores(truth: NDArray[Any], predicted: NDArray[Any], *, instances: bool) -> dict[str, Any]:
    """ReXGroundingCT's, of one sentence's masks. With `instances`, each number in `truth` is one; else each part is."""
    wanted = Runs.of(truth).numbered() if instances else parts_of(truth > 0)
    given = Runs.of(predicted > 0).connected(reach(1))
    here, there, shared = wanted.near(given)
    dice = (2 * shared.sum() + _SMOOTHING) / (wanted.voxels.sum() + given.voxels.sum() + _SMOOTHING)
    kept = np.argsort(-given.voxels, kind="stable")[:_MOST_PARTS]
    kept = kept[given.voxels[kept] >= _LEAST_VOXELS]
    gains = (2 * shared + _SMOOTHING) / (wanted.voxels[here] + given.voxels[there] + _SMOOTHING)
    eligible = np.isin(there, kept) & (gains >= _MATCH_DICE)
    found = int(matched(here[eligible], there[eligible], gains[eligible], greedy=True).sum())
    counts = {"lesions": len(wanted.labels), "lesions_found": found, "false_lesions": len(kept) - found}
    volumes = {"truth_voxels": int(wanted.voxels.sum()), "predicted_voxels": int(given.voxels.sum())}
    return {"dice": float(dice), "hit": bool(dice >= _HIT_DICE)} | counts | volumes
