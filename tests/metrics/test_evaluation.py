import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from scipy import stats

from tests.metrics.plain import best_total, iou, of_item, random_boxes
from volgrid import Boxes, Grid, InputError, View, track
from volgrid.metrics import Accumulator, evaluate
from volgrid.metrics.boxes import curves
from volgrid.metrics.boxes.causes import CAUSES
from volgrid.metrics.detection import FROC_RATES
from volgrid.metrics.intervals import summarise


def painted(boxes, by_label):
    """Each track's voxels, label and enclosing 3D box."""
    ids, tubes = track(boxes if by_label else boxes.replace(label=None)), []
    for one in (boxes[ids == number] for number in np.unique(ids)):
        voxels = np.zeros((8, 12, 12), bool)
        for (x1, y1, x2, y2), frame in zip(one.corners.astype(int), one.frame, strict=True):
            voxels[frame, y1:y2, x1:x2] = True
        low, high = one.corners.min(axis=0), one.corners.max(axis=0)
        box = [*low[:2], one.frame.min() - 1, *high[2:], one.frame.max()]
        tubes.append((voxels, one.label[0] if by_label else "", box))
    return tubes


@pytest.mark.parametrize("by_label", [False, True])
def test_volume_scores_agree_with_painted_voxels(by_label):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        truth, predicted = (random_boxes(rng, rng.integers(1, 40), 3, (1, 8), side=12) for _ in "ab")
        result = evaluate(truth, predicted, by_label=by_label, track_scores=True)
        for at, item in enumerate(result.items):
            sides = of_item(truth, item), of_item(predicted, item)
            wanted, given = (painted(boxes, by_label) for boxes in sides)
            got = [result.scores[name][at] for name in ("v_score_track", "v_score_3d", "frame_range_iou")]
            if not wanted:
                assert np.isnan(got).all()
                continue
            tubes = [[(a & b).sum() / max((a | b).sum(), 1) * (x == y) for b, y, _ in given] for a, x, _ in wanted]
            boxes = [[iou(a, b) * (x == y) for _, y, b in given] for _, x, a in wanted]
            a, b = ({(f, name * by_label) for f, name in zip(s.frame, s.label.tolist(), strict=True)} for s in sides)
            want = best_total(tubes) / len(wanted), best_total(boxes) / len(wanted), len(a & b) / len(a | b)
            np.testing.assert_allclose(got, want, atol=1e-12, err_msg=f"{seed=}")


def test_precision_recall_and_f1():
    truth = Boxes([[0, 0, 10, 10], [20, 0, 30, 10], [0, 0, 1, 1]], item=["a", "a", "miss"])
    predicted = Boxes([[0, 0, 10, 5], [20, 0, 22, 10], [50, 50, 60, 60], [0, 0, 1, 1]], item=["a", "a", "a", "alarm"])
    scores = evaluate(truth, predicted, ["a", "miss", "alarm", "neither"]).scores
    np.testing.assert_allclose(scores["precision@0.1"], [2 / 3, 0, 0, np.nan])
    np.testing.assert_allclose(scores["recall@0.5"], [0.5, 0, np.nan, np.nan])
    np.testing.assert_allclose(scores["f1@0.25"], [0.4, 0, 0, 1])


GRID = Grid((20, 100, 100), [[0, 0, 1, 0], [0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
LESION = [10, 10, 30, 30]


@pytest.mark.parametrize(
    ("box", "frame", "label", "view", "cause"),
    [
        ([11, 10, 31, 30], 3, "cyst", None, "hit"),
        (LESION, 3, "tear", None, "wrong_label"),
        (LESION, 5, "cyst", None, "wrong_frame"),
        ([0, 0, 50, 50], 3, "cyst", None, "wrong_size"),
        ([22, 10, 42, 30], 3, "cyst", None, "wrong_place"),
        ([70, 10, 90, 30], 3, "cyst", View.of(GRID), "wrong_side"),
        ([70, 10, 90, 30], 3, "cyst", View.of(Grid.unoriented(GRID.shape)), "wrong_place"),
        ([10, 70, 30, 90], 3, "cyst", View.of(GRID), "wrong_place"),
        ([170, 10, 190, 30], 3, "cyst", View.of(GRID, size=(200, 100)), "wrong_side"),
        (LESION, 98, "cyst", View.of(GRID, "sagittal"), "wrong_side"),
        (LESION, 98, "cyst", View.of(GRID, "coronal"), "wrong_frame"),
        ([60, 60, 70, 70], 9, "cyst", None, "missed"),
    ],
)
def test_causes(box, frame, label, view, cause):
    truth, predicted = Boxes([LESION], frame=3, label="cyst"), Boxes([box], frame=frame, label=label)
    failures = evaluate(truth, predicted, by_label=True, views=view).summary()["failures"]
    want = dict.fromkeys(CAUSES, 0) | {cause: 1, "invented": int(cause == "missed")}
    assert failures["all"] == failures["by_label"]["cyst"] == failures["by_size"]["medium"] == want


def test_a_prediction_explains_one_box_and_the_likeliest():
    truth = Boxes([LESION, LESION], frame=[2, 3])
    result = evaluate(truth, Boxes([[10, 10, 30, 18]], frame=3))
    assert [CAUSES[cause] for cause in result.truth.cause] == ["missed", "wrong_size"]


def detections(seed, items=12):
    rng = np.random.default_rng(seed)
    # 21 boxes a label: no recall falls on a hundredth, where MONAI's float32 counts would tip it to either side.
    low = rng.uniform(0, 30, (63, 3))
    truth = Boxes(np.hstack([low, low + 8]), item=rng.integers(0, items, 63), label=np.arange(63) % 3)
    predicted = truth[rng.integers(0, 63, 150)]
    moved = predicted.corners + np.tile(rng.normal(0, 2, (150, 3)), 2)
    return truth, predicted.replace(corners=moved, score=rng.random(150))


@pytest.mark.parametrize("by_label", [False, True])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.torch
def test_ap_and_froc_agree_with_monai(seed, by_label):
    from monai.apps.detection.metrics.coco import COCOMetric
    from monai.apps.detection.metrics.matching import matching_batch
    from monai.data.box_utils import box_iou
    from monai.metrics import compute_froc_curve_data, compute_froc_score

    truth, predicted = detections(seed)
    ours = evaluate(truth, predicted, range(12), by_label=by_label).summary()
    peer = COCOMetric(list("abc"[: 3 if by_label else 1]), [0.1, 0.25, 0.5], max_detection=[999], verbose=False)
    wanted, given = ([of_item(boxes, item) for item in range(12)] for boxes in (truth, predicted))
    matches = matching_batch(
        box_iou,
        peer.iou_thresholds,
        [np.array(boxes.corners) for boxes in given],
        [boxes.label * by_label for boxes in given],
        [boxes.score for boxes in given],
        [np.array(boxes.corners) for boxes in wanted],
        [boxes.label * by_label for boxes in wanted],
        max_detections=999,
    )
    theirs = peer(matches)[0]
    for threshold in (0.1, 0.25, 0.5):
        assert ours[f"ap@{threshold}"] == pytest.approx(theirs[f"AP_IoU_{threshold:.2f}_MaxDet_999"], abs=1e-6)
        level = int(np.argmin(np.abs(peer.iou_thresholds - threshold)))
        found = [one for item in matches for one in item.values()]
        hit = np.concatenate([one["dtMatches"][level] for one in found if one["dtScores"].size]) > 0
        score = np.concatenate([one["dtScores"] for one in found])
        # MONAI leaves out the lowest score's point, so it gets a lower one to drop.
        curve = compute_froc_curve_data(np.r_[score[~hit], -1], score[hit], len(truth), 12)
        assert ours[f"froc@{threshold}"] == pytest.approx(compute_froc_score(*curve, FROC_RATES))


def flat(summary):
    return {key: value for key, value in summary.items() if not isinstance(value, dict)}


@pytest.mark.parametrize("most_scores", [curves.MOST_SCORES, 40])
def test_merged_accumulators_equal_the_batch(monkeypatch, most_scores):
    monkeypatch.setattr(curves, "MOST_SCORES", most_scores)
    truth, predicted = detections(0)
    parts = [Accumulator(), Accumulator()]
    for item in range(14):
        parts[item % 2].update(of_item(truth, item), of_item(predicted, item), [item])
    merged, whole = parts[0].merge(parts[1]).compute(), evaluate(truth, predicted, range(14)).summary()
    assert flat(merged) == pytest.approx(flat(whole))
    assert merged["failures"] == whole["failures"]
    assert ("score_bits_dropped" in whole) == (most_scores == 40)
    with pytest.raises(InputError, match="different settings"):
        parts[0].merge(Accumulator(by_label=True))


RANK = """
import json, sys, torch.distributed as dist
from torch.utils.data import DistributedSampler
from tests.metrics.test_evaluation import Accumulator, detections
dist.init_process_group("gloo", init_method=sys.argv[1], rank=int(sys.argv[2]), world_size=2)
truth, predicted = detections(1, items=11)
metric = Accumulator(distinct=True, by_label=True)
for item in DistributedSampler(range(11)):
    metric.update(truth, predicted, [item])
print(json.dumps(metric.compute()))
dist.destroy_process_group()
"""


@pytest.mark.torch
@pytest.mark.slow
def test_two_ranks_with_a_padding_sampler_equal_the_batch(tmp_path, monkeypatch, request):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    whole = evaluate(*detections(1, items=11), range(11), by_label=True).summary()
    command = [sys.executable, "-c", RANK, f"file://{tmp_path}/meet"]
    ranks = [subprocess.Popen([*command, rank], stdout=subprocess.PIPE, cwd=request.config.rootpath) for rank in "01"]
    for rank in ranks:
        result = json.loads(rank.communicate(timeout=240)[0].splitlines()[-1])
        assert flat(result) == pytest.approx(flat(whole))
        assert result["failures"] == whole["failures"]


@pytest.mark.parametrize("patients", [150, 20_000])
def test_intervals_agree_with_scipy_on_whole_patients(patients):
    rng = np.random.default_rng(0)
    level = rng.random(patients)  # a patient's five items are alike, so resampling items would be too narrow
    items = pl.LazyFrame({"patient": np.repeat(np.arange(patients), 5), "score": np.repeat(level, 5)})
    items = items.with_row_index("item_id").with_columns(pl.col("item_id").cast(str), half=pl.col("patient") % 2)
    overall, by = summarise(items, ["score"], ["half"], "patient")
    for ours, sample in ((overall["score"], level), (by["half"]["1"]["score"], level[1::2])):
        low, high = stats.bootstrap(
            (sample,), np.mean, n_resamples=2000, method="percentile", rng=1
        ).confidence_interval
        assert (ours["mean"], ours["count"]) == (pytest.approx(sample.mean()), 5 * len(sample))
        assert (ours["low"], ours["high"]) == pytest.approx((low, high), abs=0.1 * (high - low))


def test_an_accumulator_never_drops_an_item_without_boxes():
    none, one, two = (Boxes(np.tile([0, 0, 4, 4], (n, 1)), item=np.arange(n)) for n in range(3))
    scores = Accumulator()
    scores.update(one, none)
    scores.update(none, none)
    scores.update(two, two, items=[0, 1, 2])
    assert (scores.compute()["items"], scores.compute()["v_f1"]) == (5, 0.8)
    with pytest.raises(InputError, match="items="):
        scores.update(two, two)
    with pytest.raises(InputError, match="items="):
        Accumulator(distinct=True).update(none, none)
