import json
import re
from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import volgrid
from tests.supervision.conftest import read
from volgrid.asking.questions.records import TASKS
from volgrid.demo.cohort import make_store
from volgrid.geometry import View
from volgrid.render import frames
from volgrid.supervision import check_questions, write_questions
from volgrid.supervision.options import OptionSampler

FRAMINGS = [[], ["--size", "77x50"], ["--slices", "9", "--size", "97"]]


def about(questions, subject, task, slice_num=None):
    wanted = f"{subject}/1/T2", task, slice_num
    return [asked for asked in questions if (asked["key"], asked["task"], asked.get("slice_num")) == wanted]


def score_perfect_answers(cli, path):
    answers, run = path.with_name("answers.jsonl"), path.with_name("run")
    answers.write_text("\n".join(json.dumps({"item_id": q["sample_id"], "output": q["answer"]}) for q in read(path)))
    done = cli("score", answers, "--truth", path, "--dialect", "tags", "--out", run)
    assert done.status == 0, done.err
    items = pl.read_parquet(run / "items.parquet")
    assert len(items) == len(read(path)) and set(items["status"]) == {"read"}
    located, closed = (
        items.filter(task="localization"),
        items.filter(~pl.col("task").is_in(["localization", "captioning"])),
    )
    assert closed["a_score"].to_list() == [1] * len(closed)
    np.testing.assert_allclose(located["v_f1"], 1)
    assert located["v_score"].drop_nans().mean() == pytest.approx(1)


def test_every_task_is_asked_at_both_levels_under_its_own_id(asked):
    questions = read(asked)
    assert {(q["task"], "slice_num" in q) for q in questions} == {(t, level) for t in TASKS for level in (True, False)}
    assert len({q["sample_id"] for q in questions}) == len(questions)
    for q in questions:
        assert "_qa_" in q["sample_id"] and ("_video_" in q["sample_id"]) == ("slice_num" not in q)
        assert q["view"]["slices"] == ([q["slice_num"] - 1] if "slice_num" in q else list(range(12)))
        assert q["reasoning"] and "<image>" not in json.dumps(q) and "unread" not in q["key"]


@pytest.mark.parametrize("options", FRAMINGS)
def test_boxes_cover_the_bright_pixels_pass_the_check_and_score_in_full(clinic, cli, tmp_path, options):
    assert cli("questions", clinic, "--out", tmp_path / "q.json", *options).status == 0
    store = volgrid.open(clinic)
    for q in (q for q in read(tmp_path / "q.json") if q["question"].startswith("Mark every")):
        pixels = frames(store[q["key"]], View.from_dict(q["view"]).replace(windows=[(0, 100)]))
        y, x = np.indices(pixels.shape[1:]) + 0.5
        marked = np.zeros(pixels.shape, bool)
        for b in q["ground_truth"]["bboxes"]:
            inside = (b["x"] <= x) & (x <= b["x"] + b["width"]) & (b["y"] <= y) & (y <= b["y"] + b["height"])
            marked[b.get("frame", 1) - 1] |= inside
        assert marked[pixels > 135].all() and (pixels[marked] > 60).all()
    assert check_questions(clinic, tmp_path / "q.json").problems == []
    score_perfect_answers(cli, tmp_path / "q.json")


@pytest.mark.parametrize(
    "options", [["--plane", "sagittal", "--size", "77x50"], ["--plane", "coronal", "--slices", "9"]]
)
def test_boxes_drawn_on_other_slices_are_asked_as_3d_boxes(clinic, cli, tmp_path, options):
    assert cli("questions", clinic, "--out", tmp_path / "q.json", *options).status == 0
    located = [q for q in read(tmp_path / "q.json") if q["task"] == "localization"]
    assert {len(q["image_size"]) for q in located} == {3} and not any("slice_num" in q for q in located)
    assert check_questions(clinic, tmp_path / "q.json").problems == []
    score_perfect_answers(cli, tmp_path / "q.json")


def test_sides_come_from_the_affine_and_counts_from_tracks(asked):
    questions = read(asked)
    for subject in ("ann", "mirror"):
        (caption,) = about(questions, subject, "captioning")
        assert "(cyst) lies on frames 3 to 5, on the patient's left, up to 6.0 mm across." in caption["answer"]
        (boxes,) = about(questions, subject, "localization", 3)
        assert boxes["answer"] == "<bbx>[30, 18, 6, 6]</bbx> cyst"
    assert "patient's" not in about(questions, "bob", "captioning")[0]["answer"]
    counts = [about(questions, subject, "counting")[0]["answer"] for subject in ("ann", "mirror", "bob", "cat", "well")]
    assert counts == ["3", "1", "1", "2", "0"]


def test_healthy_scans_say_so_and_a_finding_without_a_box_is_never_denied(asked):
    questions = read(asked)
    for subject in ("well", "aged"):
        assert {q["answer"] for q in about(questions, subject, "detection")} == {"No"}
        assert [q["answer"] for q in about(questions, subject, "localization")] == ["No findings."]
        assert about(questions, subject, "diagnosis")[0]["answer"].endswith("No abnormal finding")
    diffuse = [q for q in questions if q["key"].startswith("diffuse")]
    assert {q["task"] for q in diffuse} == set(TASKS) - {"localization", "counting"}
    assert all("slice_num" not in q and "Small vessel change" in q["reasoning"] for q in diffuse)


def test_no_wrong_option_is_a_form_of_a_right_one(clinic, tmp_path):
    for seed in range(4):
        write_questions(clinic, tmp_path / "q.json", seed=seed, tasks=["detection", "classification", "diagnosis"])
        for q in read(tmp_path / "q.json"):
            assert not re.search({"ann": "Mass", "cat": "Extra-axial"}.get(q["key"][:3], "^$"), q["question"])


@given(st.integers(0, 2**32), st.lists(st.booleans(), max_size=40), st.integers(1, 3))
def test_the_dealer_keeps_letters_and_yes_and_no_level(seed, wishes, wrong):
    sampler, places = OptionSampler(Counter(), np.random.default_rng(seed)), [0] * (wrong + 1)
    for _ in wishes:
        options, (at,) = sampler.arrange("kind", ["right"], list("xyz")[:wrong])
        assert options[at] == "right" and len(set(options)) == wrong + 1
        places[at] += 1
    assert max(places) - min(places) <= 1
    assert abs(sum(1 if yes else -1 for yes in wishes if sampler.may_answer("kind", yes))) <= 1


def test_wrong_options_are_as_common_as_their_labels():
    sampler = OptionSampler(Counter(common=9, rare=1, own=5), np.random.default_rng(0))
    drawn = Counter(sampler.absent(("own",), 1)[0] for _ in range(1000))
    assert 870 < drawn["common"] == 1000 - drawn["rare"] < 930


def test_fastmri_questions_hold_the_csvs_own_boxes_and_are_balanced(fastmri, cli, tmp_path):
    store, rows = fastmri
    assert cli("questions", store, "--out", tmp_path / "q.json").status == 0
    questions, sides = read(tmp_path / "q.json"), ("x", "y", "width", "height")
    whole = [q for q in questions if q["question"].startswith("Mark every") and "slice_num" not in q]
    got = {(q["volume_id"], b["frame"], *map(b.get, sides)) for q in whole for b in q["ground_truth"]["bboxes"]}
    assert got == {(r["file"], int(r["slice"]) + 1, *(int(r[side]) for side in sides)) for r in rows if r["x"]}
    assert {q["domain"] for q in questions} == {"brain", "knee"} and "patient's" not in json.dumps(questions)
    knee_labels = {row["label"].strip() for row in rows if "brain" not in row["file"]}
    assert not any(label in q["question"] for q in questions if q["domain"] == "brain" for label in knee_labels)
    knee = [q for q in questions if q["domain"] == "knee" and "slice_num" in q]
    answers = Counter(q["answer"] for q in knee if q["task"] == "detection")
    letters = Counter(q["answer"][1] for q in knee if q["type"] == "single_choice" and len(q["choices"]) == 4)
    assert abs(answers["Yes"] - answers["No"]) <= 1 and len(letters) == 4
    assert max(letters.values()) - min(letters.values()) <= 2
    score_perfect_answers(cli, tmp_path / "q.json")


def test_a_seed_repeats_and_options_narrow(clinic, asked, cli, tmp_path):
    for seed in (0, 1):
        cli("questions", clinic, "--out", tmp_path / "q.jsonl", "--seed", seed)
        assert (list(map(json.loads, (tmp_path / "q.jsonl").read_text().splitlines())) == read(asked)) == (seed == 0)
    options = ["--keys", "ann", "--keys", "w*/1/T2", "--level", "volume", "--task", "counting", "--domain", "brain"]
    assert (
        "2 questions about 2 scans (1 healthy)" in cli("questions", clinic, "--out", tmp_path / "q.json", *options).out
    )
    assert [(q["answer"], q["domain"]) for q in read(tmp_path / "q.json")] == [("3", "brain"), ("0", "brain")]
    done = cli("questions", clinic, "--out", tmp_path / "q.json", "--slices", "0:2")
    assert "the chosen frames do not show were left out: 3" in done.err


def test_where_keeps_the_scans_that_the_store_selects(clinic, cli, tmp_path):
    for flag, value in (("--where", "subject=ann"), ("--keys", "ann")):
        assert cli("questions", clinic, "--out", tmp_path / f"{flag}.json", flag, value).status == 0
    assert read(tmp_path / "--where.json") == read(tmp_path / "--keys.json") != []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--keys", "unread"], "without annotations: 1"),
        (["--task", "segmentation"], "not one of detection"),
        (["--level", "patient"], "not one of volume"),
        (["--slices", "40,41"], "aged/1/T2: Slice 40"),
        (["--out", "q.csv"], ".json or .jsonl"),
        (["--check", "other.json", "--size", "64"], "no option but --out"),
        (["--check", "q.json"], "would replace the questions"),
    ],
)
def test_bad_usage_writes_nothing(clinic, cli, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    done = cli("questions", clinic, "--out", "q.json", *options)
    assert done.status == 2 and message in done.err and not any(tmp_path.iterdir())


@pytest.mark.parametrize("window", ["volume", "peak"])
def test_no_finding_is_asked_only_of_frames_that_show_the_head(tmp_path, window):
    store = volgrid.open(folder := make_store(tmp_path, 2))
    for key in store.select(sequence="FLAIR"):
        store.annotate(key, store[key.replace("FLAIR", "lesions")].findings)
    view = lambda scan: View.of(scan.grid, "coronal", window=window)  # noqa: E731
    write_questions(folder, tmp_path / "q.json", levels=["image"], tasks=["detection"], view=view)
    answers = {(q["key"], q["slice_num"]): q["answer"] for q in read(tmp_path / "q.json") if "any" in q["question"]}
    clear = [place for place, answer in answers.items() if answer == "No"]
    assert len(clear) == len(answers) / 2
    assert min((store[key][:, number - 1] > 200).mean() for key, number in clear) > 0.15
