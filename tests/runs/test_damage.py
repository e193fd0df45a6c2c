"""A run after a kill, a flipped bit or a full disk."""

import errno
import os
import resource
import shutil
from itertools import count
from pathlib import Path

import numpy as np
import pytest

import volgrid


class Killed(BaseException):
    pass


def score(folder, model, corners="1,1,2,2", force=False):
    (folder / "boxes.csv").write_text(f"item_id,x1,y1,x2,y2\na,{corners}\n")
    return volgrid.score(folder / "boxes.csv", folder / "run", truth=folder / "boxes.csv", model=model, force=force)


@pytest.mark.parametrize("corners", ["1,1,3,3", ",,,"])
@pytest.mark.parametrize("opened_first", [False, True])
def test_a_kill_at_any_rename_leaves_one_run_whole(tmp_path, corners, opened_first):
    rename, seen = Path.replace, set()
    for kill_at in count():
        score(tmp_path, "earlier")
        assert sorted(path.name for path in (tmp_path / "run").iterdir()) == [
            "boxes.parquet", "items.parquet", "summary.json",
        ]  # fmt: skip

        def dying(path, target, renames=count(), kill_at=kill_at):  # noqa: B008
            if next(renames) == kill_at:
                raise Killed
            return rename(path, target)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Path, "replace", dying)
            patch.setattr(shutil, "rmtree", lambda *_, **__: None)  # a killed process clears nothing
            try:
                score(tmp_path, "new", corners)
                break
            except Killed:
                pass
        if opened_first:
            run = volgrid.open_run(tmp_path / "run")
            seen.add(run.summary["model"])
            assert (run.boxes is None) == (run.summary["model"] == "new" and corners == ",,,")
    assert (kill_at, seen) == (4, {"earlier", "new"} if opened_first else set())


def test_a_flipped_bit_in_the_summary_is_reported(tmp_path):
    run = score(tmp_path, "m")
    path = run.path / "summary.json"
    whole = path.read_bytes()
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :])
        try:
            assert volgrid.open_run(run.path).summary == run.summary  # as where a float's 17th digit changed
        except volgrid.InputError as error:
            assert "damaged" in str(error)
    assert score(tmp_path, "again", force=True).summary["model"] == "again"


@pytest.mark.parametrize("command", ["score", "export", "render", "report"])
def test_a_full_disk_names_the_path(tmp_path, cli, command, monkeypatch):
    grid, table, out = volgrid.Grid((4, 64, 64), np.eye(4)), tmp_path / "boxes.csv", tmp_path / "out"
    voxels = np.random.default_rng(0).integers(0, 999, grid.shape, np.int16)
    volgrid.create(tmp_path / "store").write("p/v/T1", voxels, grid=grid)
    run = score(tmp_path, "earlier")
    arguments = {
        "score": [table, "--truth", table, "--out", run.path],
        "export": [tmp_path / "store", "p/v/T1", out.with_suffix(".nii")],
        "render": [tmp_path / "store", "p/v/T1", "--out", out],
        "report": [run.path, "--out", out.with_suffix(".html")],
    }[command]
    monkeypatch.setattr("sys.dont_write_bytecode", True)  # Python would keep a file that the limit cut short
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        outcome = cli(command, *arguments)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (outcome.status, str(arguments[-1]) in outcome.err) == (2, True), outcome.err
    assert os.strerror(errno.EFBIG) in outcome.err
    assert volgrid.open_run(run.path).summary["model"] == "earlier"
