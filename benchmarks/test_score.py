"""V-Score and `volgrid score` on 100,000 items drawn from the fastMRI+ boxes, and on 10 million from Parquet."""

import os
import shutil
import statistics
import time
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.optimize import linear_sum_assignment

import volgrid
import volgrid_kernels
from benchmarks.answers import drawn_items, is_located, read_tags, write_inference, write_tags
from benchmarks.processes import JSON_LOAD, VOLGRID, Process
from volgrid.scoring import running

ITEMS = 100_000
SIZES = (100_000, 1_000_000, 10_000_000)  # of the Parquet tables


@pytest.fixture(scope="module")
def items(shared_data):
    return drawn_items(shared_data, ITEMS)


def python_loop(items):
    scores = []
    for *_, reference, predicted in items:
        table = [[0.0] * len(predicted) for _ in reference]
        for row, (frame, x, y, width, height, _) in zip(table, reference, strict=True):
            for at, (other_frame, other_x, other_y, other_width, other_height, _) in enumerate(predicted):
                if frame == other_frame:
                    across = min(x + width, other_x + other_width) - max(x, other_x)
                    down = min(y + height, other_y + other_height) - max(y, other_y)
                    if across > 0 and down > 0:
                        row[at] = across * down / (width * height + other_width * other_height - across * down)
        table = np.array(table)
        scores.append(table[linear_sum_assignment(table, maximize=True)].sum() / len(reference))
    return scores


@pytest.mark.headline
def test_v_score(items, race, record):
    def columns(side):
        rows = np.array([(number, *box[:5]) for number, item in enumerate(items) for box in item[side]])
        return np.hstack([rows[:, 2:4], rows[:, 2:4] + rows[:, 4:]]).astype(float), rows[:, 0].copy(), rows[:, 1].copy()

    def ours():
        return volgrid.v_score(*(volgrid.Boxes(corners, item=item, frame=frame) for corners, item, frame in sides))

    sides = columns(3), columns(4)
    np.testing.assert_allclose(ours(), python_loop(items), atol=1e-12)
    seconds = race(ours, {"Python and SciPy": lambda: python_loop(items)}, rounds=3)
    record("v_score, 100,000 items", seconds["Python and SciPy"] / seconds["volgrid"], at_least=100, detail=seconds)


@pytest.mark.parametrize("protocol", ["published", "corrected"])
@pytest.mark.parametrize("kind", ["box lines", "tags"])
@pytest.mark.headline
def test_score_process(items, shared_data, tmp_path, race, record, kind, protocol):
    """The `tags` answers begin with prose, vary their frame markers, and are further from their references."""
    path = tmp_path / "simulated_inference.json"
    if kind == "tags":
        write_tags(path, shared_data, ITEMS)
        located = [one["sample_id"] for one in read_tags(shared_data, "inference")["results"] if is_located(one)]
        expected = read_tags(shared_data, "expected")["items"]
        wanted = [expected[name]["v_score" if protocol == "published" else "v_score_meant"] for name in located]
    else:
        write_inference(path, items)
        wanted = python_loop(items[:2000])
    ours, peer = (
        Process(VOLGRID, "score", path, "--out", tmp_path / "run", "--protocol", protocol),
        Process(JSON_LOAD, path),
    )

    seconds = race(ours, {"json.load": peer}, rounds=3)
    seconds["json.load"] = statistics.median(map(float, peer.printed[1:]))  # the call alone, against our process
    np.testing.assert_allclose(volgrid.open_run(tmp_path / "run").items["v_score"][: len(wanted)], wanted, atol=1e-6)
    name = f"score, {kind}, {protocol}, {path.stat().st_size / 1e6:.0f} MB"
    record(f"{name}: time over json.load's", seconds["volgrid"] / seconds["json.load"], at_most=2, detail=seconds)
    memory = f"volgrid {ours.megabytes:,.0f} MB, json.load {peer.megabytes:,.0f} MB"
    record(f"{name}: memory over json.load's", ours.megabytes / peer.megabytes, at_most=1, detail=memory)


@pytest.mark.parametrize("count", [2_000, ITEMS])
def test_controls(items, tmp_path, record, monkeypatch, count):
    """Within a process that has scored before, so that no start-up hides their cost."""
    path, add_controls, seconds = (
        write_inference(tmp_path / "a_inference.json", items[:count]),
        running.add_controls,
        [],
    )

    def timed(function, *arguments, **options):
        start = time.process_time()
        function(*arguments, **options)
        seconds.append(time.process_time() - start)

    monkeypatch.setattr(running, "add_controls", lambda *arguments: timed(add_controls, *arguments))
    for _ in range(6):
        timed(volgrid.score, path, tmp_path / "run", protocol="corrected")
    controls, whole = np.median(np.reshape(seconds, (-1, 2))[1:], axis=0)
    detail = {"controls": controls, "the rest": whole - controls}
    name = f"controls, {count:,} items: time added to scoring"
    record(name, controls / (whole - controls), at_most=0.1 if count == ITEMS else None, detail=detail)


@pytest.mark.parametrize("protocol", ["published", "corrected"])
def test_first_score(items, tmp_path, record, protocol):
    """Each pair runs a new copy of volgrid, with no compiled kernel and no bytecode, not even the libraries'."""
    path, pairs = write_inference(tmp_path / "simulated_inference.json", items[:50_000]), []
    for install in (tmp_path / f"install-{number}" for number in range(3)):
        for package in (volgrid, volgrid_kernels):
            source = Path(package.__file__).parent
            shutil.copytree(source, install / source.name, ignore=shutil.ignore_patterns("__pycache__"))
        fresh = {"PYTHONDONTWRITEBYTECODE": ""} | dict.fromkeys(
            ("PYTHONPATH", "NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "PYTHONPYCACHEPREFIX"), str(install)
        )
        arguments = "score", path, "--out", install / "run", "--protocol", protocol
        process, times = Process(VOLGRID, *arguments, cwd=install, env=os.environ | fresh), [time.perf_counter()]
        for _ in range(2):
            process()
            times.append(time.perf_counter())
        pairs.append(np.diff(times))
    seconds = dict(zip(("first", "second"), np.median(pairs, axis=0), strict=True))
    ratio = statistics.median(first / second for first, second in pairs)
    record(f"score, {protocol}, 50,000 answers: a first run over a second", ratio, at_most=2, detail=seconds)


def write_boxes(path, count, seed):
    """Two boxes an item, in no order."""
    rng = np.random.default_rng(seed)
    low = rng.integers(0, 30, (2, 2 * count), np.int16)
    pl.DataFrame({"item_id": rng.permutation(2 * count) // 2, "x1": low[0], "y1": low[1]}).with_columns(
        item_id=pl.format("item-{}", "item_id"), x2=pl.col("x1") + 40, y2=pl.col("y1") + 40, frame=1 + pl.col("x1") % 2
    ).write_parquet(path)
    return path


def test_ten_million_items(tmp_path, record):
    def timed(count):
        truth, predicted = (tmp_path / f"{count}-{seed}.parquet" for seed in (0, 1))
        out = tmp_path / "run"
        process, start = (
            Process(VOLGRID, "score", predicted, "--truth", truth, "--out", out),
            time.perf_counter(),
        )
        process()
        seconds = time.perf_counter() - start
        assert volgrid.open_run(out).summary["items"] == count
        shutil.rmtree(out)
        return seconds, process.megabytes

    warming, million, ten_million = SIZES
    for count, seed in product(SIZES, (0, 1)):
        write_boxes(tmp_path / f"{count}-{seed}.parquet", count, seed)
    timed(warming)  # compiles
    (small, _), (large, megabytes) = timed(million), timed(ten_million)
    record("score, 10 million items from Parquet: memory", megabytes, at_most=2000, unit=" MB")
    seconds = {f"{million:,} items": small, f"{ten_million:,} items": large}
    record("score, 10 million items over 1 million: time", large / small, at_most=12, detail=seconds)
