"""The report and the review on a phone: what belongs together is in sight together, and nothing overflows."""

import numpy as np
import pytest
from playwright.sync_api import expect

import volgrid
from tests.report.browser import PHONE, in_sight, in_sight_together, overflowing, serving, settle
from tests.report.runs import box, box_run
from tests.scripted import write_lines
from tests.suites.invented import sparc_items
from volgrid.report import write_report
from volgrid.report.review.review_server import review_server

pytestmark = pytest.mark.slow

SMALL_PHONE = (360, 640)
LONG = "left_" + "posterior_inferior_cerebellar_artery_" * 3


@pytest.mark.parametrize("size", [PHONE, SMALL_PHONE])
def test_the_verdict_bar_is_in_sight_with_each_question(tmp_path, visit, size):
    answers = write_lines(tmp_path / "answers.jsonl", [{"item_id": f"q{at}", "output": "liver"} for at in range(6)])
    run = volgrid.score(answers, tmp_path / "run", truth=sparc_items(tmp_path))
    with serving(review_server(run.path, images=tmp_path)) as server:
        page = visit(f"{server.url}#item=q0", size)
        question, correct = page.locator("#texts pre").first, page.locator("[data-key=c]")
        assert in_sight_together(page, correct, question, page.locator("#texts pre").last)
        assert in_sight_together(page, correct, page.locator("#panels .picture"))
        page.evaluate("scrollTo(0, document.documentElement.scrollHeight)")
        correct.click()
        expect(question).to_contain_text("marked 1?")
        settle(page)
        assert in_sight(correct, question)
        page.close()


@pytest.mark.parametrize("size", [PHONE, SMALL_PHONE])
def test_the_sliders_are_in_sight_with_the_frames_that_they_change(store, tmp_path, visit, size):
    truth = [box("a", 4, label=LONG, question=f"Where is the {LONG}? " * 5)]
    run = box_run(tmp_path, truth, [box("a", 4, label=LONG, score=0.5)], store=store, model=LONG)
    write_report(run, tmp_path / "report.html", store=store)
    with serving(review_server(run.path, store)) as server:
        for address in (tmp_path / "report.html", server.url):
            page = visit(address, size)
            sliders = page.locator("#frame"), page.locator("#confidence")
            assert in_sight_together(page, *sliders, page.locator("#panels .picture"))
            assert in_sight_together(page, *sliders, page.locator("#companions .picture").last)
            assert overflowing(page) == []
            page.close()


def test_a_long_label_of_a_mask_stays_in_its_place(tmp_path, visit):
    store, truth = volgrid.create(tmp_path / "store"), np.zeros((4, 16, 16), np.uint8)
    truth[1:3, 2:8, 2:8], truth[1:3, 9:14, 9:14] = 1, 2
    scan = store.write(f"{LONG}/1/CT", truth * 9.5, grid=volgrid.Grid.unoriented(truth.shape, (1, 1, 1)), kind="image")
    for name, voxels in {"truth": truth, "net": np.roll(truth, 1, axis=2)}.items():
        store.write(f"{LONG}/1/{name}", voxels, like=scan, names={1: LONG, 2: "liver"})
    run = volgrid.score("net", tmp_path / "run", truth="truth", suite="masks", store=store.url)
    write_report(run, tmp_path / "report.html", store=store.url)
    with serving(review_server(run.path, store.url)) as server:
        for address in (tmp_path / "report.html", server.url):
            page = visit(address, PHONE)
            if address != server.url:
                figure = page.locator("#masks td.figure").nth(1).bounding_box()
                assert figure["x"] + figure["width"] < PHONE[0]  # the label leaves room for its Dice
            page.click(f"#list span:text('{LONG}')")
            settle(page)
            assert overflowing(page) == []
            page.close()
