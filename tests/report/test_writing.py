import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import volgrid
from tests.report.runs import KEY, LESION, MARKUP, box, box_run, page_data, picture
from tests.scripted import write_lines
from volgrid.ingest import ingest
from volgrid.report import write_report
from volgrid.report.runs import listing
from volgrid.report.runs.examples import choose_examples
from volgrid.report.runs.items import RunItems
from volgrid.runs.run import CHECKSUM, summary_checksum


def only_report(runs, store, folder, **options):
    write_report(runs, folder / "report.html", store=store, **options)
    return page_data(folder / "report.html")


def only_item(run, store, folder, **options):
    data = only_report(run, store, folder, **options)
    return data, data["details"]["0/0"]


def brightness(data, item, frame):
    """Inside the item's first box."""
    x1, y1, x2, y2 = map(round, item["boxes"][0]["corners"])
    return picture(data, item["panels"][0]["frames"][frame - 1])[y1:y2, x1:x2].mean()


def test_worst_best_and_random_are_what_they_say(tmp_path):
    widths = np.random.default_rng(0).permutation(30) + 1
    truth = [box(f"i{at}", 1, (0, 0, 30, 1)) for at in range(30)]
    run = box_run(tmp_path, truth, [box(f"i{at}", 1, (0, 0, int(width), 1)) for at, width in enumerate(widths)])
    items = RunItems(run, "model")
    for count in (0, 1, 4, 12, 100):
        chosen = choose_examples(items, count)
        of = {kind: [widths[row] for row in chosen if chosen[row] == kind] for kind in ("worst", "best", "random")}
        assert of["worst"] == list(range(1, 16))[:count] and of["best"] == list(range(30, 15, -1))[:count]
        assert len(chosen) == min(3 * count, 30)


@pytest.mark.parametrize("right", [1, 9])
def test_no_right_answer_is_among_the_worst_and_no_wrong_one_among_the_best(tmp_path, right):
    truth = [box(f"i{at}", 1) for at in range(10)]
    chosen = choose_examples(RunItems(box_run(tmp_path, truth, truth[:right]), "model"), 10)
    assert chosen == {row: "best" if row < right else "worst" for row in range(10)}


def test_each_item_is_listed_with_its_own_boxes_and_under_their_causes(tmp_path):
    rng = np.random.default_rng(0)
    truth, answers = (
        [box(f"i{item}", frame) for item, frame in rng.integers([0, 1], [20, 4], (count, 2)).tolist()]
        for count in (60, 30)
    )
    run = box_run(tmp_path, truth, answers)
    items, every = RunItems(run, "model"), run.read("boxes.parquet")
    for row in range(len(items)):
        assert items.boxes_of(row).equals(every.filter(row=row))
    causes = {cause: sorted(set(every.filter(cause=cause)["row"])) for cause in every["cause"]}
    assert len(causes) > 2 and listing.listings([items])[0]["causes"] == causes


def test_any_box_that_a_model_writes_can_be_shown(store, tmp_path):
    rng = np.random.default_rng(0)
    numbers, frames = (
        ["0", "-5", "12", "40.5", "9" * 45, "1e300"],
        ["", "Frame 0: ", "Frame 4: ", f"Frame {'9' * 25}: "],
    )
    lines = [f"{rng.choice(frames)}<bbx>[{', '.join(rng.choice(numbers, 4))}]</bbx>" for _ in range(120)]
    answers = [{"item_id": str(at), "output": "\n".join(lines[at::40])} for at in range(40)]
    for given_store in (store, None):
        run = box_run(tmp_path, [box(str(at), 4) for at in range(40)], answers, store=given_store, dialect="tags")
        data = only_report(run, given_store, tmp_path, examples=40)
        shown = data["details"].values()
        assert sum(len(item["boxes"]) for item in shown) == len(run.boxes) > 100
        assert np.isfinite([one["corners"] for item in shown for one in item["boxes"]]).all()
        assert all(1 <= len(item["panels"][0]["frames"]) <= 1000 for item in shown)


def test_the_benchmarks_own_files_make_one_report(shared_data, tmp_path):
    files = [shared_data / f"sgmri-vqa/sim-{name}_inference.json.gz" for name in ("messy", "gemini")]
    runs = [volgrid.score(file, tmp_path / str(at)) for at, file in enumerate(files)]
    data, html = only_report(runs, None, tmp_path, examples=30), (tmp_path / "report.html").read_text()
    assert [len(one["ids"]) for one in data["runs"]] == [run.summary["items"] for run in runs]
    assert all(f"{100 * run.summary['scores']['v_score']['mean']:.2f} [" in html for run in runs)
    assert "Localization V" in html and len(data["details"]) >= 180


@given(st.lists(st.none() | st.text(max_size=30), max_size=6), st.integers(0, 30))
def test_a_text_is_whole_or_visibly_cut(texts, length):
    wanted = [text and text[:length] + "…" * (len(text) > length) for text in texts]
    assert listing.clipped(pl.Series(texts, dtype=pl.String), length).to_list() == wanted


def test_long_answers_give_way_before_short_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "_TEXT_BYTES", 1000)
    outputs = ["short", "é" * 5000, "x" * 5000]
    answers = [{"item_id": str(at), "output": output} for at, output in enumerate(outputs)]
    run = box_run(tmp_path, [box(str(at), 1) for at in range(3)], answers)
    assert listing.listings([RunItems(run, "")])[0]["texts"]["output"] == ["short", "é" * 331 + "…", "x" * 331 + "…"]


@pytest.mark.parametrize(
    "truth, size, words",
    [
        (box("a", 4), (128, 96), "image is 128×96 and the scan's frames are 64×48"),
        (box("a", 4, (100, 100, 120, 120)), None, "outside the picture"),
        (box("a", 0), None, "does not say which slice"),
        (box("a", 4, key="no/such/scan"), None, "has no scan 'no/such/scan'"),
    ],
)
def test_boxes_are_never_drawn_on_a_picture_that_is_not_theirs(store, tmp_path, truth, size, words):
    data, item = only_item(box_run(tmp_path, [truth], [truth], image_size=size), store, tmp_path)
    assert words in item["notes"][0] and data["pictures"] == {}
    assert [panel["sides"] for panel in item["panels"]] == [None] and len(item["boxes"]) == 2


def test_a_saved_view_is_followed_and_one_of_another_scan_is_not(store, tmp_path):
    grid = volgrid.open(store)[KEY].grid
    view = volgrid.View.of(grid, size=(128, 96), slices=[0, 3]).replace(flips=(True, False))
    truth = [box("a", 2, (84, 16, 104, 28), view=json.dumps(view.to_dict()))]
    data, item = only_item(box_run(tmp_path, truth, truth), store, tmp_path)
    assert brightness(data, item, 2) > 200 > 50 > brightness(data, item, 1)
    assert item["panels"][0]["sides"][0] == "left"
    moved = view.replace(grid=volgrid.Grid(grid.shape, grid.affine * [1, 1, -1, 1]))
    truth[0]["view"] = json.dumps(moved.to_dict())
    data, item = only_item(box_run(tmp_path, truth, truth), store, tmp_path)
    assert data["pictures"] == {} and "The view is of" in item["notes"][0]


def test_boxes_in_voxels_lie_on_the_stored_slices(store, tmp_path):
    truth = [{"item_id": "a", "key": KEY, "x1": 42, "y1": 34, "z1": 3, "x2": 52, "y2": 40, "z2": 5}]
    data, item = only_item(box_run(tmp_path, truth, truth), store, tmp_path)
    assert (item["boxes"][0]["first"], item["boxes"][0]["last"]) == (4, 5)
    assert [brightness(data, item, frame) > 200 for frame in (3, 4, 5, 6)] == [False, True, True, False]


@pytest.mark.parametrize("protocol", ["published", "corrected"])
def test_fastmri_is_shown_as_the_benchmark_does_and_without_sides(tmp_path, protocol):
    import h5py

    voxels, name = np.full((3, 320, 320), 0.1, np.float32), "file_brain_AXFLAIR_200_6002425"
    voxels[1, 280:300, 100:130], voxels[:, 0, 0] = 1, 1
    with h5py.File(tmp_path / f"{name}.h5", "w") as file:
        file["reconstruction_rss"] = voxels
    assert not ingest(tmp_path / f"{name}.h5", tmp_path / "store").failed
    result = {"sample_id": f"brain_image_qa_{name}_slice_2_q1", "dataset": "brain", "level": "image"}
    result |= {"task": "localization", "qa_type": "chain_of_thought", "model_output": "<bbx>[100, 20, 30, 20]</bbx>"}
    answers = write_lines(tmp_path / "a.jsonl", [result | {"bboxes": [{"x": 100, "y": 20, "width": 30, "height": 20}]}])
    data, item = only_item(volgrid.score(answers, tmp_path / "run", protocol=protocol), tmp_path / "store", tmp_path)
    assert brightness(data, item, 1) > 240 and item["notes"] == []
    assert [(len(panel["frames"]), panel["sides"]) for panel in item["panels"]] == [(1, None)]


def test_pictures_keep_to_their_budget_and_what_was_shown_comes_first(store, tmp_path):
    run = box_run(tmp_path, [box("a", 4, LESION)], [box("a", 4)])
    data, item = only_item(run, store, tmp_path)
    needed = sum(len(data["pictures"][name]) for name in set(item["panels"][0]["frames"]))
    data, item = only_item(run, store, tmp_path, picture_mb=(needed + 0.5) / 1e6)
    assert all(item["panels"][0]["frames"]) and sum(map(len, data["pictures"].values())) == needed
    data, item = only_item(run, store, tmp_path, picture_mb=(needed - 1) / 1e6)
    assert data["pictures"] == {} and "--picture-mb" in item["notes"][0]


def change_summary(run, **changes):
    changed = run.summary | changes
    (run.path / "summary.json").write_text(json.dumps(changed | {CHECKSUM: summary_checksum(changed)}))


@pytest.mark.parametrize("command", ["report", "review"])
@pytest.mark.parametrize(
    "damage, words",
    [
        (lambda run: (run.path / "summary.json").unlink(), "is not a run"),
        (lambda run: (run.path / "summary.json").write_text("{"), "summary.json"),
        (lambda run: change_summary(run, scores=[1]), "summary.json is damaged"),
        (lambda run: change_summary(run, items=1_000_001), "limit of 1,000,000"),
        (lambda run: (run.path / "boxes.parquet").write_bytes(b"PAR1"), "boxes.parquet"),
    ],
)
def test_a_damaged_run_is_named_and_an_earlier_report_kept(run, tmp_path, cli, command, damage, words):
    (out := tmp_path / "report.html").write_text("earlier")
    damage(run)
    status, _, err = cli(command, run.path, *(["--out", out] if command == "report" else []))
    assert status == 2 and words in err and out.read_text() == "earlier"


def test_bad_arguments(run, tmp_path, cli):
    out = ["--out", tmp_path / "report.html"]
    for arguments, words in [
        (["--out", run.path / "summary.json"], "not the name of an HTML file"),
        ([run.path, *out], "given twice"),
        (["--store", tmp_path, *out], "not a volgrid store"),
    ]:
        status, _, err = cli("report", run.path, *arguments)
        assert status == 2 and words in err


def test_notebook_previews(run, store):
    opened = volgrid.open(store)
    assert all(f"<td>{key}</td>" in opened._repr_html_() for key in opened)
    scan = opened[KEY]._repr_html_()
    assert scan.count("data:image/png") == 5 and "left edge is the patient&#39;s right" in scan
    shown = run._repr_html_()
    assert "<td>V-Score %</td><td>16.67</td>" in shown and "&lt;img" in shown and MARKUP not in shown
