"""Mask scores as other packages give them, and the leaderboards' steps in plain SciPy."""

import json
from functools import cache

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage
from surface_distance import metrics as deepmind

import volgrid

CORNERS, EDGES = np.ones((3, 3, 3)), ndimage.generate_binary_structure(3, 2)


def dice(one, other):
    return 2 * (one & other).sum() / (one.sum() + other.sum())


def area_scores(truth, predicted, spacing, tolerance):
    distances = deepmind.compute_surface_distances(truth, predicted, spacing)
    return {
        "hd95": deepmind.compute_robust_hausdorff(distances, 95),
        "nsd": deepmind.compute_surface_dice_at_tolerance(distances, tolerance),
        "asd": deepmind.compute_average_surface_distance(distances)[1],
    }


@cache
def _panoptica():
    import panoptica

    panoptica.disable_citation_reminder()
    return panoptica.Panoptica_Evaluator(
        panoptica.InputType.SEMANTIC,
        panoptica.ConnectedComponentsInstanceApproximator(panoptica.CCABackend.cc3d),
        panoptica.NaiveThresholdMatching(),
        instance_metrics=[panoptica.Metric.IOU],
        global_metrics=[],
    )


def panoptic_quality(truth, predicted):
    pair = predicted.astype(np.uint8), truth.astype(np.uint8)
    result = _panoptica().evaluate(*pair, result_all=False, verbose=False, log_times=False)["ungrouped"]
    return result.pq if result.tp else 0.0


def brats_lesions(truth, predicted, spacing, dilations, least_mm3):
    groups, count = ndimage.label(ndimage.binary_dilation(truth, EDGES, dilations), CORNERS)
    parts, given = ndimage.label(predicted, CORNERS)
    dices, distances, touched = [], [], set()
    for number in range(1, count + 1):
        lesion = truth & (groups == number)
        own = set(np.unique(parts[ndimage.binary_dilation(lesion, EDGES, dilations)])) - {0}
        touched |= own
        if lesion.sum() * np.prod(spacing) > least_mm3:
            found = np.isin(parts, list(own))
            dices.append(dice(lesion, found))
            distances.append(area_scores(lesion, found, spacing, 1)["hd95"] if own else 374)
    false = given - len(touched)
    if not (total := len(dices) + false):
        return {"lesion_dice": 1.0, "lesion_hd95": 0.0}
    return {"lesion_dice": sum(dices) / total, "lesion_hd95": (sum(distances) + 374 * false) / total}


def finding_counts(truth, predicted):
    """ReXGroundingCT's instances: those of the reference, those found, and the false ones."""
    parts, count = ndimage.label(predicted > 0, EDGES)
    masks = sorted((parts == number for number in range(1, count + 1)), key=lambda part: -part.sum())
    masks = [part for part in masks if part.sum() >= 50][:50]
    wanted = [truth == number for number in np.unique(truth[truth > 0])]
    gains, found = np.array([[dice(one, other) for other in masks] for one in wanted]), 0
    while gains.size and gains.max() >= 0.2:
        row, column = np.unravel_index(gains.argmax(), gains.shape)
        gains[row], gains[:, column], found = 0, 0, found + 1
    return len(wanted), found, len(masks) - found


def assert_folders_agree_with_peers(predictions, references, out):
    """`volgrid score` against nnU-Net's evaluation, `surface-distance` and panoptica."""
    from nnunetv2.evaluation.evaluate_predictions import compute_metrics_on_folder_simple

    run = volgrid.score(predictions, out / "peers", truth=references, suite="masks", surfaces="area")
    values = sorted(set(run.items["value"]))
    compute_metrics_on_folder_simple(str(references), str(predictions), values, str(out / "summary.json"), 1)
    theirs = json.loads((out / "summary.json").read_text())["mean"]
    for value in values:
        ours = run.items.filter(value=value).select("dice", "iou").mean().row(0)
        assert ours == pytest.approx((theirs[str(value)]["Dice"], theirs[str(value)]["IoU"]), abs=1e-6)
    compared = run.items.filter(run.items["predicted_ml"] > 0, run.items["truth_ml"] > 0)
    assert len(compared) > len(run.items) / 2
    for row in compared.iter_rows(named=True):
        images = [nib.load(row[side]) for side in ("reference_volume", "predicted_volume")]
        pair = [np.asarray(image.dataobj) == row["value"] for image in images]
        want = area_scores(*pair, np.linalg.norm(images[0].affine[:3, :3], axis=0), 1 + 1e-6)
        want["pq"] = panoptic_quality(*pair)
        assert {name: row[name] for name in want} == pytest.approx(want, abs=1e-6), row["item_id"]
