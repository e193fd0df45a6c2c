import numpy as np
import pytest

from tests.lesion_cohort import in_order
from volgrid import Boxes
from volgrid.metrics.boxes.merging import Windows, merge_windows

WHOLE = Windows(np.zeros((1, 3), np.int64), (64, 64, 64), (64, 64, 64))
HALVES = Windows(np.array([[0, 0, 0], [0, 0, 24]]), (64, 64, 40), (64, 64, 64))


def iou(one, other):
    both = np.prod((np.minimum(one[3:], other[3:]) - np.maximum(one[:3], other[:3])).clip(0))
    return both / (np.prod(one[3:] - one[:3]) + np.prod(other[3:] - other[:3]) - both)


def plain_fusion(boxes, passes, pass_count):
    left, fused = sorted(range(len(boxes)), key=lambda row: -boxes.score[row]), []
    while left:
        alike = [row for row in left if boxes.label[row] == boxes.label[left[0]]]
        rows = [row for row in alike if iou(boxes.corners[row], boxes.corners[left[0]]) > 0.35]
        votes = [max((boxes.score[row] for row in rows if passes[row] == at), default=0) for at in range(pass_count)]
        fused.append([np.mean(votes), *np.average(boxes.corners[rows], axis=0, weights=boxes.score[rows])])
        left = [row for row in left if row not in rows]
    return sorted(fused, reverse=True)


@pytest.mark.parametrize("seed", range(10))
def test_fusion_agrees_with_a_plain_loop(seed):
    rng = np.random.default_rng(seed)
    low = rng.uniform(8, 40, (12, 3))[rng.integers(0, 12, 150)] + rng.normal(0, 1.2, (150, 3))
    boxes = Boxes(np.hstack([low, low + 10]), 0, None, rng.choice(["a", "b"], 150), rng.random(150))
    passes = rng.integers(0, 4, 150)
    merged = merge_windows(boxes, passes, 4, WHOLE)
    np.testing.assert_allclose(np.column_stack([merged.score, merged.corners]), plain_fusion(boxes, passes, 4))


def across_halves(first, second):
    """Each box is (x1, x2, confidence) in the whole grid. Gives those of the merged boxes."""
    rows = [(0, *box) for box in first] + [(1, x1 - 24, x2 - 24, score) for x1, x2, score in second]
    corners = [[x1, 10, 10, x2, 20, 20] for _, x1, x2, _ in rows]
    boxes = Boxes(corners, [row[0] for row in rows], None, "a", [row[3] for row in rows])
    merged = merge_windows(boxes, np.zeros(len(rows), np.int64), 1, HALVES)
    return in_order(np.column_stack([merged.corners[:, [0, 3]], merged.score]))


def test_what_two_windows_found_is_one_box():
    assert across_halves([(5, 40, 0.9)], [(24, 60, 0.7)]) == [[5, 60, 0.9]], "larger than a window"
    assert across_halves([(34, 40, 0.9)], [(34, 55, 0.8)]) == [[34, 55, 0.8]], "cut in one, and whole in the other"
    assert across_halves([(28, 36, 0.9)], [(28, 36, 0.7)]) == [[28, 36, 0.9]], "whole in both"


def test_a_faint_box_neither_enlarges_a_lesion_nor_lowers_its_confidence():
    assert across_halves([(10, 40, 0.9)], [(24, 62, 0.1)]) == [[10, 40, 0.9], [24, 62, 0.1]]
    assert across_halves([(28, 36, 0.9)], [(28, 36, 0.1)]) == [[28, 36, 0.9]]
