import json
import shutil

import numpy as np
import polars as pl
import pytest
import SimpleITK as sitk
from PIL import Image
from scipy import ndimage

import volgrid
from tests.lesion_cohort import in_order, slice_boxes
from tests.report.runs import page_data, picture
from tests.scripted import read_lines, write_lines
from tests.visit_cohort import DAYS, LESIONS, PATIENTS, visit_store
from volgrid import Boxes, Grid, View, render
from volgrid.answers.absence import says_nothing_changed
from volgrid.asking import Picture
from volgrid.errors import InputError
from volgrid.failures import FailedCasesError
from volgrid.geometry.labels import Labels
from volgrid.ingest import ingest
from volgrid.report import write_report
from volgrid.rewards import GroundingReward
from volgrid.supervision import check_questions, write_questions, write_sft


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return visit_store(tmp_path_factory.mktemp("visits"), PATIENTS)


@pytest.fixture(scope="module")
def questions(store, tmp_path_factory):
    path = tmp_path_factory.mktemp("change") / "questions.jsonl"
    write_questions(store, path, tasks=["change"], mask="lesions")
    return path


@pytest.fixture
def own_store(store, tmp_path):
    return volgrid.open(shutil.copytree(store.url, tmp_path / "store"))


def chosen(path, **fields):
    return [one for one in read_lines(path) if all(one.get(name) == value for name, value in fields.items())]


def only(path, tmp_path, **fields):
    write_lines(tmp_path / "only.jsonl", chosen(path, **fields))
    return tmp_path / "only.jsonl"


def in_voxels(question, name="bboxes"):
    boxes = question["ground_truth"][name]
    sides = [[box[side] for side in ("x", "y", "width", "height")] for box in boxes]
    return View.from_dict(question["view"]).to_voxels(Boxes.from_xywh(sides, frame=[box["frame"] for box in boxes]))


def scored(questions, answers, folder, **options):
    write_lines(folder / "answers.jsonl", [{"item_id": item, "output": text} for item, text in answers.items()])
    return volgrid.score(folder / "answers.jsonl", folder / "run", truth=questions, **options)


def test_each_kind_of_change_is_counted_and_outlined_where_it_lies_in_the_patient(store, questions):
    later = store["all/again/FLAIR"]
    for change in ("new", "grown", "shrunk", "resolved"):
        asked = {one["task"]: one for one in chosen(questions, key=later.key, change=change, slice_num=None)}
        assert (asked["detection"]["answer"], asked["counting"]["answer"]) == ("Yes", "1")
        assert (asked["localization"]["prior"], asked["localization"]["days"]) == ("all/first/FLAIR", DAYS)
        corners = in_voxels(asked["localization"]).corners
        low, high = corners[:, 2::-1].min(axis=0), corners[:, :2:-1].max(axis=0)
        centre, before, after = LESIONS[change]
        np.testing.assert_allclose(later.placed.to_mm((low + high - 1) / 2), centre, atol=1.2)
        assert (high - low)[1] == pytest.approx(2 * (after or before), abs=1.5)
    counts = {one["key"]: one["answer"] for one in chosen(questions, task="counting", change="any", slice_num=None)}
    assert counts == {f"{name}/again/FLAIR": str(len(statuses) - 1) for name, statuses in PATIENTS.items()}


def test_the_outlines_are_those_of_the_later_masks_own_voxels(store, questions):
    [asked] = chosen(questions, key="new/again/FLAIR", task="localization", change="new", slice_num=None)
    for name, mask in (("bboxes", "change"), ("later_lesions", "lesions")):
        wanted = slice_boxes(store[f"new/again/{mask}"][...])
        np.testing.assert_allclose(in_order(in_voxels(asked, name).corners.round()), in_order(wanted))


def test_the_wording_of_a_question_does_not_depend_on_its_answer(questions):
    wordings = pl.DataFrame(
        [(one["task"], one["change"], "slice_num" in one, one["question"]) for one in read_lines(questions)],
        ["task", "change", "is_image", "question"],
        orient="row",
    )
    assert wordings.n_unique() == wordings.drop("question").n_unique()
    answers = [one["answer"] for one in chosen(questions, task="detection", change="any") if "slice_num" in one]
    assert 0.3 < answers.count("Yes") / len(answers) < 0.7


@pytest.mark.parametrize("plane", [None, "coronal", (0.3, 0.2, 1)])
def test_the_model_sees_both_visits_in_time_order_with_the_same_anatomy_on_each_frame(store, tmp_path, plane):
    path = tmp_path / "q.jsonl"
    view = lambda scan: View.of(scan.grid, plane, 96)  # noqa: E731
    write_questions(store, path, mask="lesions", levels=["volume"], subjects=["new"], view=view)
    prompts = []
    volgrid.ask(path, tmp_path / "a.jsonl", prompts.append, store=store, limit=1)
    [prompt] = prompts
    texts = [part for part in prompt.parts if isinstance(part, str)]
    count = len(prompt.images) // 2
    assert texts[:2] == ["Earlier visit:", "Frame 1:"]
    assert texts[count + 1 : count + 3] == [f"Later visit, {DAYS} days after the earlier one:", "Frame 1:"]
    assert not any(word in prompt.text for word in ("first", "FLAIR", "2020"))

    earlier, later = (ndimage.label(prompt.series[name] > 150) for name in ("earlier", "later"))
    assert (earlier[1], later[1]) == (1, 2)
    [stable] = np.setdiff1d(later[0][earlier[0] > 0], [0])
    apart = np.subtract(ndimage.center_of_mass(earlier[0]), ndimage.center_of_mass(later[0] == stable))
    assert abs(apart).max() < 0.6


def test_visits_in_hounsfield_units_share_one_window_and_another_modality_has_its_own(tmp_path):
    store = volgrid.create(tmp_path / "store")
    voxels = np.linspace(-1000, 100, 4 * 12 * 12).reshape(ORIENTED.shape)
    with_metal = np.where(voxels > 50, 3000, voxels)
    for session, ct in (("1", voxels), ("2", with_metal)):
        store.write(f"p/{session}/CT", ct, grid=ORIENTED, modality="CT")
        store.write(f"p/{session}/PET", (voxels + 1000) / 200, grid=ORIENTED, modality="PT")
    store.write("p/2/gt", voxels > 50, like="p/2/CT")
    for window in ("volume", "lung"):
        view = lambda scan, window=window: View.of(scan.grid, window=window)  # noqa: E731
        write_questions(store, tmp_path / "q.jsonl", change_mask="gt", sequences=["CT", "PET"], view=view)
        prompts = []
        volgrid.ask(tmp_path / "q.jsonl", tmp_path / "a.jsonl", prompts.append, store=store, limit=1)
        series = prompts[0].series
        np.testing.assert_allclose(series["earlier CT"][:3], series["later CT"][:3], atol=1)
        assert np.ptp(series["later PET"]) == 255 and "MRI" not in prompts[0].system

    write_questions(store, tmp_path / "q.jsonl", change_mask="gt")
    volgrid.ask(tmp_path / "q.jsonl", tmp_path / "a.jsonl", prompts.append, store=store, limit=1)
    write_sft(tmp_path / "q.jsonl", store, tmp_path / "sft")
    assert read_lines(tmp_path / "sft/train.jsonl")[0]["messages"][0]["content"] == prompts[-1].system
    assert prompts[-1].system.startswith("You are reading CT.")


def test_a_whole_volume_model_gets_both_visits_and_may_answer_with_a_mask(store, tmp_path):
    def subtraction(prompt):
        earlier, later = prompt.series.values()
        return ndimage.binary_opening(later[0] - earlier[0] > 0.5, iterations=2)

    preset = render.VolumePreset((36, 64, 64))
    view = lambda scan: render.preset(preset, scan)  # noqa: E731
    write_questions(store, tmp_path / "q.jsonl", change_mask="change", subjects=["new", "same"], view=view)
    asked = volgrid.ask(tmp_path / "q.jsonl", tmp_path / "a.jsonl", subtraction, store=store)
    run = volgrid.score(asked.path, tmp_path / "run", truth=tmp_path / "q.jsonl")
    assert run.summary["scores"]["v_f1"]["mean"] > 0.75 and run.summary["scores"]["v_f1"]["count"] == 2
    written = write_sft(tmp_path / "q.jsonl", store, tmp_path / "sft")
    assert {len(record["volumes"]) for record in read_lines(tmp_path / "sft/train.jsonl")} == {2} and written.records


def test_a_model_that_marks_every_later_lesion_is_a_control_and_earns_no_margin(store, questions, tmp_path):
    path = only(questions, tmp_path, task="localization")
    asked = volgrid.ask(path, tmp_path / "a.jsonl", lambda prompt: prompt.series["later"] > 140, store=store)
    margins = volgrid.score(asked.path, tmp_path / "marks-all", truth=path).summary["margins"]
    for margin in (margins["v_score"], margins["v_f1"]):
        assert margin["controls"]["later_lesions"] == pytest.approx(margin["score"], abs=0.08)
        assert margin["mean"] < 0.01
    assert margins["v_score"]["score"] > 0.5

    exact = scored(path, {one["sample_id"]: one["answer"] for one in read_lines(path)}, tmp_path).summary
    assert exact["scores"]["v_f1"]["mean"] > 0.999 and exact["margins"]["v_f1"]["low"] > 0.1
    assert exact["suite"] == "questions" and {"any", "new", "resolved"} <= set(exact["breakdowns"]["change"])


def test_the_command_shows_that_control_only_where_the_later_mask_is_known(store, cli, tmp_path):
    for masks, is_known in ((["--change-mask", "change"], False), (["--change-mask=change", "--mask=lesions"], True)):
        path = tmp_path / f"{is_known}.jsonl"
        made = cli("questions", store.url, "--task", "change", *masks, "--out", path)
        assert "4 pairs of scans (2 unchanged)" in made.out
        answers = [{"item_id": one["sample_id"], "output": one["answer"]} for one in read_lines(path)]
        write_lines(tmp_path / "a.jsonl", answers)
        out = cli("score", tmp_path / "a.jsonl", "--truth", path, "--out", tmp_path / f"run-{is_known}").out
        assert ("All later lesions" in out) == is_known


def test_knowing_how_common_each_kind_of_change_is_earns_no_margin(questions, tmp_path):
    path = only(questions, tmp_path, task="detection")
    asked = pl.DataFrame([{name: one[name] for name in ("sample_id", "question", "answer")} for one in chosen(path)])
    usual = asked.select("sample_id", pl.col("answer").mode().sort().first().over("question"))
    assert scored(path, dict(usual.rows()), tmp_path).summary["margins"]["a_score"]["mean"] == pytest.approx(0)


@pytest.mark.parametrize(
    ("text", "says_so"),
    [
        ("No new lesions.", True),
        ("No interval change.", True),
        ("Nothing has changed since the earlier visit.", True),
        ("The lesions are stable. There are no new findings.", True),
        ("No lesion is new, or has grown, shrunk or resolved.", True),
        ("The known lesion hasn't changed.", True),
        ("None of the lesions has grown.", True),
        ("The scans look the same.", True),
        ("The left lesion has grown.", False),
        ("There is an additional lesion in the same region.", False),
        ("The lesion is bigger than on the same slice before.", False),
        ("A second lesion has developed beside the stable one.", False),
        ("No lesion is stable.", False),
        ("One lesion is stable, and one is new.", False),
        ("No new lesions, but the frontal one is larger.", False),
        ("The lesion is not stable.", False),
        ("The rest is unchanged.", False),
        ("I cannot tell whether anything has changed.", False),
    ],
)
def test_words_that_say_that_nothing_changed(text, says_so):
    assert says_nothing_changed(text) == says_so


def test_saying_that_nothing_changed_earns_credit_only_where_change_is_asked_about(store, questions, tmp_path):
    path = only(questions, tmp_path, key="same/again/FLAIR", task="localization")
    run = scored(path, {one["sample_id"]: "No new lesions." for one in read_lines(path)}, tmp_path)
    assert run.summary["scores"]["v_f1"]["mean"] == 1

    write_sft(path, store, tmp_path / "grpo", trainer="grpo")
    record = read_lines(tmp_path / "grpo/train.jsonl")[0]
    columns = {name: [value] for name, value in record.items()}
    assert GroundingReward()(["No new lesions."], **columns) == [1]
    assert GroundingReward()(["No new lesions."], **columns | {"change": [False]}) == [0]
    assert GroundingReward().compute_score("", "No new lesions.", record["boxes"], record) == 1


@pytest.mark.parametrize("sequences", [(), ("T1", "FLAIR")])
def test_records_and_evidence_hold_what_ask_sends(store, cli, tmp_path, sequences):
    path = tmp_path / "q.jsonl"
    write_questions(store, path, mask="lesions", sequences=sequences, subjects=["all"], levels=["volume"])
    path = only(path, tmp_path, task="localization", change="any")
    prompts = []
    volgrid.ask(path, tmp_path / "a.jsonl", prompts.append, store=store)
    written = write_sft(path, store, tmp_path / "sft", trainer="trl")
    assert written.best_v_score["volume"] > 0.85
    assert cli("evidence", path, "--store", store.url, "--out", tmp_path / "evidence").status == 0

    [prompt], [record] = prompts, read_lines(tmp_path / "sft/train.jsonl")
    sent = [None if isinstance(part, Picture) else part for part in prompt.parts]
    assert [part.get("text") for part in record["prompt"][-1]["content"]] == sent
    for files in (record["images"], sorted(tmp_path.glob("evidence/*/*.png"))):
        np.testing.assert_array_equal([np.asarray(Image.open(file)) for file in files], prompt.images)
    if sequences:
        assert list(prompt.series) == ["earlier T1", "earlier FLAIR", "later T1", "later FLAIR"]

    write_sft(path, store, tmp_path / "grpo", trainer="grpo")
    [rewarded] = read_lines(tmp_path / "grpo/train.jsonl")
    assert GroundingReward()([record["completion"]], **{name: [value] for name, value in rewarded.items()})[0] > 0.85


def test_the_report_shows_both_visits(store, questions, tmp_path):
    path = only(questions, tmp_path, key="new/again/FLAIR", task="localization", change="new", slice_num=None)
    [question] = read_lines(path)
    run = scored(path, {question["sample_id"]: "No findings."}, tmp_path)
    write_report(run, tmp_path / "report.html", store=store)
    data = page_data(tmp_path / "report.html")
    [item] = data["details"].values()
    own = [panel for panel in item["panels"] if not panel["companion"]]
    assert [panel["label"] for panel in own] == ["Earlier: first/FLAIR", f"{DAYS} days later: again/FLAIR"]
    assert all(panel["label"].endswith("T1") for panel in item["panels"] if panel["companion"])
    box = max(question["ground_truth"]["bboxes"], key=lambda box: box["width"])
    middle = int(box["y"] + box["height"] / 2), int(box["x"] + box["width"] / 2)
    earlier, later = (np.asarray(picture(data, panel["frames"][box["frame"] - 1]))[middle] for panel in own)
    assert earlier < 100 and later > 200


def test_visits_that_are_not_aligned_are_refused_and_fail_alone(store, questions, own_store, tmp_path):
    loose = visit_store(tmp_path / "loose", {"new": PATIENTS["new"]}, register=False)
    for masks in ({"mask": "lesions"}, {"change_mask": "change"}):
        with pytest.raises(InputError, match="--register"):
            write_questions(loose, tmp_path / "q.jsonl", **masks)
    path = only(questions, tmp_path, key="new/again/FLAIR", slice_num=None)
    asked = volgrid.ask(path, tmp_path / "a.jsonl", lambda prompt: "Yes", store=loose)
    assert "answered" not in asked.counts and "--register" in asked.failures[0]
    with pytest.raises(InputError, match="--register"):
        write_sft(path, loose, tmp_path / "sft")

    for key in loose:
        own_store.write(f"loose/{key[4:]}", loose[key][...], grid=loose[key].grid, kind=loose[key].kind)
    own_store.rename("loose/first", "loose/baseline")
    with pytest.raises(FailedCasesError, match="loose/again") as failed:
        write_questions(own_store, tmp_path / "q.jsonl", change_mask="change")
    assert failed.value.result.pairs == len(PATIENTS)


def write_pair(folder, sessions, grid, names=None):
    store = volgrid.create(folder / "store")
    voxels = np.zeros(grid.shape, np.uint8)
    voxels[1, 2:5, 2:5], voxels[2, 8:11, 8:11] = 1, 2
    for session in sessions:
        store.write(f"p/{session}/T2", voxels * 50.0, grid=grid, kind="image")
    store.write(f"p/{sessions[-1]}/gt", voxels, like=f"p/{sessions[-1]}/T2", kind="mask", names=names)
    return store


ORIENTED = Grid((4, 12, 12), np.array([[0, 0, -1.0, 0], [0, -1, 0, 0], [3, 0, 0, 0], [0, 0, 0, 1]]))


@pytest.mark.parametrize(
    "sessions", [("visit2", "visit10"), ("ses-pre", "ses-post"), ("baseline", "a_year_on"), ("d20191231", "d20200115")]
)
def test_undated_visits_are_ordered_by_names_that_tell(tmp_path, sessions):
    write_questions(write_pair(tmp_path, sessions, ORIENTED), tmp_path / "q.jsonl", change_mask="gt")
    first = read_lines(tmp_path / "q.jsonl")[0]
    assert (first["prior"], first["key"], first.get("days")) == (*(f"p/{name}/T2" for name in sessions), None)


@pytest.mark.parametrize("sessions", [("march", "april"), ("12-03", "03-04"), ("15062020", "03022021")])
def test_undated_visits_whose_names_do_not_tell_are_refused(tmp_path, sessions):
    with pytest.raises(InputError, match="came first"):
        write_questions(write_pair(tmp_path, sessions, ORIENTED), tmp_path / "q.jsonl", change_mask="gt")


def test_visits_without_an_orientation_are_not_aligned_by_having_one_shape(tmp_path):
    with pytest.raises(InputError, match="no orientation"):
        write_questions(
            write_pair(tmp_path, "12", Grid.unoriented((4, 12, 12))), tmp_path / "q.jsonl", change_mask="gt"
        )


@pytest.mark.parametrize(
    ("names", "counts"),
    [
        (None, {"any": "2"}),
        ({1: "New lesions", 2: "Grown"}, {"new": "1", "grown": "1"}),
        ({1: "new", 2: "stable"}, {"new": "1"}),
        ({1: "new", 2: "enhancing"}, {"any": "2"}),
    ],
)
def test_a_mask_of_change_is_asked_only_what_its_names_tell(tmp_path, names, counts):
    write_questions(write_pair(tmp_path, "12", ORIENTED, names), tmp_path / "q.jsonl", change_mask="gt")
    asked = chosen(tmp_path / "q.jsonl", task="counting", slice_num=None)
    assert {one["change"]: one["answer"] for one in asked} == counts


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tasks": ["change"]}, "--change-mask"),
        ({"tasks": ["counting"], "mask": "lesions"}, "--change-mask"),
        ({"change_mask": "absent"}, "no mask 'absent'"),
        ({"change_mask": "T1"}, "not a mask"),
        ({"mask": "change"}, "no pair of visits"),
        ({"change_mask": "lesions"}, "give it as --mask"),
        ({"mask": "lesions", "sequences": ["FLAIR", "lesions"]}, "give the answer away"),
        ({"mask": "lesions", "sequences": ["FLAIR", "T9"]}, "no sequence 'T9'"),
    ],
)
def test_options_that_cannot_work_are_refused(store, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        write_questions(store, tmp_path / "q.jsonl", **options)


def test_checking_says_that_it_cannot_test_questions_about_change(store, questions):
    checkup = check_questions(store, questions)
    assert not checkup.problems and "about change" in checkup.notes[0]


def test_one_table_has_the_whole_cohort(store, cli, tmp_path):
    outcome = cli("change", store.url, "--mask", "lesions", "--out", tmp_path / "change.csv")
    table = pl.read_csv(tmp_path / "change.csv")
    assert outcome.status == 0 and set(table.select("before", "after", "days").rows()) == {("first", "again", DAYS)}
    wanted = [(subject, status) for subject, statuses in PATIENTS.items() for status in statuses]
    assert sorted(table.select("subject", "status").rows()) == sorted(wanted)

    cli("change", store.url, "all/first/lesions", "all/again/lesions", "--out", tmp_path / "pair.csv")
    assert pl.read_csv(tmp_path / "pair.csv").equals(table.filter(subject="all")[:, 4:])
    cli("change", store.url, "--mask", "lesions", "--subjects", "gone", "--out", tmp_path / "one.csv")
    assert pl.read_csv(tmp_path / "one.csv")["subject"].to_list() == ["gone"] * 2


def test_one_bad_subject_leaves_the_table_of_the_others(own_store, cli, tmp_path):
    for session in ("spring", "autumn"):
        own_store.write(f"undated/{session}/lesions", np.ones(ORIENTED.shape, bool), grid=ORIENTED)
    outcome = cli("change", own_store.url, "--mask", "lesions", "--out", tmp_path / "change.csv")
    assert outcome.status == 1 and "undated" in outcome.err
    assert set(pl.read_csv(tmp_path / "change.csv")["subject"]) == set(PATIENTS)


def test_a_lesion_that_the_other_visit_does_not_reach_has_not_resolved(own_store, cli, tmp_path):
    first = own_store["all/first/FLAIR"]
    lower = first.grid.with_affine(first.grid.affine, (12, *first.shape[1:]))  # it ends at z = 4 mm
    for session, grid in (("1", first.grid), ("2", lower)):
        own_store.write(f"short/{session}/FLAIR", first[: grid.shape[0]], grid=grid, kind="image")
    own_store.write("short/1/lesions", own_store["all/first/lesions"][...], like="short/1/FLAIR", kind="mask")
    later = own_store["all/first/lesions"][:12].copy()
    later[:, 24:36, 24:36] = 0
    own_store.write("short/2/lesions", later, like="short/2/FLAIR", kind="mask")
    assert cli("ingest", "--store", own_store.url, "--register").status == 0
    cli("change", own_store.url, "--mask", "lesions", "--subjects", "short", "--out", tmp_path / "change.csv")
    statuses = pl.read_csv(tmp_path / "change.csv")["status"].to_list()
    assert statuses.count("not_covered") == 1 and "resolved" not in statuses
    aligned = [volgrid.open(own_store.url)[f"short/{visit}/lesions"].aligned for visit in "12"]
    assert [change.status for change in volgrid.metrics.lesion_changes(*aligned)] == statuses


def test_names_never_overrule_the_dates_that_are_known(tmp_path):
    store = visit_store(tmp_path, {"new": PATIENTS["new"]}, sessions=("scan2", "scan1"))
    store.write("new/scan3/lesions", np.ones(ORIENTED.shape, bool), grid=ORIENTED)
    with pytest.raises(InputError, match="came first"):
        write_questions(store, tmp_path / "q.jsonl", mask="lesions")


def write_visits(folder, grids, masks, names=None):
    """Of one patient who did not move. Each visit has a T2 and the mask `lesions`."""
    store = volgrid.create(folder / "store")
    for visit, (grid, mask) in enumerate(zip(grids, masks, strict=True), start=1):
        store.write(f"p/{visit}/T2", np.indices(grid.shape).sum(axis=0) + 0.5, grid=grid, kind="image")
        store.write(f"p/{visit}/lesions", mask.astype(np.uint8), like=f"p/{visit}/T2", kind="mask", names=names)
    sitk.WriteTransform(sitk.AffineTransform(3), str(folder / "still.tfm"))
    transforms = {f"p/{visit + 1}/T2": folder / "still.tfm" for visit in range(1, len(grids))}
    assert not ingest([], store.url, register=True, transforms=transforms).failed
    return volgrid.open(store.url)


def statuses(store, cli, tmp_path):
    assert cli("change", store.url, "--mask", "lesions", "--out", tmp_path / "change.csv").status == 0
    return pl.read_csv(tmp_path / "change.csv").select("after", "status").rows()


FINE = Grid((30, 12, 12), np.array([[0, 0, -1.0, 0], [0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 1]]))
SHORT = FINE.with_affine(FINE.affine, (18, 12, 12))
COARSE = FINE.with_affine(FINE.affine @ np.diag([6, 1, 1, 1]), (5, 12, 12))


@pytest.mark.parametrize(("first", "at_once"), [(SHORT, "not_covered"), (COARSE, "too_small")])
def test_a_short_or_coarse_first_visit_loses_no_later_lesion(cli, tmp_path, first, at_once):
    lesion = np.zeros(FINE.shape)
    lesion[19:23, 3:8, 3:8] = 1
    store = write_visits(tmp_path, [first, FINE, FINE], [np.zeros(first.shape), 0 * lesion, lesion])
    assert statuses(store, cli, tmp_path) == [(3, "new")]
    write_questions(store, tmp_path / "q.jsonl", mask="lesions", levels=["volume"])
    [asked] = chosen(tmp_path / "q.jsonl", key="p/3/T2", task="localization", change="new")
    assert (asked["prior"], len(asked["ground_truth"]["bboxes"])) == ("p/2/T2", 4)

    store.remove("p/2/lesions", force=True)
    assert statuses(store, cli, tmp_path) == [(3, at_once)]


def test_the_ignored_label_is_no_lesion_and_hides_what_lay_under_it(cli, tmp_path):
    before, after = np.zeros((2, *FINE.shape))
    before[2:12] = 2
    after[4:8, 3:8, 3:8] = after[20:24, 3:8, 3:8] = 1
    store = write_visits(tmp_path, [FINE, FINE], [before, after], Labels({1: "lesion", 2: "ignore"}, ignore=2))
    assert statuses(store, cli, tmp_path) == [(2, "not_covered"), (2, "new")]
    changes = volgrid.metrics.lesion_changes(store["p/1/lesions"], store["p/2/lesions"])
    assert [change.status for change in changes] == ["not_covered", "new"]


def test_a_mask_of_change_is_never_asked_against_an_older_visit(tmp_path):
    store = write_pair(tmp_path, "123", ORIENTED)
    store.rename("p/2/T2", "p/2/T1")
    with pytest.raises(InputError, match="the earlier visit lacks"):
        write_questions(store, tmp_path / "q.jsonl", change_mask="gt")


def test_every_patient_is_asked_the_same_kinds_whatever_its_own_mask_names(tmp_path):
    store = write_pair(tmp_path, "12", ORIENTED, {1: "new", 2: "grown"})
    for session in "12":
        store.write(f"calm/{session}/T2", store["p/1/T2"][...], grid=ORIENTED, kind="image")
    store.write("calm/2/gt", np.zeros(ORIENTED.shape, bool), like="calm/2/T2")
    write_questions(store, tmp_path / "q.jsonl", change_mask="gt", levels=["volume"])
    asked = chosen(tmp_path / "q.jsonl", key="calm/2/T2", task="detection")
    assert {one["change"]: one["answer"] for one in asked} == {"new": "No", "grown": "No"}


def test_another_files_own_fields_of_days_and_change_are_left_alone(tmp_path):
    question = {"volume_id": "v", "task": "detection", "type": "closed_ended", "question": "Any?", "answer": "Yes"}
    write_lines(tmp_path / "q.jsonl", [question | {"sample_id": "a", "days": 12.5, "change": True}])
    assert list(scored(tmp_path / "q.jsonl", {"a": "Yes"}, tmp_path, by=["days"]).summary["breakdowns"]["days"]) == [
        "12.5"
    ]


def test_masks_of_change_are_not_compared_as_if_they_held_lesions(cli, tmp_path):
    store = write_visits(tmp_path, [FINE, FINE], np.ones((2, *FINE.shape)), {1: "New"})
    assert "--change-mask" in cli("change", store.url, "--mask", "lesions", "--out", tmp_path / "change.csv").err


@pytest.mark.parametrize(("shift_mm", "degrees", "said"), [(0, 0, ""), (9, 0, "9 mm"), (2, 0, "2 mm"), (0, 10, " mm")])
def test_real_visits_with_one_header_are_refused_if_the_head_moved(shared_data, cli, tmp_path, shift_mm, degrees, said):
    """The two real FLAIRs are put on one grid by the authors' transforms, and the later is then moved."""
    folder = shared_data / "scans/ms-longitudinal"
    common = sitk.ReadImage(folder / "gt.nii.gz")
    (tmp_path / "raw").mkdir()
    manifest = ["subject,session,sequence,kind,path"]
    middle = common.TransformContinuousIndexToPhysicalPoint([length / 2 for length in common.GetSize()])
    moves = {1: sitk.Transform(), 2: sitk.Euler3DTransform(middle, 0, 0, np.radians(degrees), (0, shift_mm, 0))}
    for visit, move in moves.items():
        to_common = sitk.ReadTransform(folder / f"study{visit}_FLAIR_to_common_space.txt")
        transform = sitk.CompositeTransform([to_common, move])
        image = sitk.Resample(sitk.ReadImage(folder / f"study{visit}_FLAIR.nii.gz"), common, transform)
        for name, kind, volume in (("FLAIR", "image", image), ("lesions", "mask", common)):
            sitk.WriteImage(volume, tmp_path / f"raw/{visit}{name}.nii")
            manifest.append(f"p,{visit},{name},{kind},raw/{visit}{name}.nii")
    (tmp_path / "manifest.csv").write_text("\n".join(manifest))
    ingest(tmp_path / "manifest.csv", tmp_path / "store", workers=1)
    for command, out in (("change", "c.csv"), ("questions", "q.jsonl")):
        outcome = cli(command, tmp_path / "store", "--mask", "lesions", "--out", tmp_path / out)
        assert (f"{said} apart" in outcome.err) == bool(said), outcome.err


def test_a_file_whose_first_question_has_many_boxes_is_still_volgrids_own(questions, tmp_path):
    [question] = chosen(questions, key="all/again/FLAIR", task="localization", change="any", slice_num=None)
    question["ground_truth"]["bboxes"] *= 20
    (tmp_path / "q.jsonl").write_text(json.dumps(question))
    summary = scored(tmp_path / "q.jsonl", {question["sample_id"]: ""}, tmp_path).summary
    assert (summary["suite"], summary["resampled_by"]) == ("questions", "subject")
