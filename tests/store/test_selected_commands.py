"""--subjects and --where in the commands that look after a store."""

import json
import shutil
from pathlib import Path

import pytest

import volgrid
from tests.ingest.files import noise
from tests.lesion_cohort import add_guesses, lesion_store
from volgrid import Grid
from volgrid.errors import InputError
from volgrid.ingest import ingest
from volgrid.lesions.thresholds import pick_thresholds

GRID = Grid((6, 10, 12), [[0, 0, 1, 5], [0, 1, 0, 6], [2, 0, 0, 7], [0, 0, 0, 1]])


@pytest.fixture
def store(tmp_path, monkeypatch):
    """p1 and q1 are of site A, and p2 of site B."""
    monkeypatch.chdir(tmp_path)
    store = volgrid.create(tmp_path / "store")
    for seed, (subject, site) in enumerate({"p1": "A", "p2": "B", "q1": "A"}.items()):
        for name in ("t1", "t2"):
            store.write(f"{subject}/1/{name}", noise(seed), grid=GRID, kind="image", meta={"site": site})
    return store


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("selection", "subjects"),
    [
        (["--subjects", "p*"], ["p1", "p2"]),
        (["--subjects", "p2", "--subjects", "q1"], ["p2", "q1"]),
        (["--where", "site=A"], ["p1", "q1"]),
        (["--subjects", "p1,p2", "--where", "site=A"], ["p1"]),
    ],
)
def test_each_command_does_only_the_selected_scans(selection, subjects, store, cli):
    keys = [f"{subject}/1/{name}" for subject in subjects for name in ("t1", "t2")]
    assert [scan["key"] for scan in json.loads(cli("ls", store.url, "--json", *selection).out)] == keys
    assert json.loads(cli("describe", store.url, "--json", *selection).out)["subjects"] == subjects
    assert f"Scans checked: {len(keys)}. Problems: 0." in cli("check", store.url, *selection).out

    assert cli("export", store.url, "all", *selection).status == 0
    assert sorted(name for name in files("all") if name.endswith(".nii.gz")) == [f"{key}.nii.gz" for key in keys]
    assert cli("export", store.url, "*/t1", "some/{subject}.nii", *selection).status == 0
    assert sorted(path.stem for path in Path("some").glob("*.nii")) == subjects

    assert not ingest([], store, register=True).failed
    listed = cli("registration", store.url, *selection).out
    assert [subject for subject in store.subjects if f"{subject}/1/t2" in listed] == subjects

    assert cli("name", store.url, "T1=t1", *selection).status == 0
    assert store.select(sequence="T1") == [f"{subject}/1/T1" for subject in subjects]


@pytest.mark.parametrize(
    "command", [["check"], ["describe"], ["export", "out"], ["ls"], ["name", "T1=t1"], ["registration"]]
)
def test_a_subject_that_is_not_there_is_refused(command, store, cli):
    outcome = cli(command[0], store.url, *command[1:], "--subjects", "p3")
    assert outcome.status == 2 and "has no subject 'p3'" in outcome.err


@pytest.mark.parametrize("command", [["check", "--repair"], ["export", "out"], ["name", "T1=t1"]])
def test_a_job_without_a_selected_scan_is_refused(command, store, cli):
    outcome = cli(command[0], store.url, *command[1:], "--where", "site=C")
    assert outcome.status == 2 and "no scan is selected" in outcome.err


@pytest.mark.parametrize("only_argument", ["p1", "p1/1/t1", "*/t1", "p1/1/t1:net"])
def test_export_takes_no_key_for_its_output(only_argument, store, cli, tmp_path):
    outcome = cli("export", store.url, only_argument, "--subjects", "p1")
    assert outcome.status == 2 and "looks like a key" in outcome.err
    assert cli("export", store.url, "out").status == 2
    assert [path.name for path in tmp_path.iterdir()] == ["store"]


def test_a_transform_outside_the_selection_is_not_decided(store, cli):
    ingest([], store, register=True)
    outcome = cli("registration", store.url, "--accept", "p1/1/t2", "--accept", "q1/1/t2", "--subjects", "p*")
    assert outcome.status == 2 and "q1/1/t2 is not among" in outcome.err
    assert not store["p1/1/t2"].registration.decided
    assert cli("registration", store.url, "--accept", "p1/1/t2", "--subjects", "p*").status == 0
    assert store["p1/1/t2"].registration.decided


def test_a_scan_that_is_not_selected_keeps_its_key_and_is_no_rival(store, cli):
    assert cli("name", store.url, "T=t*", "--subjects", "p1").status == 1
    assert cli("name", store.url, "T=t*", "--subjects", "p1", "--where", "sequence=t2").status == 0
    outcome = cli("name", store.url, "T=t*", "--subjects", "p1", "--where", "sequence=t1")
    assert "p1/1/T, which exists" in outcome.err and store["p1/1"].sequences == ["T", "t1"]


@pytest.mark.parametrize(
    ("selection", "others"),
    [(["--subjects", "p1"], ["p2", "q1"]), (["--subjects", "p1", "--where", "sequence=t1"], ["p1/1/t2", "p2", "q1"])],
)
def test_a_repair_changes_nothing_outside_its_selection(selection, others, store, cli):
    root = Path(store.url)
    for key in list(store):
        store.write(key, noise(9))  # which leaves an unused array
        (root / key / "zarr.json").write_text("damaged")
        (root / key / ".begun.partial").write_text("")
    shutil.rmtree(root / "q1/1/t2")
    before = [files(root / folder) for folder in others]

    outcome = cli("check", store.url, "--repair", "--grace-hours", 0, *selection)
    assert outcome.status == 0 and "Problems: 0." in outcome.out
    assert (store["p1/1/t1"][...] == noise(9)).all()
    assert len(list((root / "p1/1/t1").iterdir())) == 2  # its record and one array
    assert [files(root / folder) for folder in others] == before
    assert len(volgrid.open(root)) == 6
    assert "q1/1/t2: the catalog lists it, but it is gone" in cli("check", store.url, "--subjects", "q1").out


def test_a_repair_forgets_only_the_selected_subject_that_is_gone(store, cli):
    for subject in ("p1", "p2"):
        shutil.rmtree(Path(store.url) / subject)
    assert cli("check", store.url, "--subjects", "p1").status == 1
    assert cli("check", store.url, "--subjects", "p1", "--repair").status == 0
    assert volgrid.open(store.url).subjects == ["p2", "q1"]


def test_a_repair_drops_only_the_links_of_selected_scans(store, cli):
    for name in ("one", "other"):
        store.write(f"p1/1/{name}", noise() > 0, like="p1/1/t1")
    shutil.rmtree(Path(store.url) / "p1/1/t1")
    assert cli("check", store.url, "--where", "sequence=one", "--repair").status == 0
    assert (store["p1/1/one"].mask_of, store["p1/1/other"].mask_of) == (None, "p1/1/t1")


def test_thresholds_are_picked_on_the_subjects_of_a_pattern(tmp_path, cli):
    store = lesion_store(tmp_path / "store")
    add_guesses(store)
    by_name = pick_thresholds(store, "net", truth="mask", subjects=["p0", "p1", "p2"])
    assert pick_thresholds(store.url, "net", truth="mask", subjects=["p[01]", "p2"]) == by_name
    with pytest.raises(InputError, match="has no subject 'q"):
        pick_thresholds(store, "net", truth="mask", subjects=["q*"])
    selection = ["--subjects", "p[34]", "--subjects", "p5", "--where", "subject=p3", "--where", "subject=p5"]
    assert cli("thresholds", store.url, "net", "--truth", "mask", *selection).status == 0
    run = volgrid.score("net", tmp_path / "run", store=store.url, truth="mask")
    assert run.items["subject"].to_list() == ["p4", "p6", "p7"]
