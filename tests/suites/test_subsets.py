"""--subjects and --where, in the suites whose items are a table."""

import json

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import volgrid
from tests.scripted import read_lines, write_lines
from tests.suites.invented import medthink_case, sparc_items
from volgrid.scoring.box_tables import partitioning

KEYS = [f"p{at}/1/T1" for at in range(6)]


@pytest.fixture
def store(tmp_path):
    store = volgrid.create(tmp_path / "store")
    for at, key in enumerate(KEYS):
        store.write(
            key, np.ones((4, 32, 32), np.int16), grid=volgrid.Grid((4, 32, 32), np.eye(4)), meta={"site": at % 2}
        )
    return store


@pytest.mark.parametrize("partition_bytes", [100, 1 << 20])
def test_box_tables(store, tmp_path, monkeypatch, partition_bytes):
    monkeypatch.setattr(partitioning, "PARTITION_BYTES", partition_bytes)
    truth = pl.DataFrame({"item_id": list("abcdef"), "key": KEYS, "x1": 0, "y1": 0, "x2": 10, "y2": range(10, 16)})
    truth.write_csv(tmp_path / "truth.csv")
    truth.drop("key").with_columns(y2=5).write_csv(tmp_path / "model.csv")
    files = {"truth": tmp_path / "truth.csv", "store": store}
    run = volgrid.score(tmp_path / "model.csv", tmp_path / "run", where={"site": 1}, subjects=["p[0-3]"], **files)
    assert dict(run.items.select("item_id", "v_score").rows()) == pytest.approx({"b": 5 / 11, "d": 5 / 13})
    assert not run.summary["counts"]
    with pytest.raises(volgrid.InputError, match="Give it with --store"):
        volgrid.score(tmp_path / "model.csv", tmp_path / "run", truth=tmp_path / "truth.csv", subjects=["p1"])


def test_an_inference_file(store, tmp_path):
    results = [
        {"sample_id": f"x_image_qa_{at}_0", "task": "detection", "qa_type": "closed_ended", "key": key}
        | {"gt_answer": "Yes", "model_output": "Yes" if at < 2 else "No"}
        for at, key in enumerate(KEYS)
    ]
    (tmp_path / "model.json").write_text(json.dumps({"model_key": "m", "results": results}))
    run = volgrid.score(tmp_path / "model.json", tmp_path / "run", store=store, where={"site": 1})
    assert run.items.select("subject", "a_score").rows() == [("p1", 1), ("p3", 0), ("p5", 0)]


def test_centres(tmp_path):
    truth = pl.DataFrame({"item_id": ["a", "b", "c"], "subject": ["p", "p", "q"], "x": 1, "y": 1, "z": 1})
    truth.write_csv(tmp_path / "truth.csv")
    truth.drop("subject").with_columns(x=pl.Series([1, 9, 9]), score=0.5).write_csv(tmp_path / "marks.csv")
    run = volgrid.score(
        tmp_path / "marks.csv", tmp_path / "run", truth=tmp_path / "truth.csv", within=2, subjects=["p"]
    )
    counts = run.summary["counts"]
    assert (counts["findings"], counts["findings_found"], counts["false_positives"]) == (2, 1, 1)


def test_an_item_table_is_asked_and_scored_by_its_keys(store, tmp_path):
    items = [one | {"key": KEYS[at // 2]} for at, one in enumerate(read_lines(sparc_items(tmp_path)))]
    path = write_lines(tmp_path / "items.jsonl", items)
    volgrid.ask(path, tmp_path / "some.jsonl", lambda prompt: "Left kidney", store=store, subjects=["p1"])
    volgrid.ask(path, tmp_path / "all.jsonl", lambda prompt: "Left kidney", store=store)
    runs = [
        volgrid.score(tmp_path / f"{name}.jsonl", tmp_path / name, truth=path, subjects=["p1"])
        for name in ("some", "all")
    ]
    assert [one["item_id"] for one in read_lines(tmp_path / "some.jsonl")] == ["q2", "q3"]
    assert runs[0].items["item_id"].to_list() == ["q2", "q3"] and "missing_ids" not in runs[0].summary["counts"]
    assert_frame_equal(runs[0].items, runs[1].items)


def test_a_suite_without_scans_refuses_them(cli, tmp_path):
    cases = write_lines(tmp_path / "cases.jsonl", [medthink_case(1)])
    outcome = cli("evidence", cases, "--out", tmp_path / "out", "--subjects", "p1")
    assert outcome.status == 2 and "no use for --subjects and --where" in outcome.err


@pytest.mark.parametrize("column", ["subject", "patient", "patient_id"])
def test_an_item_that_names_its_subject_is_chosen_only_where_its_scan_is_plain(store, tmp_path, column):
    store.write("p1/2/T1", np.ones((4, 32, 32), np.int16), like=store["p1/1/T1"], kind="image")
    # The first item's id and the second's volume are the names of other subjects.
    rows = {
        "item_id": ["p2", "b", "c"],
        column: ["p1", "p1", "p2"],
        "volume_id": ["v", "p3", "v"],
        "session": [1, 2, 1],
    }
    truth = pl.DataFrame(rows | {"x1": 0, "y1": 0, "x2": 10, "y2": 10})

    def chosen(truth, **subset):
        truth.write_csv(tmp_path / "truth.csv")
        truth.select("item_id", "x1", "y1", "x2", "y2").write_csv(tmp_path / "model.csv")
        files = {"truth": tmp_path / "truth.csv", "store": store}
        return volgrid.score(tmp_path / "model.csv", tmp_path / "run", **files, **subset).items["item_id"].to_list()

    assert chosen(truth, subjects=["p1"]) == chosen(truth.drop("session"), subjects=["p1"]) == ["p2", "b"]
    assert chosen(truth, subjects=["p2", "p3"]) == ["c"]
    assert chosen(truth, where={"session": "1"}) == ["p2", "c"]
    with pytest.raises(volgrid.InputError, match="fits p1/1/T1 but not p1/2/T1"):
        chosen(truth.drop("session"), where={"session": "1"})


def test_an_item_table_is_chosen_by_a_column_that_its_suite_has_no_other_use_for(tmp_path):
    items = [one | {"subject": f"p{at // 2}"} for at, one in enumerate(read_lines(sparc_items(tmp_path)))]
    path = write_lines(tmp_path / "items.jsonl", items)
    volgrid.ask(path, tmp_path / "a.jsonl", lambda prompt: "Left kidney", subjects=["p1"])
    run = volgrid.score(tmp_path / "a.jsonl", tmp_path / "run", truth=path, subjects=["p1"])
    assert len(read_lines(tmp_path / "a.jsonl")) == 2 and run.items["item_id"].to_list() == ["q2", "q3"]
