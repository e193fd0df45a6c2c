"""Question files, from `ask` to `compare`, and the scores of free text."""

import json

import h5py
import numpy as np
import polars as pl
import pytest

import volgrid
from tests.scripted import Raw, by_id, write_lines
from tests.suites.invented import leaks
from volgrid.ingest import ingest
from volgrid.metrics import text
from volgrid.scoring.questions.free_text import without_places
from volgrid.suites.sgmri_vqa import paper

BERT = "distilbert-base-uncased"
BOX = {"x": 8, "y": 4, "width": 16, "height": 12, "label": "SECRET"}


@pytest.fixture
def scans(tmp_path, cli):
    voxels = np.random.default_rng(0).random((3, 32, 40), np.float32) * 1e-4
    with h5py.File(tmp_path / "file_brain_1.h5", "w") as file:
        file["reconstruction_rss"] = voxels
    assert not ingest(tmp_path / "file_brain_1.h5", tmp_path / "store").failed
    [key] = volgrid.open(tmp_path / "store")
    cli("render", tmp_path / "store", key, "--preset", "sgmri-vqa", "--out", tmp_path / "frames/brain")
    return [(plane[::-1] / plane.max() * 255).astype(np.uint8) for plane in voxels]


def question(task, kind, answer, boxes=(), **more):
    record = {"volume_id": "file_brain_1", "task": task, "type": kind, "question": f"The {task}?", "answer": answer}
    return record | {"reasoning": "SECRET", "ground_truth": {"labels": ["SECRET"], "bboxes": boxes}} | more


@pytest.mark.parametrize("source", ["store", "images"])
def test_from_ask_to_compare(scripted, tmp_path, scans, source):
    files = {
        "image_qa": [question("localization", "open_ended", "SECRET", [BOX], slice_num=2)],
        "volume_qa": [
            question("localization", "open_ended", "SECRET", [BOX | {"frame": 3}]),
            question("classification", "single_choice", "(B) Mass", choices=["(A) Edema", "Mass"]),
            question("localization", "open_ended", "", question="Locate the bounding box again"),
        ],
    }
    for level, records in files.items():
        (folder := tmp_path / "questions/brain/test" / level).mkdir(parents=True)
        (folder / "qa.json").write_text(json.dumps(records))
    where = {"store": {"store": tmp_path / "store"}, "images": {"images": tmp_path / "frames"}}[source]
    scripted.reply = lambda sent: "Mass" if "(B) Mass" in sent.text else 'Frame 3: [{"box_2d": [125, 200, 500, 600]}]'
    asked = volgrid.ask(
        tmp_path / "questions", tmp_path / "a.jsonl", scripted.server(concurrency=1), dialect="gemini", **where
    )
    image, volume, _ = scripted.sent
    assert (asked.failures, leaks(scripted), "file_brain" in str(scripted.sent)) == ([], [], False)
    assert np.array_equal(image.images, scans[1:2])
    assert np.array_equal(volume.images, scans)
    assert ("Frame 3:" in volume.text, "Frame" in image.text, "40×32" in image.text, "box_2d" in image.text) == (
        True,
        False,
        True,
        True,
    )
    run = volgrid.score(asked.path, tmp_path / "run", truth=tmp_path / "questions")
    assert run.items.select("v_score", "a_score").rows() == [(1, None), (1, None), (None, 1)]
    other = volgrid.score(asked.path, tmp_path / "other", truth=tmp_path / "questions", dialect="qwen3-vl")
    assert volgrid.compare([other, run]).leaderboard["run"].to_list() == ["run", "other"]
    capped = volgrid.ask(tmp_path / "questions", tmp_path / "b.jsonl", scripted.server(), max_images=2, **where)
    assert ["none is dropped" in failure for failure in capped.failures] == [True, True]


def result(name, task, kind, reference, output, **more):
    record = {"sample_id": f"brain_qa_{name}", "level": "image", "task": task, "qa_type": kind, "question": "?"}
    return record | {"gt_answer": reference, "model_output": output} | more


RESULTS = [
    result("caption", "captioning", "open_ended", "A large frontal mass.", "<think>hm</think>There is a frontal mass."),
    result(
        "place",
        "localization",
        "open_ended",
        "Frame 2: edema <bbx>[1, 2, 3, 4]</bbx>",
        "In frames 2-4: edema [1, 2, 3, 5]",
    ),
    result("empty", "captioning", "open_ended", "Normal.", ""),
    result("outage", "captioning", "open_ended", "Normal.", "Outage."),
    result("why", "diagnosis", "chain_of_thought", "Mass with Edema", "I see a MASS.", labels=["Mass", "Edema"]),
    result("unlabelled", "diagnosis", "chain_of_thought", "Normal", "normal"),
]


def test_places_are_taken_out():
    assert [without_places(RESULTS[1][side]) for side in ("gt_answer", "model_output")] == ["edema", "In edema"]


@pytest.mark.torch
def test_ar_score_and_chain_of_thought(scripted, tmp_path):
    def rate(sent):
        shown = sent.material
        points = 9 if shown["answer"] == shown["reference"] else 10 if shown["answer"] == "In edema" else 6
        return (
            Raw(500)
            if shown["answer"] == "Outage."
            else dict.fromkeys(("accuracy", "relevance", "helpfulness"), points)
        )

    scripted.reply, path = rate, write_lines(tmp_path / "m.jsonl", RESULTS)
    run = volgrid.score(path, tmp_path / "run", judge=scripted.server(retries=0), bert_model=BERT)
    pairs = ["A large frontal mass.", "edema"], ["There is a frontal mass.", "In edema"]
    terms = (text.bert_score(*pairs, BERT) + text.bleu(*pairs) + text.rouge_l(*pairs)) / 3
    expected = [*(0.4 * np.array([6 / 9, 1]) + 0.6 * terms), 0, None, None, None]
    assert run.items["ar_score"].to_list() == pytest.approx(expected, abs=1e-5)
    cosine = text.similarity(["mass with edema"], ["i see a mass."])[0]
    assert run.items["a_score"].to_list()[4:] == pytest.approx([(0.5 + cosine) / 2, 1], abs=1e-5)
    assert (run.summary["judge"]["ungraded"], run.summary["counts"].get("free_text_items_not_scored")) == (1, None)
    write_lines(tmp_path / "run/reviews.jsonl", [{"item_id": "brain_qa_caption", "correct": False}])
    settled = volgrid.score(path, tmp_path / "run", judge=scripted.server(retries=0), bert_model=BERT)
    assert by_id(settled, "ar_score")["brain_qa_caption"] == pytest.approx(0.6 * terms[0], abs=1e-5)
    alone = volgrid.score(path, tmp_path / "alone", bert_model=BERT)
    assert "ar_score" not in alone.summary["scores"]
    assert alone.summary["paper"]["image"]["Localization AR (no judge)"] == pytest.approx(terms[1], abs=1e-5)


def test_a_run_without_text_scores_says_what_it_left_out(tmp_path):
    summary = volgrid.score(write_lines(tmp_path / "m.jsonl", RESULTS), tmp_path / "run").summary
    assert summary["counts"]["free_text_items_not_scored"] == 5
    assert ("--text" in str(summary["notes"]), summary["paper"]["image"]["Average"]) == (True, None)


def test_the_papers_averages():
    best = {"image": [95.11, 97.56, 94.50, 15.51, 28.99, 25.05], "volume": [99.18, 37.77, 97.70, 5.97, 28.24, 26.54]}
    rows = [
        {"level": level, "task": task, score: value / 100}
        for level, values in best.items()
        for (task, score), value in zip(paper._COLUMNS[level], values, strict=True)
    ]
    summary = {"scores": ["a_score", "v_score", "ar_score"], "tables": {}}
    paper.add_tables(pl.LazyFrame(rows), summary)
    assert [table["rows"][0][-1] for table in summary["tables"].values()] == ["59.45", "49.23"]
