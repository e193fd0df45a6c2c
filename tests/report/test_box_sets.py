"""A detector's boxes in the report and in the viewer."""

import numpy as np
import pytest
from playwright.sync_api import expect

import volgrid
from tests.report.browser import find, serving
from tests.viewer.page import place
from volgrid import Boxes, Grid
from volgrid.ingest import ingest
from volgrid.report import write_report
from volgrid.report.viewer.viewer_site import view_server

pytestmark = pytest.mark.slow

# An invented box on slice 9, the lesion on slices 2 to 4, and a faint box on slice 9.
CORNERS = [[30, 30, 9, 38, 38, 10], *([8, 8, z, 20, 20, z + 1] for z in (2, 3, 4)), [2, 28, 9, 9, 36, 10]]
FOUND = Boxes(CORNERS, label="tumour", score=[0.95, 0.9, 0.9, 0.8, 0.2])


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Its scans have no orientation. The mask of b has three parts."""
    store, rng = volgrid.create(tmp_path_factory.mktemp("box-sets") / "store"), np.random.default_rng(0)
    masks = np.zeros((2, 12, 40, 40), np.uint8)
    masks[:, 2:5, 8:20, 8:20] = masks[1, 7:10, 30:35, 4:9] = masks[1, 11, 2:5, 30:33] = 1
    for subject, mask in zip("ab", masks, strict=True):
        for name in ("FLAIR", "T1"):
            store.write(f"{subject}/1/{name}", mask + rng.random(mask.shape), grid=Grid.unoriented(mask.shape))
        store.write(f"{subject}/1/mask", mask, like=f"{subject}/1/FLAIR", names={1: "tumour"})
        store.annotate(f"{subject}/1/FLAIR", FOUND, name="net", maker="prediction")
    ingest([], store.url, boxes_from="mask")
    return store


def test_the_report_opens_on_the_failure_and_has_confidences(store, tmp_path, visit):
    run = volgrid.score("net", tmp_path / "run", truth="mask", store=store.url)
    assert not write_report(run, tmp_path / "report.html", store=store.url)
    page = visit(tmp_path / "report.html")
    expect(page.locator("#curves")).to_contain_text("lesions")
    find(page, "a/1")
    expect(page.locator("#position")).to_have_text("Frame 10 of 12")
    expect(page.locator("#panels text")).to_have_text(["Pred 1 · 0.95"])
    expect(page.locator("#tracks td:nth-child(4)")).to_have_text(["3 hit", "3 hit", "invented"])
    expect(page.locator("#companions figure")).to_have_count(1)
    assert "--register" not in page.locator("#notes").inner_text()

    page.locator("#confidence").fill("0.1")
    expect(page.locator("#panels .box.predicted")).to_have_count(2)
    expect(page.locator("#tracks tr").last).to_contain_text("below the threshold")
    page.locator("#confidence").fill("1")
    expect(page.locator("#panels .box.predicted")).to_have_count(0)


def test_the_viewer_shows_a_set_on_any_scan_of_its_visit_from_a_threshold(store, visit):
    with serving(view_server(store.url)) as server:
        page = visit(f"{server.url}#key=a/1/T1&at=9,20,20")
        drawn = page.locator(".plane.large .box.predicted")
        expect(page.locator("#boxSet")).to_have_value("net")
        expect(page.locator(".plane.large text.predicted")).to_have_text(["tumour · 0.95"])
        page.locator("#confidence").fill("0.1")
        expect(drawn).to_have_count(2)
        page.wait_for_url("**confidence=0.1*")
        page.reload()
        expect(drawn).to_have_count(2)
        page.select_option("#boxSet", label="none")
        expect(drawn).to_have_count(0)


def test_a_finding_leads_to_each_of_its_parts_in_turn(store, visit):
    with serving(view_server(store.url)) as server:
        page = visit(f"{server.url}#key=b/1/FLAIR&at=0,0,0")
        for part in ([3, 14, 14], [8, 32, 6], [11, 3, 31], [3, 14, 14]):
            page.click("#findings button")
            expect(page.locator(".plane.large")).to_contain_text(f"Slice {part[0]}")
            assert place(page) == part
