"""`volgrid view` on a 512×512×1000 CT and `volgrid review` on 320 frames, each a new process shown in Chromium."""

import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import volgrid
from tests.conftest import unavailable
from tests.report.browser import chromium
from tests.report.runs import box, box_run
from volgrid.ingest import ingest

KEY, SLICES, STEPS = "p/1/CT", 1000, 200
FIRST_PICTURE = """async () => {
  while (!document.querySelector("figure[aria-busy=false]")) await new Promise(requestAnimationFrame);
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  return performance.now() / 1000;
}"""
# Each key waits until the slice before is on the screen, so none is skipped.
SCROLL = """async (steps) => {
  const [figure, start] = [document.querySelector(".large figure"), performance.now()];
  const seen = new Set();
  for (let step = 0; step < steps; step++) {
    document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowDown", bubbles: true }));
    do await new Promise(requestAnimationFrame);
    while (figure.getAttribute("aria-busy") === "true");
    seen.add(figure.querySelector("figcaption span").textContent);
  }
  return seen.size / ((performance.now() - start) / 1000);
}"""


@pytest.fixture(scope="module")
def store(shared_data, tmp_path_factory):
    """Four real 512×512 slices, repeated with shifts, so that the chunks and the pictures compress as a CT's do."""
    folder = tmp_path_factory.mktemp("viewer")
    assert not ingest(shared_data / "scans/dicom-ct-jpeg2000/dicom", folder / "real", key=KEY).failed
    real = volgrid.open(folder / "real")[KEY]
    slices = real[...].astype(np.int16)
    voxels = np.stack([np.roll(slices[at % 4], at // 25, axis=1) for at in range(SLICES)])
    assert voxels.shape == (SLICES, 512, 512)
    created = volgrid.create(folder / "store")
    created.write(KEY, voxels, grid=volgrid.Grid(voxels.shape, real.grid.affine * [0.3, 1, 1, 1]), modality="CT")
    created.write("p/1/bone", voxels > 300, like=KEY, names={1: "bone"})
    for name in ("q/1/CT", "q/1/again"):
        created.write(name, voxels[:320], grid=volgrid.Grid((320, 512, 512), real.grid.affine))
    return folder / "store"


@pytest.fixture
def page():
    if not shutil.which("chromium"):
        unavailable("chromium is not on PATH")
    with chromium() as browser:
        yield browser.new_page(viewport={"width": 1366, "height": 800})


@contextmanager
def started(*arguments):
    """The process, its address, and the seconds until it printed that."""
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, "-m", "volgrid", *arguments], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().split()[-1], time.perf_counter() - start
        finally:
            process.kill()


def test_view(store, page, record, monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "nothing-compiled"))
    with started("view", store) as (_, url, _):  # compiles
        page.goto(url)
        page.evaluate(FIRST_PICTURE)
    with started("view", store, KEY) as (process, url, starting):
        page.goto(url)
        first = page.evaluate(FIRST_PICTURE)
        record("view, 512×512×1000: first picture", first, at_most=1, unit=" s", detail="from opening the address")
        record("view: from the command to its address", starting, unit=" s")
        for mask, at in {"": 50, "p/1/bone": 300}.items():
            for axis, (name, least) in enumerate({"axial": 30, "coronal": 10, "sagittal": 10}.items()):
                page.goto("about:blank")
                page.goto(f"{url}#key={KEY}&at={at},{at + STEPS},{at + STEPS}&plane={axis}&mask={mask}")
                page.locator("body:has(figure[aria-busy=false]):not(:has([aria-busy=true]))").wait_for()
                rate = page.evaluate(SCROLL, STEPS)
                record(f"view: {name} scrolling{', with a mask' * bool(mask)}", rate, at_least=least, unit=" frames/s")
        peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024
        record("view: the server's peak memory", peak, at_most=1500, unit=" MB")


def test_review(store, page, record, tmp_path):
    boxes = [box("a", 160, key="q/1/CT")]
    run = box_run(tmp_path, boxes, boxes)
    for _ in range(2):  # the first compiles
        with started("review", run.path, "--store", store) as (_, url, starting):
            page.goto(url)
            first = page.evaluate(FIRST_PICTURE)
    record("review, an item of 320 frames: first picture", first, at_most=1, unit=" s")
    record("review: from the command to its address", starting, unit=" s")
