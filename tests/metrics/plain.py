"""Plain Python and SciPy versions of the grounding scores, and random boxes to compare them on."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from volgrid import Boxes


def iou(a, b):
    axes = len(a) // 2
    shared = size_a = size_b = 1.0
    for low in range(axes):
        shared *= max(0.0, min(a[low + axes], b[low + axes]) - max(a[low], b[low]))
        size_a *= a[low + axes] - a[low]
        size_b *= b[low + axes] - b[low]
    return shared / (size_a + size_b - shared) if shared else 0.0


def best_total(table):
    table = np.array(table, float)
    return table[linear_sum_assignment(table, maximize=True)].sum() if table.size else 0.0


def summed_iou(truth, predicted, by_label=False):
    return best_total(
        [
            [
                iou(truth.corners[i], predicted.corners[j])
                * (truth.frame[i] == predicted.frame[j] and (not by_label or truth.label[i] == predicted.label[j]))
                for j in range(len(predicted))
            ]
            for i in range(len(truth))
        ]
    )


def random_boxes(rng, count, items=4, frames=(0, 3), axes=2, side=7):
    """A coarse lattice makes flat, touching, nested and equal boxes common."""
    return Boxes(
        np.sort(rng.integers(0, side, (count, 2, axes)), axis=1).reshape(count, 2 * axes),
        item=rng.integers(0, items, count),
        frame=rng.integers(*frames, count),
        label=rng.choice(["cyst", "tear"], count),
    )


def of_item(boxes, item):
    return boxes[boxes.item == item]
