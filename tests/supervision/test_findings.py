"""Questions from masks, 3D boxes and sentences."""

import json
import re
import shutil

import nibabel
import numpy as np
import pytest
from scipy import ndimage

import volgrid
from tests.scripted import read_lines, write_lines
from tests.supervision.conftest import read
from volgrid import Boxes, Grid, InputError, View, render
from volgrid.answers import DIALECTS
from volgrid.geometry.display import midline_band
from volgrid.ingest import ingest
from volgrid.report import write_report
from volgrid.rewards import GroundingReward
from volgrid.store import Finding, MaskLabel, VolumeBox
from volgrid.supervision import check_questions, write_questions, write_sft

SENTENCES = {1: "a dim ball, $label on slice 3 <image>", 2: "a bright ball"}
SMALL = render.VolumePreset((16, 20, 24), "RAS", (3, 3, 3), window=(0, 200))


@pytest.fixture(scope="module")
def sarcoma(shared_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sarcoma")
    for patient in sorted((shared_data / "sarcoma/nifti").iterdir())[:12]:
        shutil.copytree(patient, folder / "raw" / patient.name, ignore=shutil.ignore_patterns("CT*"))
    assert not ingest(folder / "raw", folder / "store", boxes_from="*_mask", workers=1).failed
    return folder / "store"


@pytest.fixture(scope="module")
def balls(tmp_path_factory):
    """Two balls in each scan, at random places, with a sentence each."""
    store, rng = volgrid.create(folder := tmp_path_factory.mktemp("balls") / "store"), np.random.default_rng(0)
    grid = Grid((30, 34, 32), [[0, 0, -1.5, 23.25], [0, 1.5, 0, 0], [2, 0, 0, 0], [0, 0, 0, 1]])
    body = np.pad(np.full((30, 20, 20), 40, np.int16), ((0, 0), (7, 7), (6, 6)))
    for number in range(8):
        mask = np.zeros(grid.shape, np.uint8)
        for value, depth in zip((1, 2), rng.permutation([8, 21]), strict=True):
            centre = np.reshape([depth, *rng.integers(8, 24, 2)], (3, 1, 1, 1))
            mask[((np.indices(grid.shape) - centre) ** 2).sum(axis=0) < 30] = value
        scan = store.write(f"p{number}/1/CT", np.maximum(mask * np.int16(100), body), grid=grid, kind="image")
        store.write(
            f"p{number}/1/mask", mask, like=scan, kind="mask", names={1: "dim", 2: "bright"}, sentences=SENTENCES
        )
    return folder


def outlines(pixels, framed):
    """A box round each piece of each picture, as text."""
    found = [
        ([columns.start, rows.start, columns.stop, rows.stop], frame * framed)
        for frame, picture in enumerate(pixels, 1)
        for rows, columns in ndimage.find_objects(ndimage.label(picture, np.ones((3, 3)))[0])
    ]
    return Boxes([corners for corners, _ in found], frame=[frame for _, frame in found])


@pytest.mark.parametrize("plane", ["axial", "coronal", "sagittal"])
def test_exact_outlines_of_real_tumours_score_in_full_and_the_controls_do_not(sarcoma, plane, cli, tmp_path):
    questions, store, answers = tmp_path / "q.jsonl", volgrid.open(sarcoma), []
    made = cli("questions", sarcoma, "--out", questions, "--plane", plane, "--task", "localization", "--slices", 12)
    masks = {key: store[key.replace("image", "mask")][...] for key in store if key.endswith("image")}
    for q in read_lines(questions):
        view = View.from_dict(q["view"])
        planes = masks[q["key"]].transpose(view.axes)[list(view.slices)]
        boxes = outlines(np.flip(planes, tuple(1 + np.flatnonzero(view.flips))), "slice_num" not in q)
        boxes = boxes.replace(corners=boxes.corners * np.tile(np.divide(view.size, planes.shape[:0:-1]), 2))
        answers.append({"item_id": q["sample_id"], "output": DIALECTS["tags"].write(boxes)})
    run = volgrid.score(write_lines(tmp_path / "a.jsonl", answers), tmp_path / "run", truth=questions)
    controls = run.summary["controls"]
    assert run.summary["scores"]["v_score"]["mean"] > 0.999 and run.summary["resampled_by"] == "subject"
    assert max(controls.values()) < 0.6 and run.summary["margins"]["v_score"]["low"] > 0.35
    assert float(re.search(r"V-Score of ([\d.]+)%", made.out)[1]) == pytest.approx(100 * controls["constant"], abs=1)


def test_one_label_gives_no_question_whose_answer_needs_no_image_and_no_wrong_side(sarcoma, tmp_path):
    write_questions(sarcoma, tmp_path / "q.json", view=lambda scan: View.of(scan.grid, slices=8))
    questions = read(tmp_path / "q.json")
    assert not {"classification", "diagnosis"} & {q["task"] for q in questions}
    closed = {(q["question"], q["answer"]) for q in questions if q["type"] == "closed_ended"}
    assert closed and all(sum(other == text for other, _ in closed) > 1 for text, _ in closed)
    assert "patient's" not in json.dumps(questions)  # each crop is centred on its tumour, in one limb
    assert check_questions(sarcoma, tmp_path / "q.json").problems == []


def test_a_tumour_in_a_left_leg_is_never_on_the_right(shared_data, tmp_path):
    (tmp_path / "raw/leg").mkdir(parents=True)
    for name in ("CT_image", "CT_mask"):
        image = nibabel.load(shared_data / f"sarcoma/nifti/STS_008/{name}.nii.gz")
        image.slicer[49:].to_filename(tmp_path / f"raw/leg/{name}.nii")
    assert not ingest(tmp_path / "raw", tmp_path / "store", boxes_from="*_mask", workers=1).failed
    for midline, told in ((None, False), (0, True)):
        write_questions(tmp_path / "store", tmp_path / "q.json", midline=midline)
        text = (tmp_path / "q.json").read_text()
        assert "on the patient's right" not in text and ("on the patient's left" in text) == told
        assert check_questions(tmp_path / "store", tmp_path / "q.json").problems == []


@pytest.mark.parametrize(
    ("origin", "stated", "band"),
    [(-49.5, None, (0, 0)), (-41.5, None, (0, 8)), (-30, None, None), (0, None, None), (0, "middle", (49.5, 49.5))],
)
def test_a_midline_needs_the_scanners_and_the_scans_to_agree(origin, stated, band):
    grid = Grid((4, 4, 100), [[0, 0, 1, origin], [0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
    assert midline_band(grid, stated) == band
    with pytest.raises(InputError, match="RAS x"):
        midline_band(grid, "left")


@pytest.mark.parametrize("plane", ["sagittal", (0.4, 0.3, 1)])
def test_a_mask_is_tight_on_what_the_frames_show(balls, tmp_path, plane):
    view = lambda scan: View.of(scan.grid, plane, window=(0, 100))  # noqa: E731
    write_questions(balls, tmp_path / "q.json", keys="p0", levels=["volume"], only_sentences=True, view=view)
    (q,) = (q for q in read(tmp_path / "q.json") if q["sentence"] == SENTENCES[1])
    mask = volgrid.open(balls)["p0/1/mask"][...]
    shown = View.from_dict(q["view"])
    indices = shown.grid.to_indices(
        shown.upright.grid.to_mm(np.indices(shown.upright.grid.shape).transpose(1, 2, 3, 0))
    )
    cut = ndimage.map_coordinates(mask, np.moveaxis(indices, -1, 0), order=0) == 1
    seen = outlines(render.frames(cut * 100, shown.upright) > 127, True)
    assert volgrid.v_score(volgrid.parse_boxes(q["answer"]), seen)[0] > (0.9 if plane == "sagittal" else 0.999)


def test_a_mask_on_another_grid_is_placed_by_millimetres(tmp_path):
    store = volgrid.create(tmp_path / "store")
    store.write(
        "p/1/CT", np.zeros((8, 20, 20), np.int16), grid=Grid((8, 20, 20), np.eye(4)[[2, 1, 0, 3]]), kind="image"
    )
    coarse = Grid((2, 3, 3), [[0, 0, 2, 4.5], [0, 2, 0, 6.5], [1, 0, 0, 3], [0, 0, 0, 1]])
    store.write("p/1/mask", np.ones(coarse.shape, np.uint8), grid=coarse, kind="mask")
    store.annotate("p/1/CT", [Finding("cyst", None, MaskLabel("p/1/mask", 1))])
    write_questions(store.url, tmp_path / "q.json", levels=["volume"], view=lambda scan: View.stored(scan.grid))
    (q,) = (q for q in read(tmp_path / "q.json") if q["task"] == "localization")
    boxes = volgrid.parse_boxes(q["answer"])
    assert (boxes.corners.tolist(), boxes.frame.tolist()) == ([[4, 6, 10, 12]] * 2, [4, 5])


def test_a_3d_box_is_asked_and_scored_only_as_a_3d_box(balls, scripted, tmp_path):
    store = volgrid.open(shutil.copytree(balls, tmp_path / "store"))
    store.annotate("p0/1/CT", [Finding("cyst", None, VolumeBox([2, 3, 4, 10, 12, 9]))])
    store.annotate("p1/1/CT", [])
    for subject in ("p0", "p1"):
        store.remove(f"{subject}/1/mask")
    write_questions(store.url, path := tmp_path / "q.json", keys=["p[012]"], tasks=["localization", "detection"])
    questions = read(path)
    assert not [q for q in questions if q["key"] == "p0/1/CT" and 5 <= q.get("slice_num", 0) <= 9]
    whole = {
        (q["key"][:2], len(q["image_size"])): q["answer"]
        for q in questions
        if "every abnormal finding in this scan" in q["question"]
    }
    assert set(whole) == {("p0", 3), ("p1", 2), ("p1", 3), ("p2", 2), ("p2", 3)}
    assert json.loads(whole["p0", 3]) == [{"bbox_3d": [2, 22, 4, 10, 31, 9], "label": "cyst"}]
    assert check_questions(store.url, path).problems == []

    waiting = [q["answer"] for q in questions]
    scripted.reply = lambda _: waiting.pop(0)
    volgrid.ask(path, tmp_path / "a.jsonl", scripted.server(concurrency=1), store=store.url)
    assert ["bbox_3d" in sent.text for sent in scripted.sent] == [
        q["task"] == "localization" and len(q["image_size"]) == 3 for q in questions
    ]
    run = volgrid.score(tmp_path / "a.jsonl", tmp_path / "run", truth=path, track_scores=True)
    assert run.items["v_f1"].drop_nulls().to_list() == [1] * sum(q["task"] == "localization" for q in questions)
    assert write_report([run], tmp_path / "report.html", store=store.url, examples=3) == {}
    made = write_sft(path, store.url, tmp_path / "sft", dialect="qwen3-vl", size=128, slices=15)
    assert not made.unproved and '"bbox_3d' in str(read_lines(tmp_path / "sft/train.jsonl"))


def seeing(dialect):
    def model(prompt):
        (volume,) = prompt.volumes
        low, high = (0.25, 0.75) if "dim" in prompt.text.splitlines()[0] else (0.5, 2)
        parts, _ = ndimage.label(volume[0] > low)
        peaks = ndimage.maximum(volume[0], parts, range(1, parts.max() + 1))
        level = (peaks > 0.75) if high > 1 else (peaks < high)
        z, y, x = ndimage.find_objects(parts)[int(np.argmax(level))]
        box = Boxes([[x.start, y.start, z.start, x.stop, y.stop, z.stop]])
        return volgrid.Dialect.named(dialect).write(box, volume.shape[:0:-1])

    return model


@pytest.mark.parametrize("dialect", ["json-3d", "m3d"])
def test_a_callable_locates_sentences_in_whole_volumes(balls, cli, tmp_path, dialect):
    questions, answers = tmp_path / "q.jsonl", tmp_path / "a.jsonl"
    write_questions(balls, questions, only_sentences=True, view=lambda scan: render.preset(SMALL, scan))
    assert {q["question"] for q in read_lines(questions)} == {f"Locate this finding: {s}" for s in SENTENCES.values()}
    assert check_questions(balls, questions).problems == []
    assert volgrid.ask(questions, answers, seeing(dialect), store=balls).counts["answered"] == 16
    done = cli("score", answers, "--truth", questions, "--out", tmp_path / "run")
    summary = volgrid.open_run(tmp_path / "run").summary
    assert summary["settings"]["dialect"] == dialect and summary["scores"]["v_score"]["mean"] > 0.65
    assert summary["margins"]["v_score"]["low"] > 0.4 and "Shuffled" in done.out
    assert write_report([tmp_path / "run"], tmp_path / "report.html", store=balls, examples=2) == {}
    assert 'id="controls"' in (tmp_path / "report.html").read_text()

    made = write_sft(questions, balls, tmp_path / "sft", dialect=dialect)
    write_sft(questions, balls, tmp_path / "grpo", dialect=dialect, trainer="grpo")
    taught, rewarded = (read_lines(tmp_path / name / "train.jsonl") for name in ("sft", "grpo"))
    assert (made.records, made.frames) == (16, 8) and np.load(taught[0]["volumes"][0]).shape == (1, 16, 20, 24)
    assert all(record["messages"][1]["content"].count("<image>") == 1 for record in taught)
    columns = {name: [record[name] for record in rewarded] for name in rewarded[0]}
    rewards = GroundingReward()([record["messages"][2]["content"] for record in taught], **columns)
    assert np.mean(rewards) == pytest.approx(made.best_v_score["volume"]) and min(rewards) > 0.6
    with pytest.raises(InputError, match="--format plain"):
        write_sft(questions, balls, tmp_path / "other", trainer="llama-factory")


def test_the_report_draws_a_volumes_boxes_on_the_scans_own_slices(balls, tmp_path):
    from volgrid.report.runs.items import RunItems
    from volgrid.report.runs.pictures import PictureCache
    from volgrid.report.runs.scene_builder import SceneBuilder
    from volgrid.report.runs.sources import Sources

    write_questions(balls, tmp_path / "q.json", only_sentences=True, view=lambda scan: render.preset(SMALL, scan))
    volgrid.ask(tmp_path / "q.json", tmp_path / "a.jsonl", lambda _: "None.", store=balls)
    run = volgrid.score(tmp_path / "a.jsonl", tmp_path / "run", truth=tmp_path / "q.json")
    scene = SceneBuilder(Sources(balls, None), PictureCache(1e6)).build(RunItems(run, "run"), 0)
    (key, view), value = scene.source, 1 if "dim" in run.items["question"][0] else 2
    shown = render.frames(volgrid.open(balls)[key], view.replace(windows=[(0, 255)]))
    z, y, x = ndimage.find_objects(1 * (shown == 100 * value))[0]
    drawn = scene.boxes.select("x1", "y1", "z1", "x2", "y2", "z2").row(0)
    np.testing.assert_allclose(drawn, [x.start, y.start, z.start, x.stop, y.stop, z.stop], atol=0.03)


def test_a_callable_is_asked_again_unless_it_says_to_resume_and_a_server_gets_no_volume(balls, scripted, tmp_path):
    from volgrid.asking import PythonModel

    questions, answers = tmp_path / "q.json", tmp_path / "a.jsonl"
    write_questions(balls, questions, keys="p0", only_sentences=True, view=lambda scan: render.preset(SMALL, scan))
    for model, held in (
        (lambda _: "old", "old"),
        (lambda _: "new", "new"),
        (PythonModel(str, "<lambda>", True), "new"),
    ):
        volgrid.ask(questions, answers, model, store=balls)
        assert [line["output"] for line in read_lines(answers)] == [held] * 2
    with pytest.raises(InputError, match="as text"):
        volgrid.ask(questions, answers, lambda _: [1, 2], store=balls)
    asked = volgrid.ask(questions, tmp_path / "b.jsonl", scripted.server(), store=balls)
    assert "Python callable" in asked.failures[0] and not scripted.sent


def test_templates_word_the_questions_and_sentences_stay_text(balls, cli, tmp_path):
    path, template = tmp_path / "q.json", "Locate the bounding box of $sentence ($label), for $$5"
    assert (
        cli("questions", balls, "--out", path, "--keys", "p0", "--only-sentences", "--template", template).status == 0
    )
    questions = read(path)
    assert f"Locate the bounding box of {SENTENCES[1]} (dim), for $5" in {q["question"] for q in questions}
    assert {("slice_num" in q, q["answer"] == "No findings.") for q in questions} == {(0, 0), (1, 0), (1, 1)}
    assert check_questions(balls, path).problems == []
    assert volgrid.ask(path, tmp_path / "a.jsonl", str, store=balls).counts["answered"] == len(questions)
    write_sft(path, balls, tmp_path, slices=10)
    assert "on slice 3 ‹image›" in str(read_lines(tmp_path / "train.jsonl"))  # noqa: RUF001
    assert "must use $sentence" in cli("questions", balls, "--out", path, "--template", "Find {sentence}").err
