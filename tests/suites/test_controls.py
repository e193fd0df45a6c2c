import json

import numpy as np
import polars as pl
import pytest

import volgrid
from tests.scripted import write_lines
from tests.suites.braintrace.items import closed, table
from volgrid import Boxes
from volgrid.metrics.controls import TaskBoxes, commonest
from volgrid.scoring import controls

CORNERS = ["x1", "y1", "x2", "y2"]


def scored(folder, truth, predicted, **options):
    pl.DataFrame(truth).write_csv(folder / "truth.csv")
    pl.DataFrame(predicted).write_csv(folder / "answers.csv")
    return volgrid.score(folder / "answers.csv", folder / "run", truth=folder / "truth.csv", **options).summary


def rows(corners, **columns):
    return {"item_id": np.arange(len(corners)), **dict(zip(CORNERS, np.transpose(corners), strict=True)), **columns}


def scattered(count, seed=0):
    low = np.random.default_rng(seed).uniform(0, 30, (count, 2))
    return np.hstack([low, low + 40])


def test_a_blind_model_has_no_margin_and_a_seeing_one_has(tmp_path):
    truth = scattered(60)
    typical, patients = np.tile(np.median(truth, axis=0), (60, 1)), np.arange(60) // 3
    blind = scored(tmp_path, rows(truth, patient=patients), rows(typical), image_size=(70, 70))
    assert blind["controls"] == pytest.approx(
        dict.fromkeys(("shuffled", "constant"), blind["scores"]["v_score"]["mean"])
    )
    assert blind["margins"]["v_score"]["high"] == pytest.approx(0, abs=1e-6)
    seeing = scored(tmp_path, rows(truth, patient=patients), rows(truth), image_size=(70, 70))
    margin = seeing["margins"]["v_score"]
    assert margin["mean"] == pytest.approx(1 - blind["controls"]["constant"]) and margin["better"] == "constant"
    assert 0.4 < margin["low"] < margin["mean"] < margin["high"] and 0.2 < seeing["controls"]["shuffled"] < 0.45


def test_answers_go_to_other_patients_within_their_task(tmp_path):
    patients = np.arange(24) // 4
    apart = np.array([[0, 0, 9, 9]]) + 10 * patients[:, None]
    assert scored(tmp_path, rows(apart, patient=patients), rows(apart))["controls"]["shuffled"] == 0
    assert scored(tmp_path, rows(apart, task=patients), rows(apart))["controls"] == {"shuffled": 1, "constant": 1}


def test_a_blind_answer_keeps_its_share_of_the_image_and_of_the_frames():
    truth = Boxes([[10, 10, 20, 20], [20, 30, 40, 60], [20, 30, 40, 60]], item=[0, 1, 1], frame=[3, 5, 6])
    task = TaskBoxes(truth, np.array([[100.0, 100, 4], [200, 300, 8]]))
    np.testing.assert_allclose([task.constant(), task.shuffled(truth, np.arange(2))], 1)
    assert task.shuffled(Boxes([], item=np.zeros(0, int)), np.arange(2)).tolist() == [0, 0]


def test_a_large_run_states_its_sample(tmp_path, monkeypatch, cli):
    monkeypatch.setattr(controls, "MOST_ITEMS", 50)
    summary = scored(tmp_path, rows(scattered(200)), rows(scattered(200, 1)))
    assert summary["margins"]["v_score"]["count"] == 50
    assert (
        "50 of 200"
        in cli("score", tmp_path / "answers.csv", "--truth", tmp_path / "truth.csv", "--out", tmp_path / "r").out
    )


def test_3d_answers_are_scored_against_a_table(tmp_path):
    truth = rows([[64, 64, 192, 128]] * 2, z1=[4, 4], z2=[16, 10])
    answers = {"item_id": [0, 1], "output": ["<bx_start>[0.125, 0.25, 0.25, 0.469, 0.496, 0.746]<bx_end>"] * 2}
    summary = scored(tmp_path, truth, answers, image_size=(256, 256, 32))
    assert (summary["scores"]["v_score"]["mean"], summary["controls"]["shuffled"]) == (0.75, 0.75)
    with pytest.raises(volgrid.InputError, match="WxHxD"):
        scored(tmp_path, truth, answers, image_size=(256, 256))


def test_the_commonest_answer_is_marked_as_any_other():
    marks = commonest("aaabb", [["A"], ["A"], ["A", "B"], ["x"], ["x"]])
    np.testing.assert_allclose(marks, [1, 1, 2 / 3, 1, 1])


def test_closed_questions_get_the_commonest_option_whatever_its_letter(tmp_path):
    base = {"task": "diagnosis", "type": "single_choice", "question": "Which?"}
    rights = ["(A) tumour", "(B) tumour", "(A) tumour", "(B) cyst"]
    questions = [base | {"volume_id": f"v{at}", "sample_id": str(at), "answer": one} for at, one in enumerate(rights)]
    (tmp_path / "q.json").write_text(json.dumps(questions))
    answers = write_lines(tmp_path / "a.jsonl", [{"item_id": str(at), "output": one} for at, one in enumerate(rights)])
    summary = volgrid.score(answers, tmp_path / "run", truth=tmp_path / "q.json").summary
    assert (summary["controls"], summary["margins"]["a_score"]["mean"]) == ({"constant": 0.75}, 0.25)


def test_a_benchmark_whose_answers_share_a_letter_is_seen_through(tmp_path):
    items = [closed(f"i{at}", options=["no", f"yes {at}"], gt_value=f"yes {at}") for at in range(4)]
    answers = write_lines(tmp_path / "a.jsonl", [{"item_id": f"i{at}", "output": "B"} for at in range(4)])
    summary = volgrid.score(answers, tmp_path / "run", truth=table(tmp_path, items)).summary
    assert (summary["controls"], summary["margins"]["correct"]["mean"]) == ({"constant": 1}, 0)


def test_no_margin_is_claimed_without_the_sizes(tmp_path):
    """The blind model puts its box at a share of each scan's depth, which controls in voxels cannot do."""
    rng = np.random.default_rng(0)
    depths = rng.integers(40, 400, 60)

    def solids(shares):
        return rows(np.tile([10, 10, 30, 30], (60, 1)), z1=shares * depths, z2=(shares + 0.2) * depths)

    truth, blind = solids(rng.normal(0.4, 0.04, 60)), solids(0.4)
    unsized = scored(tmp_path, truth, blind)
    assert unsized["margins"]["v_score"]["low"] is None and any("--image-size" in note for note in unsized["notes"])
    sized = scored(tmp_path, truth | {"image_width": 64, "image_height": 64, "image_depth": depths}, blind)
    assert sized["margins"]["v_score"]["low"] <= 0 and sized["scores"]["v_score"]["mean"] > 0.6


def test_a_tables_ap_and_froc_have_intervals_and_controls(tmp_path):
    truth, confidences = scattered(60), np.random.default_rng(1).random(60)
    blind = scored(tmp_path, rows(truth), rows(scattered(60, 1), score=confidences), image_size=(70, 70))
    seeing = scored(tmp_path, rows(truth), rows(truth + 1, score=confidences), image_size=(70, 70))
    for name in ("ap@0.5", "froc@0.5"):
        assert 0 < blind["scores"][name]["low"] < blind["ranking"][name] < blind["scores"][name]["high"]
        assert blind["margins"][name]["low"] <= 0 < seeing["margins"][name]["low"]
