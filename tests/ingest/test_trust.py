"""Ingests that are repeated, killed, short of space, or racing each other."""

import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

import volgrid
from tests.ingest.files import noise, write_nifti
from volgrid.ingest import ingest
from volgrid.store.check import check

INGEST = [sys.executable, "-m", "volgrid", "ingest"]


def contents(folder):
    return {key: scan[...].tobytes() for key, scan in volgrid.open(folder).items()}


def test_a_change_is_noticed_and_nothing_else_is_stored_again(tmp_path):
    x, y = write_nifti(tmp_path / "in/a/x.nii"), write_nifti(tmp_path / "in/a/y.nii")
    steps = []
    ingest(tmp_path / "in", tmp_path / "store", progress=lambda *step: steps.append(step))
    held, before = volgrid.open(tmp_path / "store")["a/1/x"], x.stat()
    write_nifti(x, noise(1))
    os.utime(x, ns=(before.st_atime_ns, before.st_mtime_ns))
    y.touch()
    report = ingest(tmp_path / "in", tmp_path / "store")
    assert (report.replaced, report.unchanged, steps) == (["a/1/x"], ["a/1/y"], [(1, 2), (2, 2)])
    np.testing.assert_array_equal(volgrid.open(tmp_path / "store")["a/1/x"][...], noise(1))
    np.testing.assert_array_equal(held[...], noise(0))


def test_a_bad_file_is_listed_and_what_was_stored_stays(tmp_path, cli):
    path = write_nifti(tmp_path / "in/a/x.nii.gz")
    ingest(tmp_path / "in", tmp_path / "store")
    path.write_text("<html>Not found</html>")
    write_nifti(tmp_path / "in/b/x.nii.gz", noise(1))
    outcome = cli("ingest", tmp_path / "in", "--store", tmp_path / "store")
    assert outcome.status == 1 and f"failed: {path}" in outcome.err and "1 added, 1 failed" in outcome.out
    assert contents(tmp_path / "store") == {"a/1/x": noise(0).tobytes(), "b/1/x": noise(1).tobytes()}


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["kill", "full disk"])
def test_a_fault_at_every_write_leaves_scans_whole_and_a_rerun_finishes(fault, tmp_path):
    ingest(write_nifti(tmp_path / "in/a/1/x.nii", noise(0)), tmp_path / "store", key="a/1/x")
    write_nifti(tmp_path / "in/a/1/x.nii", noise(1))
    write_nifti(tmp_path / "in/a/2/x.nii", noise(2, (5, 9, 9)))
    sitk.WriteTransform(sitk.TranslationTransform(3, (1, 0, 0)), tmp_path / "t.tfm")
    command = [sys.executable, "-m", "tests.ingest.interrupted", fault, tmp_path, "ingest", tmp_path / "in"]
    command += ["--store", "STORE", f"--transform=a/2/x={tmp_path}/t.tfm", "--workers=1"]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=True)
    *statuses, last = (int(line.split()[1]) for line in run.stdout.splitlines() if line.startswith("status"))
    assert last == 0 and set(statuses) == ({-9} if fault == "kill" else {0, 1, 2}) and "Traceback" not in run.stderr

    old, new, seen = contents(tmp_path / "store"), contents(tmp_path / str(len(statuses) + 1)), set()
    for at, status in enumerate(statuses, 1):
        folder = tmp_path / str(at)
        left = contents(folder)
        if status == 0:  # only the catalog's bookkeeping failed, which readers do without
            assert left == new and volgrid.open(folder)["a/2/x"].aligned.shape == noise().shape
        assert left["a/1/x"] in (old["a/1/x"], new["a/1/x"]) and left.get("a/2/x") in (None, new["a/2/x"])
        assert not check(volgrid.open(folder)).problems
        seen.add(tuple(left.items()))
        assert not ingest(tmp_path / "in", folder, transforms={"a/2/x": tmp_path / "t.tfm"}).failed
        assert contents(folder) == new and volgrid.open(folder)["a/2/x"].aligned.shape == noise().shape
        assert not check(volgrid.open(folder), repair=True, grace_hours=0).problems
        assert len([path for path in (folder / "a").rglob("*") if path.is_file()]) == 5 + 3 * 2  # groups, arrays
    assert len(seen) == 3


def test_a_write_that_the_system_cuts_short_keeps_the_old_scan(tmp_path):
    ingest(write_nifti(tmp_path / "in/a/x.nii"), tmp_path / "store", key="a/1/x")
    files = set((tmp_path / "store/a").rglob("*.*"))
    write_nifti(tmp_path / "in/a/x.nii", noise(1, (40, 64, 64)))
    run = subprocess.run(
        [*INGEST, tmp_path / "in", "--store", tmp_path / "store"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 1 and "x.nii: not stored" in run.stderr
    assert contents(tmp_path / "store") == {"a/1/x": noise().tobytes()}
    assert set((tmp_path / "store/a").rglob("*.*")) == files


def test_two_ingests_and_a_reader_lose_nothing(tmp_path):
    """Both have a sequence `both` of every subject, which the later is refused, and one of their own beside it."""
    allowed = {}
    for writer in (0, 1):
        for subject in range(25):
            for name in ("both", f"only{writer}"):
                write_nifti(tmp_path / f"{writer}/s{subject}/{name}.nii", voxels := noise(2 * subject + writer))
                allowed.setdefault(f"s{subject}/1/{name}", []).append(voxels.tobytes())
    writers = [subprocess.Popen([*INGEST, tmp_path / name, "--store", tmp_path / "store"]) for name in "01"]
    seen, first = [set()], {}
    while any(writer.poll() is None for writer in writers):
        if (tmp_path / "store/zarr.json").exists():
            now = contents(tmp_path / "store")
            assert now.keys() >= seen[-1] and all(now[key] in allowed[key] for key in now)
            assert all(first.setdefault(key, now[key]) == now[key] for key in now)
            seen.append(set(now))
        time.sleep(0.01)
    assert sorted(writer.returncode for writer in writers) in ([0, 1], [1, 1])
    assert any(0 < len(keys) < len(allowed) for keys in seen)
    assert (
        contents(tmp_path / "store").keys() == allowed.keys() and not check(volgrid.open(tmp_path / "store")).problems
    )


def test_unchanged_files_are_ingested_without_a_write_and_a_late_image_still_gets_its_mask(tmp_path, monkeypatch):
    write_nifti(tmp_path / "in/p/T1_mask.nii.gz", (noise() > 100).astype("u1"))
    ingest(tmp_path / "in", tmp_path / "store")
    write_nifti(tmp_path / "in/p/T1.nii.gz", noise())
    report = ingest(tmp_path / "in", tmp_path / "store")
    assert (report.added, report.unchanged) == (["p/1/T1"], ["p/1/T1_mask"])
    assert volgrid.open(tmp_path / "store")["p/1/T1_mask"].mask_of == "p/1/T1"
    monkeypatch.setattr("volgrid.store.storage.local._write", lambda path, *_: pytest.fail(f"{path} was written"))
    again = ingest(tmp_path / "in", tmp_path / "store")
    assert again.unchanged == ["p/1/T1", "p/1/T1_mask"] and not again.failed
