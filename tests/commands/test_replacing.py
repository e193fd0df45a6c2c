"""No command replaces a file that it did not write, or that has changed since."""

import json
import shutil

import nibabel as nib
import numpy as np
import pytest

import volgrid
from tests.scripted import read_lines, write_lines
from volgrid.ingest import ingest

# A command, one of its files, and its status when that file is kept: 1 where other cases go on.
COMMANDS = [
    ("export store p0/1/mask out/m.nii.gz", "m.nii.gz", 2),
    ("export store */mask out/{subject}.nii.gz", "p1.nii.gz", 1),
    ("export store */T1 out/boxes.csv", "boxes.csv", 2),
    ("export store p0/1/T1 out/coco.json", "coco.json", 2),
    ("export store */T1 out --coco", "annotations/train.json", 2),
    ("export store */T1 out --coco", "images/p1/1/T1/*_002.png", 1),
    ("render store p0/1/T1 --out out --gif", "frame_002.png", 2),
    ("render store p0/1/T1 --out out --preset m3d", "volume.npy", 2),
    ("questions store --level volume --out out/q.jsonl", "q.jsonl", 2),
    ("questions store --check questions.jsonl --out out/problems.json", "problems.json", 2),
    ("sft questions.jsonl --store store --out out", "train.jsonl", 2),
    ("sft questions.jsonl --store store --out out", "dataset_info.json", 2),
    ("sft questions.jsonl --store store --out out --format verl", "reward.py", 2),
    ("sft questions.jsonl --store store --out out", "frames/p1/1/T1/*_002.png", 1),
    ("evidence questions.jsonl --store store --out out --limit 2", "*/prompt.txt", 1),
    ("audit cases.jsonl --out out", "audit.csv", 2),
    ("change store p0/1/mask p0/1/mask --out out/change.csv", "change.csv", 2),
    ("compare run --out out", "leaderboard.md", 2),
    ("report run --out out/report.html", "report.html", 2),
    ("describe store --out out/cohort.html", "cohort.html", 2),
    ("score boxes.csv --truth boxes.csv --out out", "items.parquet", 2),
    ("score boxes.csv --truth boxes.csv --out out", "summary.json", 2),
    pytest.param("demo --out out", "scans/boxes.csv", 2, marks=pytest.mark.slow),
]


@pytest.mark.parametrize(("command", "name", "status"), COMMANDS)
def test_a_changed_file_is_kept_unless_forced(here, cli, command, name, status):
    assert [cli(*command.split()).status for _ in range(2)] == [0, 0]
    path = min((here / "out").glob(name))
    path.write_bytes(changed := path.read_bytes().replace(b"e", b"E", 1) + b" ")
    refused = cli(*command.split())
    assert (refused.status, path.read_bytes()) == (status, changed)
    assert f"{path.name} is not as volgrid" in refused.err and "--force" in refused.err
    assert cli(*command.split(), "--force").status == 0
    assert path.read_bytes() != changed


def test_an_export_follows_the_store_but_for_a_corrected_mask(here):
    store = volgrid.open("store")
    first, corrected, *_ = store.export("*/mask", "labelsTr/{subject}.nii.gz")
    nib.save(nib.Nifti1Image(np.full((2, 2, 2), 7, np.uint8), np.eye(4)), corrected)
    store.write("p0/1/mask", np.ones(store["p0/1/mask"].shape, np.uint8))
    with pytest.raises(volgrid.FailedCasesError, match="p1/1/mask: ") as failed:
        store.export("*/mask", "labelsTr/{subject}.nii.gz")
    assert len(failed.value.result) == 3
    assert nib.load(first).get_fdata().all() and nib.load(corrected).get_fdata().max() == 7
    store.export("*/mask", "labelsTr/{subject}.nii.gz", force=True)
    assert nib.load(corrected).get_fdata().max() == 1


def test_the_record_is_passed_over_by_what_reads_the_folder(here):
    volgrid.open("store").export("*/mask", "masks/{subject}.nii.gz")
    left_by_a_kill = here / "masks/.volgrid/0.partial/files"
    left_by_a_kill.mkdir(parents=True)
    shutil.copy("masks/p0.nii.gz", left_by_a_kill / "p9.nii.gz")
    assert not ingest("masks", "second", kind="mask").failed and len(volgrid.open("second")) == 4
    volgrid.open("store").export("*/mask", "truth/{subject}.nii.gz")
    run = volgrid.score("masks", "scored", truth="truth", suite="masks")
    assert set(run.items["case"]) == {"p0", "p1", "p2", "p3"} and set(run.items["status"]) == {"read"}


def test_unfinished_questions_are_not_read_with_their_folder(here, cli):
    assert cli("questions", "store", "--level", "volume", "--out", "asked/q.json").status == 0
    whole = cli("questions", "store", "--check", "asked").out
    (left_by_a_kill := here / "asked/.volgrid/0.partial/files").mkdir(parents=True)
    shutil.copy("asked/q.json", left_by_a_kill)
    assert cli("questions", "store", "--check", "asked").out == whole


def test_a_data_set_that_is_exported_again_keeps_no_old_split(here, cli):
    assert cli("export", "store", "*/T1", "out", "--coco").status == 0
    volgrid.open("store").set_meta({f"p{number}": {"split": "all"} for number in range(4)})
    assert cli("export", "store", "*/T1", "out", "--coco").status == 0
    assert [path.name for path in (here / "out/annotations").glob("*.json")] == ["all.json"]
    assert len(json.loads((here / "out/annotations/all.json").read_text())["images"]) == 4 * 14


def test_a_new_training_split_never_stands_beside_a_kept_test_split(here, cli):
    command = ("sft", "questions.jsonl", "--store", "store", "--out", "out", "--holdout", 0.5)
    assert cli(*command).status == 0
    training = (here / "out/train.jsonl").read_text()
    write_lines(here / "out/test.jsonl", read_lines(here / "out/test.jsonl")[1:])
    assert cli(*command, "--dialect", "qwen3-vl").status == 2
    assert (here / "out/train.jsonl").read_text() == training


def test_a_seg_is_written_again_until_somebody_changes_it(shared_data, cli, tmp_path):
    series, out = shared_data / "segmentations/ct", tmp_path / "m.dcm"
    ingest(series, tmp_path / "store", key="p/v/CT")
    store = volgrid.open(tmp_path / "store")
    store.write("p/v/m", store["p/v/CT"][...] > 200, like="p/v/CT")
    command = ("export", store.url, "p/v/m", out, "--source", series)
    assert [cli(*command).status for _ in range(2)] == [0, 0]
    out.write_bytes(b"corrected")
    assert (cli(*command).status, out.read_bytes()) == (2, b"corrected")
    assert cli(*command, "--force").status == 0 and out.read_bytes()[128:132] == b"DICM"
