import numpy as np
import pytest

import volgrid
from tests.lesion_cohort import GRID, lesion_store
from tests.report.runs import page_data
from tests.scripted import read_lines
from volgrid import Boxes, View, render
from volgrid.errors import InputError
from volgrid.ingest import ingest
from volgrid.report import write_report
from volgrid.store import Finding, SliceBoxes
from volgrid.supervision import check_questions, write_questions


@pytest.fixture
def store(tmp_path):
    """Each T1 has findings. Each `coarse` is that T1 at half the resolution, stored the other way round."""
    store = lesion_store(tmp_path / "store", 3)
    ingest([], store.url, boxes_from="mask")
    coarse = GRID.with_affine(
        GRID.affine @ [[1, 0, 0, 0], [0, 2, 0, 0.5], [0, 0, -2, 50.5], [0, 0, 0, 1]], (14, 20, 26)
    )
    for subject in ("p0", "p1"):
        store.write(f"{subject}/1/coarse", volgrid.resample(store[f"{subject}/1/T1"], GRID, coarse), grid=coarse)
    return volgrid.open(store.url)


def test_sequences_on_their_own_grids_are_labelled_series_through_one_view(store, cli, tmp_path):
    path = tmp_path / "q.jsonl"
    made = cli("questions", store.url, "--sequences", "coarse,T1", "--task", "localization", "--out", path)
    assert made.status == 0 and "lacks one of --sequences were left out: 1" in made.err
    assert {one["key"] for one in read_lines(path)} == {"p0/1/T1", "p1/1/T1"}
    assert not check_questions(store, path).problems

    prompts = []

    def threshold(prompt):
        prompts.append(prompt)
        return prompt.series["coarse"] > 135

    asked = volgrid.ask(path, tmp_path / "a.jsonl", threshold, store=store)
    run = volgrid.score(asked.path, tmp_path / "run", truth=path)
    assert run.summary["scores"]["v_score"]["mean"] > 0.65
    labels = [part for part in prompts[0].parts if isinstance(part, str) and part.startswith("Sequence")]
    assert labels == ["Sequence coarse:", "Sequence T1:"]
    np.testing.assert_array_equal(prompts[0].series["T1"], render.frames(store["p0/1/T1"], View.of(GRID)))

    write_report(run, tmp_path / "report.html", store=store)
    for item in page_data(tmp_path / "report.html")["details"].values():
        assert [panel["label"] for panel in item["panels"] if not panel["companion"]] == ["1/coarse", "1/T1"]


def test_a_box_on_a_frame_of_the_second_series_is_not_taken_for_a_miss(store, tmp_path):
    write_questions(store, tmp_path / "q.jsonl", sequences=["T1", "T2"], tasks=["localization"], levels=["volume"])
    with pytest.raises(InputError, match="within a series"):
        volgrid.ask(tmp_path / "q.jsonl", tmp_path / "a.jsonl", lambda _: Boxes([[1, 1, 5, 5]], frame=20), store=store)


def test_sequences_with_different_findings_need_to_be_told_apart(store, tmp_path):
    store.annotate("p0/1/T2", [Finding("cyst", None, SliceBoxes([[1, 1, 1, 5, 5, 2]]))])
    options = {"sequences": ["T1", "T2"], "subjects": ["p0"]}
    with pytest.raises(InputError, match="--keys"):
        write_questions(store, tmp_path / "q.jsonl", **options)
    write_questions(store, tmp_path / "q.jsonl", keys="*/*/T2", **options)
    assert {one["key"] for one in read_lines(tmp_path / "q.jsonl")} == {"p0/1/T2"}
