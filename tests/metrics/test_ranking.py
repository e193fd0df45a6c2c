import numpy as np
import pytest

from tests.metrics.test_evaluation import detections
from volgrid import Boxes
from volgrid.metrics import evaluate
from volgrid.metrics.boxes.ranking import Ranking


@pytest.mark.parametrize("by_label", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_a_resample_scores_as_a_cohort_with_those_patients_repeated(seed, by_label):
    truth, predicted = detections(seed)
    patients = np.arange(12) // 2
    weights = np.random.default_rng(seed).multinomial(6, np.full(6, 1 / 6), 3).astype(float)
    drawn = Ranking(truth, predicted, patients, by_label=by_label, coco_range=False).scores(weights)
    for row, counts in enumerate([np.ones(6), *weights]):
        items = np.repeat(np.arange(12), counts[patients].astype(int))
        sides = [
            Boxes.concatenate([side[side.item == item].replace(item=at) for at, item in enumerate(items)])
            for side in (truth, predicted)
        ]
        want = evaluate(*sides, range(len(items)), by_label=by_label).summary()
        for name in ("ap@0.1", "ap@0.5", "froc@0.25"):
            assert drawn[name][row] == pytest.approx(want[name]), (name, row)
