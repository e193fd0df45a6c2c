import multiprocessing

import numpy as np
import pytest
import torch

from tests.metrics.plain import of_item, random_boxes, summed_iou
from volgrid import Boxes, InputError, v_score
from volgrid.metrics import v_f1

pytestmark = pytest.mark.torch


@pytest.mark.parametrize("axes", [2, 3])
@pytest.mark.parametrize("by_label", [False, True])
def test_v_score_agrees_with_scipy(axes, by_label):
    for seed in range(120):
        rng = np.random.default_rng(seed)
        truth, predicted = (random_boxes(rng, rng.integers(0, 70), frames=(0, 1 + seed % 3), axes=axes) for _ in "ab")
        if seed % 2:
            truth = truth[np.argsort(-truth.item)]
        items = rng.permutation(5)
        sides = [(of_item(truth, item), of_item(predicted, item)) for item in items]
        totals = [summed_iou(*pair, by_label) for pair in sides]
        want = [total / len(a) if len(a) else np.nan for total, (a, _) in zip(totals, sides, strict=True)]
        np.testing.assert_allclose(v_score(truth, predicted, items, by_label=by_label), want, atol=1e-12)
        want = [2 * t / (len(a) + len(b)) if len(a) + len(b) else 1 for t, (a, b) in zip(totals, sides, strict=True)]
        np.testing.assert_allclose(v_f1(truth, predicted, items, by_label=by_label), want, atol=1e-12)


def test_crowded_frames_agree_with_scipy():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        truth, predicted = (random_boxes(rng, rng.integers(30, 90), 1, (1, 2), side=40) for _ in "ab")
        assert v_score(truth, predicted)[0] == pytest.approx(summed_iou(truth, predicted) / len(truth), abs=1e-12)


BOX = [0, 0, 2, 2]


def test_items_with_truth_only_prediction_only_and_neither():
    truth, predicted = Boxes([BOX, BOX], item=["miss", "hit"]), Boxes([BOX, BOX], item=np.array(["alarm", "hit"]))
    np.testing.assert_equal(v_score(truth, predicted), [np.nan, 1, 0])
    np.testing.assert_equal(v_f1(truth, predicted, ["neither", "alarm", "miss", "hit", "hit"]), [1, 0, 0, 1, 1])
    np.testing.assert_equal(v_score(truth, Boxes([])), [0, 0])
    np.testing.assert_equal(v_score(Boxes([]), Boxes([])), [np.nan])
    assert v_score(truth, predicted, []).shape == (0,)


def test_frame_zero_matches_only_zero_and_flat_boxes_nothing():
    assert v_score(Boxes([BOX]), Boxes([BOX], frame=[1])) == 0
    assert v_score(Boxes([[5, 5, 5, 5]]), Boxes([[5, 5, 5, 5]])) == 0


def test_labels_match_without_regard_to_case_or_outer_spaces():
    assert v_score(Boxes([BOX], label=["Cyst "]), Boxes([BOX], label=["cyst"]), by_label=True) == 1


def test_tensors_give_a_tensor_on_their_device(any_device):
    with pytest.warns(UserWarning, match="no gradient"):
        boxes = Boxes(torch.tensor([[0, 0, 300, 300]], dtype=torch.float16, device=any_device, requires_grad=True))
    score = v_score(boxes, boxes)
    assert (score.device.type, score.tolist()) == (any_device, [1])


@pytest.mark.parametrize(
    ("truth", "predicted", "message"),
    [
        (Boxes([BOX]), Boxes([[0, 0, 0, 1, 1, 1]]), "2D and the predicted ones 3D"),
        (Boxes([BOX], item=[1]), Boxes([BOX]), "Only one side"),
        (Boxes([BOX], item=[1]), Boxes([BOX], item=["1"]), "mix int and str"),
        (np.array([BOX]), Boxes([BOX]), "Wrap the corners"),
        (Boxes([BOX] * 10_001), Boxes([BOX] * 10_000), "past the limit"),
    ],
)
def test_bad_input(truth, predicted, message):
    with pytest.raises(InputError, match=message):
        v_score(truth, predicted)


def many_scores():
    rng = np.random.default_rng(0)
    return v_score(random_boxes(rng, 60_000, 20_000), random_boxes(rng, 60_000, 20_000))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_and_forked_children_give_the_same(monkeypatch):
    monkeypatch.setenv("VOLGRID_THREADS", "3")
    threaded = many_scores()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_equal(pool.apply_async(many_scores).get(60), threaded)
    monkeypatch.setenv("VOLGRID_THREADS", "1")
    np.testing.assert_equal(many_scores(), threaded)
