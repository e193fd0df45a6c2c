"""A report on 41,307 items, as many as SGMRI-VQA has, with long answers and real pictures."""

import json
import shutil
import time

import h5py
import nibabel
import numpy as np
import pytest
from playwright.sync_api import expect
from scipy.ndimage import zoom

import volgrid
from benchmarks.answers import drawn_items, write_inference
from benchmarks.processes import VOLGRID, Process
from tests.conftest import unavailable
from tests.report.browser import chromium
from tests.report.runs import page_data
from volgrid.ingest import ingest
from volgrid.report.runs.examples import choose_examples
from volgrid.report.runs.items import RunItems

ITEMS = 41_307
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


@pytest.fixture(scope="module")
def scored(shared_data, tmp_path_factory):
    """Each answer begins with 100 random words. The examples' volumes are a real scan, shifted to differ."""
    folder, rng = tmp_path_factory.mktemp("report"), np.random.default_rng(0)
    answers = write_inference(folder / "answers.json", drawn_items(shared_data, ITEMS))
    content, letters = json.loads(answers.read_text()), list("abcdefghijklmnopqrstuvwxyz")
    vocabulary = np.array(["".join(rng.choice(letters, rng.integers(2, 10))) for _ in range(2000)])
    for result in content["results"]:
        result["model_output"] = f"{' '.join(rng.choice(vocabulary, 100))}\n{result['model_output']}"
        result["slice_num"] = 20 if result["level"] == "image" else None
    answers.write_text(json.dumps(content))
    run = volgrid.score(answers, folder / "run", protocol="corrected", dialect="tags")
    real = nibabel.load(shared_data / "scans/ms-longitudinal/study2_T2W.nii.gz").get_fdata(dtype=np.float32).T
    real = zoom(real, np.divide((40, 320, 320), real.shape), order=1)
    (folder / "scans").mkdir()
    for at, name in enumerate(
        run.items["volume_id"].gather(list(choose_examples(RunItems(run, ""), 10))).unique().sort()
    ):
        with h5py.File(folder / f"scans/{name}.h5", "w") as file:
            file["reconstruction_rss"] = np.roll(real, at, axis=2)
    assert not ingest(folder / "scans", folder / "store").failed
    return folder


def test_report(scored, race, record):
    if not shutil.which("chromium"):
        unavailable("chromium is not on PATH")
    out = scored / "report.html"
    build = Process(VOLGRID, "report", scored / "run", "--store", scored / "store", "--out", out)
    seconds = race(build, {}, rounds=2)["volgrid"]
    record("report, 41,307 items: build", seconds, at_most=30, unit=" s", detail=f"peak {build.megabytes:,.0f} MB")
    pictures = len(page_data(out)["pictures"])
    assert pictures > 300
    record("report: size", out.stat().st_size / 1e6, unit=" MB", detail=f"{pictures:,} pictures")
    with chromium() as browser:
        page, taken = browser.new_page(), {}
        count = page.locator("#count")

        def timed(name, act, check):
            start = time.perf_counter()
            act()
            check()
            page.evaluate(PAINTED)
            taken[name] = time.perf_counter() - start

        def showing(text):
            return lambda: expect(count).to_contain_text(text, timeout=60_000)

        timed("open", lambda: page.goto(out.as_uri()), showing("41,307 of"))
        timed("next item", lambda: page.click("#next"), showing("41,307 of"))
        timed("sort", lambda: page.select_option("[name=Order]", "highest score"), showing("41,307 of"))
        timed("filter", lambda: page.select_option("[name=Level]", "volume"), showing("20,653 of"))
        timed("search", lambda: page.fill("#search", "_41305"), showing("1 of"))
    record("report: slowest response in Chromium", max(taken.values()), at_most=2, unit=" s", detail=taken)
