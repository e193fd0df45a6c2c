"""Box tables and answers as people really save them."""

import numpy as np
import polars as pl
import pytest

import volgrid
from tests.scripted import by_id, write_lines
from volgrid.scoring.box_tables import partitioning

HEAD = "item_id,x1,y1,x2,y2"


@pytest.fixture
def score(tmp_path):
    def run(truth, answers, **options):
        for name, text in (("truth.csv", truth), ("model.csv", answers)):
            (tmp_path / name).write_text(text)
        return volgrid.score(tmp_path / "model.csv", tmp_path / "run", truth=tmp_path / "truth.csv", **options)

    return run


def notes(run):
    return " ".join(run.summary["notes"])


def boxes_of(*ids):
    return "\n".join([HEAD, *(f"{one},1,1,2,2" for one in ids)])


@pytest.mark.parametrize("partition_bytes", [100, 1 << 20])
def test_ids_that_a_spreadsheet_changed(score, monkeypatch, partition_bytes):
    monkeypatch.setattr(partitioning, "PARTITION_BYTES", partition_bytes)
    run = score(boxes_of("007", "010", "123", "0", "Case 4"), boxes_of("7", "10.0", "123", "000", "case4"))
    assert by_id(run, "v_f1") == dict.fromkeys(["007", "010", "123", "0", "Case 4"], 1)
    assert "4 ids differ" in notes(run)


@pytest.mark.parametrize(("truth", "given"), [(["007", "07"], ["7"]), (["007"], ["7", "007"]), (["007"], ["7", "07"])])
def test_ids_that_could_be_several_items_are_refused(score, truth, given):
    with pytest.raises(volgrid.InputError, match=r"the id '7' differs only in form from '007'"):
        score(boxes_of(*truth), boxes_of(*given))


def test_ids_that_match_exactly_stay_apart(score):
    assert score(boxes_of("7", "007"), boxes_of("007", "7")).items["v_f1"].to_list() == [1, 1]


QUESTION = {"volume_id": "v", "task": "detection", "type": "closed_ended", "question": "A tear?", "answer": "Yes"}


@pytest.mark.parametrize(
    ("item", "column"),
    [
        ({"sample_id": "007", **QUESTION}, "a_score"),
        ({"item_id": "007", "question": "?", "reference": "yes", "reasoning_type": "region"}, "correct"),
    ],
)
def test_a_benchmarks_items_match_ids_and_group_by_their_own_columns(tmp_path, item, column):
    answers = write_lines(tmp_path / "a.jsonl", [{"item_id": 7, "output": "Yes"}])
    items = write_lines(tmp_path / "q.jsonl", [item | {"Reader Site": "A"}])
    run = volgrid.score(answers, tmp_path / "run", truth=items, by=["reader site"])
    assert (by_id(run, column), list(run.summary["breakdowns"]["reader_site"])) == ({"007": 1}, ["A"])


def test_scores_group_by_the_scans_metadata(score, tmp_path):
    store = volgrid.create(tmp_path / "store")
    for subject, site in (("a", "North"), ("b", "South")):
        grid = volgrid.Grid((2, 8, 8), np.eye(4))
        store.write(f"{subject}/1/T1", np.zeros(grid.shape, np.int16), grid=grid, meta={"site": site})
    tables = boxes_of("a/1/T1", "b", "c"), boxes_of("a/1/T1")
    groups = score(*tables, store=tmp_path / "store", by=["site"]).summary["breakdowns"]["site"]
    assert {name: one["v_f1"]["mean"] for name, one in groups.items()} == {"North": 1, "South": 0, "(none)": 0}
    with pytest.raises(volgrid.InputError, match=r"no column 'ward'.*site"):
        score(*tables, store=tmp_path / "store", by=["ward"])


def test_answers_with_line_breaks_score_as_from_json_lines(score, tmp_path):
    text = "Well, I see, this:\n| id | output | box | side |\n|---|---|---|---|\n| a | cyst | [1, 1, 1, 2] | L |"
    answers = pl.DataFrame({"item_id": ["a", "b"], "output": [text, "No findings.\n\nNone, at all."]})
    run = score(boxes_of("a", "b"), answers.write_csv(), dialect="tags")
    answers.write_ndjson(tmp_path / "a.jsonl")
    other = volgrid.score(tmp_path / "a.jsonl", tmp_path / "other", truth=tmp_path / "truth.csv", dialect="tags")
    assert by_id(run, "v_f1") == by_id(other, "v_f1") == {"a": 0.5, "b": 0}


@pytest.mark.parametrize("rows", ["", "\na,,,,,"])
def test_nothing_predicted_has_an_ap_of_0(score, rows):
    ranking = score(boxes_of("a"), f"{HEAD},score{rows}").summary["ranking"]
    assert (ranking["ap@0.5"], ranking["froc@0.5"]) == (0, 0)


@pytest.mark.parametrize(
    ("box", "cause"),
    [("0,0,20,9,9,24", "wrong_frame"), ("0,0,3,9,9,7", "wrong_frame"), ("30,30,0,39,39,4", "wrong_place")],
)
def test_a_3d_box_on_other_slices(score, box, cause):
    head = "item_id,x1,y1,z1,x2,y2,z2\na,"
    assert score(f"{head}0,0,0,9,9,4", head + box).boxes["cause"].to_list() == [cause] * 2


@pytest.mark.parametrize("label", ["small\xa0cyst", "Small  cyst\u200b", "small\u2009cyst"])
def test_invisible_differences_in_a_label(score, label):
    run = score(f"{HEAD},label\na,1,1,2,2,small cyst", f"{HEAD},class\na,1,1,2,2,{label}", by_label=True)
    assert by_id(run, "v_f1") == {"a": 1}


def test_rs_empty_cells_and_unused_columns(score):
    run = score(f"{HEAD}\n004,NA,NA,NA,NA", f"{HEAD},kind\n004,NA,NA,NA,NA,NA")
    assert (by_id(run, "v_f1"), run.boxes) == ({"004": 1}, None)
    assert "not used: kind" in notes(run)


def test_frames_from_0_are_named(score):
    run = score(f"{HEAD},frame\na,1,1,2,2,1\na,1,1,2,2,2", f"{HEAD},frame\na,1,1,2,2,0\na,1,1,2,2,1")
    assert "counts from 0, all its boxes are one frame off" in notes(run)


@pytest.mark.parametrize(("copies", "warned"), [(6, True), (2, False)])
def test_many_answers_with_the_same_box(score, copies, warned):
    given = [f"{at},10,20,30,{45 if at < copies else 50 + at}" for at in range(10)]
    run = score(boxes_of(*range(10)), "\n".join([HEAD, *given]))
    assert ("of 10 answers with boxes give the same box" in notes(run)) == warned


def test_braintrace_protocol_follows_the_fields_and_not_the_extension(tmp_path):
    item = {"item_id": "a", "track": "broadQA", "answer_type": "closed_form", "options": ["p", "q"], "gt_value": "p"}
    items = write_lines(tmp_path / "items.jsonl", [item])
    for field, protocol in (("raw_output", "published"), ("output", "corrected")):
        (tmp_path / "a.csv").write_text(f"item_id,{field}\na,A")
        for answers in (tmp_path / "a.csv", write_lines(tmp_path / "a.jsonl", [{"item_id": "a", field: "A"}])):
            assert volgrid.score(answers, tmp_path / "run", truth=items).summary["protocol"] == protocol
