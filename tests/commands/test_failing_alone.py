"""One bad case fails alone: it is named, the others are done, and the status is 1."""

import json

import pytest

import volgrid
from tests.scripted import read_lines, write_lines
from tests.suites.invented import medthink_case

BAD, GOOD = "p1/1/T1", {"p0", "p2", "p3"}


def damage(here, what, key=BAD):
    folder = here / "store" / key
    for path in [folder / "zarr.json"] if what == "record" else folder.glob("*/c.*"):
        path.write_bytes(b"{damaged")


def fails_alone(cli, command, named=BAD):
    outcome = cli(*command.split())
    assert outcome.status == 1 and "failed: " in outcome.err and named in outcome.err
    return outcome


def patients_in(text):
    return {patient for patient in ("p0", "p1", "p2", "p3") if f"{patient}/1/" in text or f"{patient}.1." in text}


@pytest.mark.parametrize("what", ["record", "voxels"])
@pytest.mark.parametrize(
    ("command", "files"),
    [
        ("export store */T1 out", "*/1/T1.nii.gz"),
        ("export store */T1 out --coco", "annotations/*.json"),
        ("questions store --keys */T1 --out out/q.jsonl", "q.jsonl"),
        ("sft questions.jsonl --store store --out out --holdout 0.5", "t*.jsonl"),
        ("evidence questions.jsonl --store store --out out", "*/prompt.txt"),
    ],
)
def test_the_files_of_the_sound_scans_are_written(here, cli, what, command, files):
    damage(here, what)
    fails_alone(cli, command)
    paths = list((here / "out").glob(files))
    assert patients_in(" ".join(path.read_text() if "json" in path.suffix else str(path) for path in paths)) == GOOD


@pytest.mark.parametrize("keys", ["*/T1", "*:net"])
def test_a_table_has_the_sound_scans(here, cli, keys):
    damage(here, "record")
    fails_alone(cli, f"export store {keys} out.csv")
    assert patients_in((here / "out.csv").read_text()) == GOOD


def test_an_unsuitable_scan_or_an_unknown_key_is_not_exported(here, cli):
    store = volgrid.open("store")
    store.set_meta({patient: {"split": "train"} for patient in GOOD})
    fails_alone(cli, "export store */T1 set --coco", "p1 has no split")
    assert patients_in((here / "set/annotations/train.json").read_text()) == GOOD
    store.remove("p1/1/mask")
    fails_alone(cli, "export store */T1 out.csv --boxes mask", "p1/1 has no mask")
    assert patients_in((here / "out.csv").read_text()) == GOOD
    fails_alone(cli, "export store p9 p0/1/T1 out", "p9")
    assert (here / "out/p0/1/T1.nii.gz").exists()


def test_ask_goes_on_past_the_many_questions_of_a_damaged_first_scan(here, cli, scripted):
    questions = read_lines(here / "questions.jsonl")
    first = [questions[0] | {"sample_id": f"scan_video_qa_{number}"} for number in range(30)]
    write_lines(here / "many.jsonl", first + questions)
    damage(here, "voxels", "p0/1/T1")
    damage(here, "voxels", "p3/1/T1")
    command = f"ask many.jsonl --store store --out a.jsonl --model m --server {scripted.url} --concurrency 1"
    assert patients_in(fails_alone(cli, command, "p0/1/T1").err) == {"p0", "p3"}
    assert patients_in((here / "a.jsonl").read_text()) == {"p1", "p2"}


def test_sft_passes_over_a_question_whose_scan_is_absent(here, cli):
    questions = read_lines(here / "questions.jsonl")
    write_lines(here / "mixed.jsonl", [questions[0] | {"key": "p9/1/T1"}, *questions])
    fails_alone(cli, "sft mixed.jsonl --store store --out out", "line 1")
    assert len(read_lines(here / "out/train.jsonl")) == len(questions)


def test_questions_about_a_damaged_scan_are_problems(here, cli):
    damage(here, "record")
    assert cli("questions", "store", "--check", "questions.jsonl", "--out", "problems.jsonl").status == 1
    assert {(one["volume_id"], one["kind"]) for one in read_lines(here / "problems.jsonl")} == {(BAD, "scan")}


def test_audit_passes_over_a_case_without_options(here, cli):
    write_lines(here / "cases.jsonl", [medthink_case(0), medthink_case(1, options=None), medthink_case(2)])
    fails_alone(cli, "audit cases.jsonl --out out", "line 2")
    assert json.loads((here / "out/audit.json").read_text())["cases"] == 2


def test_name_and_registration_name_a_damaged_scan(here, cli):
    damage(here, "record")
    assert "aligned to" in fails_alone(cli, "registration store").out
    assert "p0/1/T1" in fails_alone(cli, f"registration store --undo {BAD} --undo p0/1/T1").err
    fails_alone(cli, "name store plain=t1")
    assert patients_in(" ".join(volgrid.open("store").matching("*/plain"))) == GOOD


def test_rm_and_mv_do_the_others(here, cli):
    assert cli("rm", "store", "p9/1/T2", "p0/1/T2").status == 2  # a mistyped command removes nothing
    assert "p0/1/T2" in volgrid.open("store")
    damage(here, "record")
    for command, names in (("mv store *:net old", ["old"]), ("rm store *:old", [])):
        fails_alone(cli, command)
        assert [list(volgrid.open("store")[f"{patient}/1/T1"].box_sets) for patient in GOOD] == [names] * 3


@pytest.mark.parametrize(("what", "key"), [("record", BAD), ("voxels", "p1/1/mask")])
def test_thresholds_are_picked_on_the_sound_patients(here, cli, what, key):
    command = "thresholds store net --truth mask --subjects p0"
    wanted = cli(*command.split()).out
    damage(here, what, key)
    assert fails_alone(cli, f"{command},p1", key).out == wanted


@pytest.mark.parametrize("command", ["compare run broken --out out", "report run broken --out out/report.html"])
def test_the_sound_runs_are_compared(here, cli, command):
    (here / "broken").mkdir()
    fails_alone(cli, command, "broken")
    assert list((here / "out").glob("[!.]*"))
