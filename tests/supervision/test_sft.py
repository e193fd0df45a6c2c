import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import volgrid
from tests.scripted import read_lines
from tests.supervision.conftest import read
from volgrid.answers import DIALECTS
from volgrid.data import split_subjects
from volgrid.supervision import write_sft

pytestmark = pytest.mark.torch


def records(folder):
    return [json.loads(line) for line in (folder / "train.jsonl").read_text().splitlines()]


def some(asked, folder, wanted, **changes):
    (folder / "q.json").write_text(json.dumps([q | changes for q in read(asked) if wanted(q)]))
    return folder / "q.json"


def anns_boxes(q):
    return q["key"] == "ann/1/T2" and q["question"].startswith("Mark every") and "slice_num" not in q


@pytest.mark.parametrize("name", DIALECTS)
def test_targets_fall_on_the_bright_pixels_of_the_written_frames(clinic, asked, tmp_path, name):
    path = some(
        asked, tmp_path, lambda q: q["question"].startswith("Mark every") and q["key"][:3] in ("ann", "cat", "wel")
    )
    prepared = write_sft(path, clinic, tmp_path, dialect=name, size=(200, 120), reasoning=True)
    assert prepared.records == len(read(path)) and min(prepared.best_v_score.values()) > 0.85
    for record in records(tmp_path):
        lit = np.array([Image.open(tmp_path / image) for image in record["images"]]) > 127
        lit = lit[:, 40:160] if name in ("medgemma", "llava") else lit  # padded to a square
        boxes = DIALECTS[name].read(record["messages"][2]["content"], (200, 120)).boxes
        marked = np.zeros(lit.shape, bool)
        for (x1, y1, x2, y2), frame in zip(boxes.corners.round().astype(int), boxes.frame, strict=True):
            marked[max(frame, 1) - 1, y1:y2, x1:x2] = True
        assert (marked != lit).sum() <= 0.2 * lit.sum()


@pytest.mark.parametrize("trainer", ["llama-factory", "ms-swift", "trl"])
def test_each_trainer_gets_one_image_for_each_placeholder(clinic, asked, cli, tmp_path, trainer):
    questions = [q | {"question": f"<image><video><bbox> {q['question']}"} for q in read(asked)]
    (tmp_path / "q.json").write_text(json.dumps(questions))
    done = cli("sft", tmp_path / "q.json", "--store", clinic, "--out", tmp_path, "--format", trainer, "--reasoning")
    assert done.status == 0 and "reachable at volume level: 100.0%" in done.out
    for record, q in zip(records(tmp_path), questions, strict=True):
        turns = system, user, assistant = record.get("messages") or record["prompt"] + record["completion"]
        assert (system["role"], user["role"], assistant["role"]) == ("system", "user", "assistant")
        assert len(record["images"]) == len(q["view"]["slices"])
        assert all((tmp_path / image).is_file() for image in record["images"])
        text = json.dumps(turns)
        assert text.count('{"type": "image"}' if trainer == "trl" else "<image>") == len(record["images"])
        assert "<video>" not in text and "<bbox>" not in text and (trainer != "trl" or "<image>" not in text)
        target = assistant["content"][0]["text"] if trainer == "trl" else assistant["content"]
        assert target == f"<think>\n{q['reasoning']}\n</think>\n{q['answer']}"
    assert read(tmp_path / "summary.json")["frames"] == len(list(tmp_path.rglob("*.png"))) == 7 * 12
    if trainer == "llama-factory":
        assert read(tmp_path / "dataset_info.json")["volgrid"]["file_name"] == "train.jsonl"


def test_fewer_slices_renumber_frames_and_bound_the_score(clinic, asked, tmp_path):
    path = some(asked, tmp_path, lambda q: q["key"] == "ann/1/T2" and (anns_boxes(q) or q["task"] == "counting"))
    images = sum("slice_num" in q for q in read(path))
    prepared = write_sft(path, clinic, tmp_path, slices=6, reasoning=True)  # slices 1, 3, 5, 7, 9, 11
    assert (prepared.best_v_score, prepared.unsupported) == ({"volume": pytest.approx(2 / 6)}, 1)
    (record,) = (record for record in records(tmp_path) if len(record["images"]) == 6)
    trace, answer = record["messages"][2]["content"].split("\n</think>\n")
    assert answer == "Frame 2: <bbx>[30, 18, 6, 6]</bbx> cyst\nFrame 4: <bbx>[4, 4, 8, 6]</bbx> Extra-axial mass"
    assert trace.count("lies") == 2 and "(cyst) lies on frame 2," in trace and "mass) lies on frame 4," in trace

    prepared = write_sft(path, clinic, tmp_path, slices=1)  # slice 6, which shows nothing
    assert (prepared.best_v_score, prepared.unsupported, prepared.records) == ({"volume": 0}, 2, images)


def test_a_target_that_does_not_read_back_is_not_written(clinic, asked, cli, tmp_path):
    swapped = replace(
        DIALECTS["gemini"], writer=lambda boxes: DIALECTS["gemini"].writer(boxes).replace('"frame"', '"f"')
    )
    path = some(asked, tmp_path, lambda q: anns_boxes(q) or q["task"] == "counting")
    prepared = write_sft(path, clinic, tmp_path, dialect=swapped)
    assert (len(prepared.unproved), prepared.best_v_score) == (1, {"volume": 0})

    questions = read(path)
    path.write_text(json.dumps([*questions, {**questions[-1], "answer": "several"}]))
    done = cli("sft", path, "--store", clinic, "--out", tmp_path)
    assert done.status == 1 and f"record {len(questions) + 1}: the target" in done.err
    assert len(records(tmp_path)) == len(questions)


def test_anyones_questions_get_the_benchmarks_frames_and_a_presets_size(clinic, cli, tmp_path):
    base = {"volume_id": "ann", "slice_num": 3, "question": "Where?"}
    box = "<bbx>[4, 18, 6, 6]</bbx>"
    questions = [
        base | {"task": "localization", "answer": f"It is at {box}.", "reasoning": f"I see {box}."},
        base | {"task": "diagnosis", "type": "single_choice", "choices": {"A": "cyst", "B": "tear"}, "answer": "A"},
    ]
    (tmp_path / "q.json").write_text(json.dumps(questions))
    options = ["--dialect", "medgemma", "--preset", "medgemma", "--reasoning"]
    done = cli("sft", tmp_path / "q.json", "--store", clinic, "--out", tmp_path, *options)
    assert done.status == 0
    located, chosen = records(tmp_path)
    assert located["messages"][2]["content"].count('"box_2d": [575, 100, 725, 250]') == 2
    assert chosen["messages"][1]["content"].startswith("<image>Where?\n(A) cyst\n(B) tear\n")
    assert "896×896" in located["messages"][1]["content"] and "box_2d" in located["messages"][1]["content"]
    with Image.open(tmp_path / located["images"][0]) as image:
        assert image.size == (896, 896) and image.getpixel((157, 582)) == 255


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, ["--format", "axolotl"], "no format"),
        ({}, ["--dialect", "morse"], "no dialect"),
        ({}, ["--dialect", "m3d"], "only 3D boxes"),
        ({}, ["--dialect", "florence-2", "--format", "grpo"], "every reward would be 0"),
        ({}, ["--dialect", "florence-2", "--format", "verl"], "every reward would be 0"),
        ({}, ["--preset", "m3d"], "to `volgrid questions`"),
        ({}, ["--preset", "qwen3-vl", "--size", "100"], "would resize"),
        ({}, ["--preset", "sgmri-vqa"], "bring their own frames"),
        ({}, ["--slices", "1"], "No question of"),
        ({}, ["--holdout", "20"], "from 0 to under 1"),
        ({"key": "eve/1/T2"}, [], "record 1: "),
        ({"key": "mirror/1/T2"}, [], "Make the questions again"),
        ({"slice_num": 2}, [], "Give an image one frame"),
        ({"ground_truth": {"bboxes": [{"x": 1, "y": 1, "width": 2, "height": 2, "frame": 13}]}}, [], "on frame 13"),
    ],
)
def test_bad_input_leaves_no_records(clinic, asked, cli, tmp_path, changes, options, message):
    done = cli("sft", some(asked, tmp_path, anns_boxes, **changes), "--store", clinic, "--out", tmp_path, *options)
    assert done.status == 2 and message in done.err and not list(tmp_path.glob("train*"))


def test_the_questions_are_never_replaced_by_their_records(clinic, cli, tmp_path):
    cli("questions", clinic, "--out", tmp_path / "train.jsonl", "--level", "volume")
    done = cli("sft", tmp_path / "train.jsonl", "--store", clinic, "--out", tmp_path)
    assert done.status == 2 and "task" in records(tmp_path)[0]


@pytest.mark.parametrize("wording", [{}, {"protocol": "published"}, {"dialect": "llava"}, {"prompts": "own.toml"}])
def test_a_record_is_the_request_that_ask_sends(clinic, asked, scripted, tmp_path, monkeypatch, wording):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.toml").write_text('system = ""\nframe = "Slice $number"')
    path = some(asked, tmp_path, lambda q: q["key"] == "bob/1/T2")
    write_sft(path, clinic, tmp_path, trainer="trl", **wording)
    volgrid.ask(path, "a.jsonl", scripted.server(concurrency=1), store=clinic, **wording)
    for record, sent in zip(records(tmp_path), scripted.sent, strict=True):
        *system, user = record["prompt"]
        assert [one["content"][0]["text"] for one in system] == [one["content"] for one in sent.body["messages"][:-1]]
        assert [part.get("text") for part in user["content"]] == [part.get("text") for part in sent.parts]
        assert all(map(np.array_equal, map(Image.open, record["images"]), sent.images))
    assert any("Its numbers are" in sent.text for sent in scripted.sent) != ("protocol" in wording)


@pytest.mark.parametrize("dialect", ["tags", "pixels", "sft-json"])
@pytest.mark.parametrize("size", [(77, 61), (5, 4)])
def test_pixel_targets_are_whole_and_keep_an_area(clinic, asked, tmp_path, dialect, size):
    write_sft(some(asked, tmp_path, anns_boxes), clinic, tmp_path, dialect=dialect, size=size)
    target = records(tmp_path)[0]["messages"][2]["content"]
    boxes = DIALECTS[dialect].read(target, size).boxes
    assert "." not in target and len(boxes) == 6 and (boxes.extents >= 1).all()


@pytest.mark.parametrize(
    ("dialect", "size", "written"),
    [("tags", 512, 512), ("tags", 700, 512), ("qwen2.5-vl", 672, 504), ("gemini", 768, 768)],
)
def test_llama_factory_gets_no_frame_that_it_would_shrink_from_under_its_boxes(
    clinic, asked, tmp_path, dialect, size, written
):
    write_sft(some(asked, tmp_path, anns_boxes), clinic, tmp_path, dialect=dialect, size=size)
    (record,) = records(tmp_path)
    pixels = np.array(Image.open(tmp_path / record["images"][2]))
    boxes = DIALECTS[dialect].read(record["messages"][2]["content"], pixels.shape).boxes
    rows, columns = np.nonzero(pixels > 127)
    assert pixels.shape == (written, written) and f"{written}×{written}" in record["messages"][1]["content"]
    np.testing.assert_allclose(boxes.corners[0], [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], atol=1)


def test_ms_swifts_grpo_gets_plain_messages_and_its_reward(clinic, asked, tmp_path):
    write_sft(some(asked, tmp_path, anns_boxes), clinic, tmp_path, trainer="ms-swift-grpo")
    (record,) = records(tmp_path)
    assert [turn["role"] for turn in record["messages"]] == ["system", "user"] and len(json.loads(record["boxes"])) == 6
    assert record["messages"][1]["content"].count("<image>") == len(record["images"])
    assert 'orms["volgrid"]' in (tmp_path / "reward.py").read_text()


def test_a_holdout_splits_by_subject(clinic, asked, cli, tmp_path):
    done = cli("sft", asked, "--store", clinic, "--out", tmp_path, "--holdout", 0.4, "--seed", 3)
    split = {name: read_lines(tmp_path / f"{name}.jsonl") for name in ("train", "test")}
    train, test = ({record["images"][0].split("/")[1] for record in records} for records in split.values())
    assert train.isdisjoint(test) and test <= set(split_subjects(clinic, {"train": 0.6, "test": 0.4}, 3)["test"])
    assert read_lines(tmp_path / "test-questions.jsonl") == [q for q in read(asked) if q["key"].split("/")[0] in test]
    assert sum(map(len, split.values())) == len(read(asked)) and f"{len(split['test'])} of them" in done.out
    assert read(tmp_path / "dataset_info.json")["volgrid_test"]["file_name"] == "test.jsonl"
    unsplit = cli("sft", asked, "--store", clinic, "--out", tmp_path)  # would put the test subjects in train.jsonl
    assert unsplit.status == 2 and "earlier split" in unsplit.err
    assert read_lines(tmp_path / "train.jsonl") == split["train"]
