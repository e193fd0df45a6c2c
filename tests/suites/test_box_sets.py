"""A store's box sets against their reference, and through COCO's files and its own scorer."""

import json

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import volgrid
from tests.lesion_cohort import GRID, SHAPE, add_guesses, in_order, lesion_store, slice_boxes, solid_boxes
from volgrid import Boxes, Grid, InputError
from volgrid.ingest import ingest
from volgrid.lesions.thresholds import pick_thresholds
from volgrid.metrics.scores import FROC_RATES
from volgrid.store import Finding, VolumeBox
from volgrid.supervision import write_questions


@pytest.fixture
def store(tmp_path):
    store = lesion_store(tmp_path / "store")
    add_guesses(store)
    return store


def scored(store, name="net", **options):
    options = {"truth": "mask"} | options
    return volgrid.score(name, f"{store.url}-run", store=store.url, **options)


def means(run):
    return {name: estimate["mean"] for name, estimate in run.summary["scores"].items()}


def test_the_reference_may_be_a_mask_the_findings_or_another_set(store):
    against_the_mask = means(scored(store))
    ingest([], store.url, boxes_from="mask")
    for subject in store.subjects:
        outlines = Boxes(slice_boxes(store[f"{subject}/1/mask"][...]), label="tumour")
        store.annotate(f"{subject}/1/T2", outlines, name="reader")
    assert 0.3 < against_the_mask["v_f1"] < 0.8
    assert means(scored(store, truth=None)) == pytest.approx(against_the_mask)
    assert means(scored(store, truth="reader")) == pytest.approx(against_the_mask)
    agreement = means(scored(store, "reader"))
    assert agreement["v_f1"] == agreement["v_score_3d"] == 1 and "ap@0.5" not in agreement


def test_findings_on_another_sequence_are_the_reference_of_a_scan_that_has_none(store):
    against_the_mask = means(scored(store))
    ingest([], store.url, boxes_from="mask", mask_of="T2")
    store.annotate("p0/1/T1", [])
    assert means(scored(store, truth=None)) == pytest.approx(against_the_mask)
    store.annotate("p0/1/T1", [Finding("cyst", None, VolumeBox([0, 0, 0, 3, 3, 3]))])
    assert any("p0/1/T2" in note for note in scored(store, truth=None).summary["notes"])


def test_a_set_on_a_parallel_grid_is_scored_by_slice(store):
    """The other scan has half as many columns, runs the other way along its slices, and lies 0.02 mm off."""
    other = GRID.affine @ [[-1, 0, 0, SHAPE[0] - 1.007], [0, 1, 0, 0], [0, 0, 2, 0.5], [0, 0, 0, 1]]
    store.write("p0/1/PET", np.ones((14, 40, 26)), grid=Grid((14, 40, 26), other), kind="image")
    x1, y1, z1, x2, y2, z2 = slice_boxes(store["p0/1/mask"][...]).T
    store.annotate("p0/1/PET", Boxes(np.column_stack([x1 / 2, y1, 14 - z2, x2 / 2, y2, 14 - z1])), name="reader")
    assert means(scored(store, truth="reader", subjects=["p0"])) == pytest.approx(means(scored(store, subjects=["p0"])))


def test_what_is_ambiguous_is_named(store):
    store.write("p0/1/mask", np.stack([np.zeros(SHAPE, np.uint8), store["p0/1/mask"][...]]), like="p0/1/T1")
    assert "2 volumes" in str(scored(store).summary["notes"])
    with pytest.raises(InputError, match="which has net"):
        scored(store, "nett")
    store.annotate("p0/1/T2", Boxes([]), name="net")
    with pytest.raises(InputError, match="both have a box set net"):
        scored(store)


def test_a_mask_without_a_suite_is_not_called_a_missing_file(store):
    scan = store["p0/1/T1"]
    store.write("p0/1/outline", np.ones(scan.shape, np.uint8), grid=scan.grid, kind="mask")
    with pytest.raises(InputError, match=r"outline is a mask .* --suite masks"):
        scored(store, "outline")


def test_a_file_with_the_name_of_a_set_is_not_scored_in_its_place(store, tmp_path, monkeypatch):
    of_the_set = means(scored(store))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net").write_text("key,x1,y1,z1,x2,y2,z2\np0/1/T1,0,0,0,2,2,2\n")
    with pytest.raises(InputError, match="both a file and a box set"):
        scored(store)
    assert means(scored(store, suite="box-sets")) == of_the_set


def test_every_quoted_score_has_an_interval_and_controls(store, cli, tmp_path):
    summary = scored(store).summary
    for name in ("v_score", "v_f1", "v_score_3d", "ap@0.5", "froc@0.5", "lesion_ap@0.1", "lesion_froc@0.1"):
        score, margin = summary["scores"][name], summary["margins"][name]
        assert score["low"] <= score["mean"] <= score["high"] and score["low"] < score["high"], name
        assert set(margin["controls"]) == {"shuffled", "constant"} and margin["mean"] > 0, name
    out = cli("score", "net", "--truth", "mask", "--store", store.url, "--out", tmp_path / "run").out
    assert "FROC@0.1 by lesion" in out and "volgrid thresholds" in out


def test_blind_boxes_have_no_margin(store):
    rng = np.random.default_rng(0)
    usual = [[7 + 24 * half, 14, z, 19 + 24 * half, 26, z + 1] for half in range(2) for z in range(4, 9)]
    for subject in store.subjects:
        store.annotate(f"{subject}/1/T1", Boxes(usual, score=rng.uniform(0.5, 1, len(usual))), name="blind")
    summary = scored(store, "blind").summary
    assert summary["scores"]["lesion_froc@0.1"]["mean"] > 0.3
    assert [name for name, margin in summary["margins"].items() if margin["low"] > 0] == []


def test_a_missing_prediction_misses_its_lesions(store):
    store.remove("p0/1/T1:net")
    row = scored(store).items.row(0, named=True)
    assert (row["status"], row["v_score"], row["v_score_3d"]) == ("no_answer", 0, 0)


def test_thresholds_are_picked_on_patients_who_are_then_left_out(store, cli):
    with pytest.raises(InputError, match="test patients"):
        pick_thresholds(store, "net", truth="mask")
    validation = ["p0", "p1", "p2", "p3"]
    assert cli("thresholds", store.url, "net", "--truth", "mask", "--subjects", ",".join(validation)).status == 0
    picked = store["p7/1/T1"].box_sets.summary("net").threshold
    assert 0.25 < picked < 0.4
    f1 = {least: means(scored(store, subjects=validation, threshold=least))["v_f1"] for least in (0.1, picked, 0.6)}
    assert max(f1, key=f1.get) == picked
    assert scored(store).items["subject"].to_list() == ["p4", "p5", "p6", "p7"]

    store.write("p5/1/mask", np.zeros(SHAPE, np.uint8), like="p5/1/T1")
    assert pick_thresholds(store, "net", truth="mask", subjects=validation).confidence == picked


def test_a_mask_on_another_grid_has_one_count_everywhere(tmp_path):
    """On the scan's coarser grid, two of its parts would touch and one would fall between the voxels."""
    store = volgrid.create(tmp_path / "store")
    store.write("p/1/T1", np.random.default_rng(0).random(SHAPE), grid=GRID, kind="image")
    fine = np.zeros(np.multiply(SHAPE, 3), np.uint8)
    fine[9:15, 30:42, 30:41] = fine[9:15, 30:42, 42:54] = fine[30, 90, 90] = 1
    thirds = np.diag([1 / 3, 1 / 3, 1 / 3, 1]) - np.pad(np.full((3, 1), 1 / 3), [(0, 1), (3, 0)])
    store.write("p/1/mask", fine, grid=Grid(fine.shape, GRID.affine @ thirds), names={1: "plaque"})
    ingest([], store.url, boxes_from="mask", mask_of="T1")
    store.annotate("p/1/T1", Boxes([[0, 0, 0, 4, 4, 4]], score=[1]), name="net")
    write_questions(store.url, tmp_path / "q.json", tasks=["counting"], levels=["volume"])
    asked = json.loads((tmp_path / "q.json").read_text())
    assert len(store["p/1/T1"].boxes) == len(scored(store).boxes.filter(side="reference")) == 3
    assert "3" in str(asked[0]["answer"])


@pytest.fixture
def data_set(store, cli, tmp_path):
    for at, subject in enumerate(store.subjects):
        store.set_meta(subject, split="train" if at < 3 else "test")
    outcome = cli("export", store.url, "*/T1", tmp_path / "coco", "--coco", "--boxes", "mask")
    assert outcome.status == 0, outcome.err
    return tmp_path / "coco"


def test_a_coco_data_set_is_split_by_patient_and_has_tight_boxes(data_set):
    train, test = (COCO(data_set / f"annotations/{split}.json") for split in ("train", "test"))
    patients = [{image["key"].split("/")[0] for image in split.imgs.values()} for split in (train, test)]
    assert patients == [{"p0", "p1", "p2"}, {"p3", "p4", "p5", "p6", "p7"}] and not train.imgs.keys() & test.imgs.keys()
    assert [category["name"] for category in test.cats.values()] == ["tumour"]
    for number, image in train.imgs.items():
        boxes = Boxes.from_xywh([one["bbox"] for one in train.imgToAnns[number]])
        if len(boxes):
            bright = np.asarray(Image.open(data_set / image["file_name"]).convert("L")) > 128
            np.testing.assert_allclose(
                in_order(boxes.corners), in_order(solid_boxes(bright)), atol=0.51 * image["width"] / SHAPE[2]
            )


def coco_results(truth, seed):
    rng = np.random.default_rng(seed)
    near = [(one["image_id"], one["bbox"] + rng.normal(0, 0.08, 4) * one["bbox"][2]) for one in truth.anns.values()]
    false = [(number, rng.uniform(1, 18, 4)) for number in rng.choice(list(truth.imgs), 60).tolist()]
    return [
        {"image_id": number, "category_id": 1, "bbox": box.round(2).tolist(), "score": round(score, 5)}
        for (number, box), score in zip(near + false, np.r_[rng.random(len(near)) ** 0.5, rng.random(60)], strict=True)
    ]


@pytest.mark.parametrize("seed", range(3))
def test_coco_results_come_back_and_score_as_pycocotools_scores_them(store, data_set, cli, tmp_path, seed):
    truth = COCO(data_set / "annotations/test.json")
    (tmp_path / "yolo.json").write_text(json.dumps(coco_results(truth, seed)))
    outcome = cli("ingest", "--store", store.url, "--annotations", tmp_path / "yolo.json", "--coco", data_set)
    assert outcome.status == 0, outcome.err
    run = scored(store, "yolo")
    assert run.items["subject"].to_list() == ["p3", "p4", "p5", "p6", "p7"]

    peer = COCOeval(truth, truth.loadRes(str(tmp_path / "yolo.json")), "bbox")
    peer.evaluate(), peer.accumulate(), peer.summarize()
    assert [means(run)[name] for name in ("ap@0.5:0.95", "ap@0.5")] == pytest.approx(peer.stats[:2], abs=1e-6)


def test_results_are_no_reference_and_keep_their_thresholds_when_ingested_again(store, data_set, tmp_path):
    results = [one | {"score": 1} for one in coco_results(COCO(data_set / "annotations/test.json"), 0)]
    (tmp_path / "yolo.json").write_text(json.dumps(results))
    ingest([], store.url, annotations=tmp_path / "yolo.json", coco=data_set)
    pick_thresholds(store, "yolo", truth="mask", subjects=["p3"])
    ingest([], store.url, annotations=tmp_path / "yolo.json", coco=data_set)
    assert scored(store, "yolo").items["subject"].to_list() == ["p4", "p5", "p6", "p7"]
    assert not any(scan.reviewed for scan in store.values())


@pytest.mark.parametrize(
    ("change", "message"),
    [({"category_id": 0}, "add 1"), ({"image_id": 3}, "has no image 3"), ({"bbox": [0.1, 0.2, 0.3, 0.3]}, "in pixels")],
)
def test_results_of_another_data_set_are_refused(store, data_set, tmp_path, change, message):
    results = coco_results(COCO(data_set / "annotations/test.json"), 0)
    (tmp_path / "yolo.json").write_text(json.dumps([one | change for one in results]))
    with pytest.raises(InputError, match=message):
        ingest([], store.url, annotations=tmp_path / "yolo.json", coco=data_set)
    assert all("yolo" not in scan.box_sets for scan in store.values())


@pytest.mark.torch
def test_ap_and_froc_of_lesions_agree_with_monai(store):
    from monai.apps.detection.metrics.coco import COCOMetric
    from monai.apps.detection.metrics.matching import matching_batch
    from monai.data.box_utils import box_iou
    from monai.metrics import compute_froc_curve_data, compute_froc_score

    rng = np.random.default_rng(0)
    wanted = [solid_boxes(store[f"{subject}/1/mask"][...]) for subject in store.subjects]
    for subject, true in zip(store.subjects, wanted, strict=True):
        near = np.vstack([true, true, wanted[0]])
        boxes = Boxes(near + np.tile(rng.normal(0, 1, (len(near), 3)), 2), score=rng.random(len(near)))
        store.annotate(f"{subject}/1/T1", boxes, name="solid")
    given = [store[f"{subject}/1/T1"].box_sets["solid"] for subject in store.subjects]
    peer = COCOMetric(["tumour"], [0.1, 0.5], max_detection=[999], verbose=False)
    corners, classes = [np.array(one.corners) for one in given], [np.zeros(len(one), int) for one in given]
    true_classes, scores = [np.zeros(len(one), int) for one in wanted], [one.score for one in given]
    matches = matching_batch(
        box_iou, peer.iou_thresholds, corners, classes, scores, wanted, true_classes, max_detections=999
    )
    ours, found = means(scored(store, "solid")), [one for item in matches for one in item.values()]
    for least in (0.1, 0.5):
        assert ours[f"lesion_ap@{least}"] == pytest.approx(peer(matches)[0][f"AP_IoU_{least:.2f}_MaxDet_999"], abs=1e-6)
        level = int(np.argmin(np.abs(peer.iou_thresholds - least)))
        hit = np.concatenate([one["dtMatches"][level] for one in found]) > 0
        score = np.concatenate([one["dtScores"] for one in found])
        # MONAI leaves out the lowest score's point, so it gets a lower one to drop.
        curve = compute_froc_curve_data(np.r_[score[~hit], -1], score[hit], sum(map(len, wanted)), len(wanted))
        assert ours[f"lesion_froc@{least}"] == pytest.approx(compute_froc_score(*curve, FROC_RATES))


def test_faint_boxes_do_not_join_a_false_find_to_a_lesion(tmp_path):
    """The lesion is on slices 2 to 4 and the false find on slice 9. Faint boxes lead from one to the other."""
    store, mask = volgrid.create(tmp_path / "store"), np.zeros(SHAPE, np.uint8)
    mask[2:5, 10:20, 10:20] = 1
    boxes = Boxes([[10, 10, z, 20, 20, z + 1] for z in range(2, 10)], score=[0.9] * 3 + [0.3] * 4 + [0.6])
    for patient in range(2):
        scan = store.write(f"p{patient}/1/T1", mask * 9.0 + patient, grid=GRID, kind="image")
        store.write(f"p{patient}/1/mask", mask, like=scan.key)
        store.annotate(scan.key, boxes, name="net", maker="prediction")
    assert store["p0/1/T1"].box_sets.counted("net").item.tolist() == [0, 0, 0, 1]
    apart = means(scored(store))
    assert apart["v_score_3d"] == 1 and apart["v_f1_3d"] == pytest.approx(2 / 3)
    assert means(scored(store, threshold=0.2))["v_score_3d"] == pytest.approx(3 / 8)

    assert pick_thresholds(store, "net", truth="mask", subjects=["p0"]).confidence > 0.6
    assert means(scored(store))["v_f1_3d"] == 1
    assert means(scored(store, threshold=0.5)) == pytest.approx(apart)
