"""V-Score and V-F1."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from volgrid.geometry.boxes import Boxes
from volgrid.metrics.boxes.pairing import pair_up
from volgrid_kernels.arrays import to_device


def v_score(truth: Boxes, predicted: Boxes, items: ArrayLike | None = None, *, by_label: bool = False) -> Any:
    """Per item: boxes are paired one to one for the largest summed IoU, and the sum is divided by the number of
    reference boxes. NaN for an item without any.

    Only boxes on the same frame overlap, and with `by_label` only those with the same label. The result is in the
    order of `items` (by default all ids, sorted), and is a tensor on the boxes' device if they came as tensors.
    """
    pairing = pair_up(truth, predicted, items, by_label)
    return to_device(share(pairing.summed_iou(), pairing.truth.counts), pairing.device)


def v_f1(truth: Boxes, predicted: Boxes, items: ArrayLike | None = None, *, by_label: bool = False) -> Any:
    """Like `v_score`, but 2 × summed IoU / (reference + predicted boxes), so that extra boxes cost something.

    It is 0 for a false alarm, and 1 where neither side has a box.
    """
    pairing = pair_up(truth, predicted, items, by_label)
    boxes = pairing.truth.counts + pairing.predicted.counts
    return to_device(share(2 * pairing.summed_iou(), boxes, 1), pairing.device)


def share(part: ArrayLike, whole: NDArray[Any], of_nothing: ArrayLike = np.nan) -> NDArray[np.float64]:
    return np.divide(part, whole, out=np.full(len(whole), of_nothing, np.float64), where=whole > 0)
