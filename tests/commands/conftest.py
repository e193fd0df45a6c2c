import shutil

import pytest

import volgrid
from tests.lesion_cohort import add_guesses, lesion_store
from tests.suites.invented import medthink_cases
from volgrid.ingest import ingest
from volgrid.supervision import write_questions


@pytest.fixture(scope="session")
def inputs(tmp_path_factory):
    """A store of four patients with findings and a box set, questions about it, cases to audit, and a run."""
    folder = tmp_path_factory.mktemp("inputs")
    store = lesion_store(folder / "store", patients=4)
    assert not ingest([], store.url, boxes_from="mask").failed
    add_guesses(store)
    write_questions(store.url, folder / "questions.jsonl", keys=["*/T1"], levels=["volume"])
    medthink_cases(folder)
    (folder / "boxes.csv").write_text("item_id,x1,y1,x2,y2\na,1,1,2,2\n")
    volgrid.score(folder / "boxes.csv", folder / "run", truth=folder / "boxes.csv")
    return folder


@pytest.fixture
def here(inputs, tmp_path, monkeypatch):
    """A copy of the inputs, as the working folder."""
    folder = shutil.copytree(inputs, tmp_path / "here")
    monkeypatch.chdir(folder)
    return folder
