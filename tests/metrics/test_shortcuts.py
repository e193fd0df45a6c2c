"""The shortcuts of matching and of causes, against the plain way."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from volgrid import Boxes
from volgrid.metrics.boxes import causes, matching
from volgrid.metrics.boxes.pairing import pair_up


def test_small_matrices_get_scipys_assignment_ties_included():
    rng = np.random.default_rng(0)
    heights, widths = rng.integers(1, 5, (2, 3000))
    matrices = [rng.integers(0, rng.choice([3, 1000]), shape) / 1000 for shape in zip(heights, widths, strict=True)]
    chosen = matching._assign(np.concatenate([one.ravel() for one in matrices]), heights, widths)
    for matrix, found in zip(matrices, np.split(chosen, heights.cumsum()), strict=False):
        rows, columns = linear_sum_assignment(matrix, maximize=True)
        wanted = np.full(len(matrix), -1)
        wanted[rows] = columns
        assert found.tolist() == wanted.tolist(), matrix


@pytest.mark.parametrize("rounds", [0, 4])
@pytest.mark.parametrize("ndim", [2, 3])
def test_causes_are_those_of_ranking_every_pair(ndim, rounds, monkeypatch):
    monkeypatch.setattr(causes, "_ROUNDS", rounds)
    rng, count = np.random.default_rng(ndim), 150

    def boxes():
        corners = np.sort(rng.integers(0, 8, (1200, 2, ndim)), axis=1).reshape(1200, -1)
        frames = rng.choice([1, 2, 7, 1 + 2**31], 1200) * (ndim == 2)
        return Boxes(corners, np.sort(rng.integers(0, count, 1200)), frames, rng.choice(["a", "b"], 1200))

    pairing = pair_up(boxes(), boxes(), np.arange(count), by_label=True)
    mirrors = np.column_stack([rng.integers(-1, 3, count), np.full(count, 8.0)])
    partner, iou = matching.best_pairs(pairing)
    wanted, given = np.where(iou >= 0.5, causes.HIT, causes.MISSED), np.full(1200, causes.INVENTED)
    given[partner[iou >= 0.5]] = causes.HIT
    item = pairing.truth.boxes.item
    i, j = np.nonzero(item[:, None] == pairing.predicted.boxes.item)
    overlap, apart = causes._overlap(pairing, i, j)
    fit, cause = causes._explanations(pairing, i, j, mirrors[item[i]])
    for at in np.lexsort((-fit, i, -np.floor(fit))):
        if (apart[at] == 0 or overlap[at] >= 0.25) and (wanted[i[at]], given[j[at]]) == (
            causes.MISSED,
            causes.INVENTED,
        ):
            wanted[i[at]] = given[j[at]] = cause[at]
    np.testing.assert_array_equal(causes.find_causes(pairing, partner, iou, mirrors), (wanted, given))
