import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import volgrid
from tests.scripted import by_id
from volgrid.scoring.box_tables import partitioning

CORNERS = ["x1", "y1", "x2", "y2"]


def random_boxes(seed, count, items):
    rng = np.random.default_rng(seed)
    low = rng.integers(0, 20, (count, 2))
    return pl.DataFrame(np.hstack([low, low + rng.integers(5, 20, (count, 2))]), CORNERS).with_columns(
        item_id=pl.Series([f"i{at}" for at in rng.integers(0, items, count)]),
        frame=pl.Series(rng.integers(1, 4, count)),
        label=pl.Series(rng.choice(["cyst", "tear"], count)),
        score=pl.Series(rng.random(count)),
    )


def as_boxes(frame):
    return volgrid.Boxes(
        frame.select(CORNERS).to_numpy(), *(frame[name].to_numpy() for name in ("item_id", "frame", "label", "score"))
    )


@pytest.fixture
def tables(tmp_path):
    truth, predicted = random_boxes(0, 900, 300), random_boxes(1, 1200, 320)
    truth.write_parquet(tmp_path / "truth.parquet")
    predicted.write_parquet(tmp_path / "model.parquet")
    return truth, predicted


def score(tmp_path, answers="model.parquet", out="run", truth="truth.parquet", **options):
    return volgrid.score(tmp_path / answers, tmp_path / out, truth=tmp_path / truth, **options)


def assert_same(run, other):
    assert_frame_equal(run.items.sort("item_id"), other.items.sort("item_id"))
    assert (run.summary["failures"], run.summary["ranking"]) == (other.summary["failures"], other.summary["ranking"])
    assert run.summary["scores"]["v_score"] == pytest.approx(other.summary["scores"]["v_score"])


@pytest.mark.parametrize("by_label", [False, True])
def test_a_run_equals_the_python_functions(tmp_path, tables, by_label):
    run = score(tmp_path, track_scores=True, by_label=by_label)
    expected = volgrid.metrics.evaluate(
        *map(as_boxes, tables), run.items["item_id"].to_numpy(), track_scores=True, by_label=by_label
    )
    for name, values in expected.scores.items():
        np.testing.assert_allclose(run.items[name].to_numpy(), values, err_msg=name)
    assert run.summary["ranking"] == expected.tally.ranking()
    assert len(run.boxes) == 2100


def test_every_format_and_any_partitioning_give_the_same_run(tmp_path, tables, monkeypatch):
    whole, predicted = score(tmp_path, out="whole"), tables[1]
    sized = predicted.select(
        pl.exclude(CORNERS), X="x1", Y="y1", Width=pl.col("x2") - pl.col("x1"), Height=pl.col("y2") - pl.col("y1")
    )
    sized.write_csv(tmp_path / "model.csv", separator=";")
    predicted.write_ndjson(tmp_path / "model.jsonl")
    assert_same(score(tmp_path, "model.csv"), whole)
    monkeypatch.setattr(partitioning, "PARTITION_BYTES", 20_000)
    assert_same(score(tmp_path, "model.jsonl"), whole)


@pytest.mark.slow
def test_a_cluster_gives_the_same_run_when_a_worker_is_killed(tmp_path, tables, monkeypatch):
    from distributed import Client, LocalCluster, WorkerPlugin

    class DiesOnce(WorkerPlugin):
        def transition(self, key, start, finish, **_):
            import os
            import signal

            if finish == "executing" and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)

    whole = score(tmp_path, out="whole")
    monkeypatch.setattr(partitioning, "PARTITION_BYTES", 20_000)
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        client.register_plugin(DiesOnce())
        assert_same(score(tmp_path, cluster=cluster.scheduler_address), whole)
    assert (tmp_path / "killed").exists()


def test_plain_answers_and_empty_cases(tmp_path, cli):
    (tmp_path / "truth.csv").write_text(
        "item_id,x1,y1,x2,y2\nhit,80,32,160,192\nmiss,1,1,2,2\nalarm,,,,\nclear,,,,\nabsent,1,1,2,2\n"
    )
    box = '"[{""bbox_2d"": [250, 125, 500, 750]}]"'
    (tmp_path / "Qwen3-VL.csv").write_text(f"item_id,output\nhit,{box}\nmiss,No finding.\nalarm,{box}\nclear,[]\n")
    outcome = cli(
        "score",
        tmp_path / "Qwen3-VL.csv",
        "--truth",
        tmp_path / "truth.csv",
        "--image-size",
        "320x256",
        "--out",
        tmp_path / "run",
    )
    assert ("read as qwen3-vl" in outcome.out, "1 missing ids" in outcome.out) == (True, True)
    run = volgrid.open_run(tmp_path / "run")
    assert run.items.select("v_score", "v_f1").rows() == [(1, 1), (0, 0), (None, 0), (None, 1), (0, 0)]
    assert by_id(run, "status")["absent"] == "no_answer"


def test_3d_boxes(tmp_path):
    for name, far in (("truth.csv", 4), ("model.csv", 2)):
        (tmp_path / name).write_text(f"item_id,x1,y1,z1,x2,y2,z2\na,0,0,0,4,4,{far}\n")
    assert score(tmp_path, "model.csv", truth="truth.csv").items["v_score"].to_list() == [0.5]


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        ("item_id,x1,y1,x2\na,1,1,2", "model.csv: no column 'y2'"),
        ("item_id,x1,y1,x2,y2\na,1,1,2,2\na,1,NaN,2,2", "model.csv, line 3: y1 'NaN' is not a finite"),
        ("item_id,x1,y1,x2,y2\na,3,1,2,2", "model.csv, line 2: the box is reversed"),
        ("item_id,x1,y1,x2,y2\na,91,1,99,2", "model.csv, line 2: .* wholly outside"),
        ("item_id,x1,y1,z1,x2,y2,z2\na,1,1,1,2,2,2", "has 3D boxes"),
        ("item_id,slice,x1,y1,x2,y2\na,0,1,1,2,2", "needs 'frame'"),
        ("item_id,output\na,x\na,y", "model.csv, line 3: the id 'a' repeats line 2"),
        ("item_id,output\nb,x", "no item_id in common"),
        ("name,age\nb,3", "no column 'item_id'"),
    ],
)
def test_bad_tables_are_named(tmp_path, answers, message):
    (tmp_path / "truth.csv").write_text("item_id,x1,y1,x2,y2\na,1,1,2,2\n")
    (tmp_path / "model.csv").write_text(answers)
    with pytest.raises(volgrid.InputError, match=message):
        score(tmp_path, "model.csv", truth="truth.csv", image_size=(50, 50))


def test_too_many_pairs_name_their_item(tmp_path):
    (tmp_path / "truth.csv").write_text("item_id,x1,y1,x2,y2\nfine,1,1,2,2\n" + "crowded,1,1,2,2\n" * 10_001)
    with pytest.raises(volgrid.InputError, match="Item 'crowded' has 100,020,001 pairs"):
        score(tmp_path, "truth.csv", truth="truth.csv")
