import json
import subprocess
import sys

import pytest

import volgrid

pytestmark = pytest.mark.slow

WITHOUT_EXTRAS = """
import sys
from importlib.machinery import PathFinder
absent, find = {"torch", "monai", "openai", "boto3", "dask", "bert_score", "nltk"}, PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name in absent else find(name, *rest)
from volgrid.cli import main
main()
"""


@pytest.fixture(scope="module")
def toured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tour")
    done = subprocess.run([sys.executable, "-c", WITHOUT_EXTRAS, "demo"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0 and all(line.startswith("Compiling") for line in done.stderr.splitlines()), done.stderr
    return folder / "volgrid-demo", done.stdout


def test_the_tour_needs_no_extra_and_says_that_it_simulates(toured):
    out, said = toured
    assert "No model was run" in said and "volgrid ingest" in said
    assert said.rstrip().endswith((out / "report.html").as_uri())
    assert all(name in (out / "report.html").read_text() for name in ("simulated-careful", "simulated-hasty"))
    assert len(list(out.glob("frames/*.png"))) == 24 and (out / "frames/frame.gif").is_file()


def test_every_mask_has_label_names(toured):
    store = volgrid.open(toured[0] / "store")
    names = [dict(store[key].names) for key in store.select(kind="mask")]
    assert names == [{1: "white matter lesion", 2: "cyst"}] * 8


def test_the_simulated_faults_are_found_as_such(toured):
    careful, hasty = (volgrid.open_run(toured[0] / f"runs/simulated-{name}").summary for name in ("careful", "hasty"))
    assert careful["settings"]["dialect"] != hasty["settings"]["dialect"]
    for score in ("v_score", "a_score"):
        assert 1 > careful["scores"][score]["mean"] > hasty["scores"][score]["mean"] > 0
    assert all(hasty["failures"]["all"][cause] for cause in ("hit", "wrong_side", "wrong_frame", "missed", "invented"))
    assert hasty["statuses"]["cut_off"] and hasty["statuses"]["refused"] and not careful["statuses"]["unreadable"]


def test_a_second_tour_gives_the_same_and_keeps_other_files(toured, cli):
    out = toured[0]
    summary, mine = out / "runs/simulated-hasty/summary.json", out / "runs/notes.txt"
    before = json.loads(summary.read_text())["scores"]
    mine.write_text("mine")
    assert cli("demo", "--out", out).status == 0
    assert (json.loads(summary.read_text())["scores"], mine.read_text()) == (before, "mine")


@pytest.mark.parametrize("name", [".", "report.html"])
def test_what_is_not_a_demo_is_left_alone(tmp_path, cli, name):
    (tmp_path / "report.html").write_text("mine")
    status, _, err = cli("demo", "--out", tmp_path / name)
    assert status == 2 and "is not a demo's folder" in err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
