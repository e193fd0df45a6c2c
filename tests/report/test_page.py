"""The report in Chromium."""

import io
import json
from itertools import product

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import volgrid
from tests.report.browser import LAPTOP, PHONE, choose, exported, find, pixels, settle
from tests.report.runs import (
    FORMULA,
    LESION,
    MARKUP,
    box,
    box_run,
    lesion_run,
    lesion_store,
    page_data,
    picture,
    real_run,
)
from tests.scripted import write_lines
from tests.suites.braintrace.items import chain, closed, judge, table
from tests.suites.invented import medthink_cases
from volgrid.report import write_report

pytestmark = pytest.mark.slow


@pytest.fixture
def report(run, store, tmp_path):
    write_report(
        [run, lesion_run(tmp_path, store, "other", "other")], tmp_path / "report.html", store=store, title=MARKUP
    )
    return tmp_path / "report.html"


def extent(mask):
    rows, columns = np.nonzero(mask)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


@pytest.mark.parametrize("size, zoomed", [(LAPTOP, False), (PHONE, True)])
def test_a_box_lands_on_its_lesion(report, visit, size, zoomed):
    page = visit(report, size)
    find(page, "refused")
    if zoomed:
        page.keyboard.press("z")

    def screen():
        return np.asarray(Image.open(io.BytesIO(page.locator("#panels svg").screenshot())).convert("RGB"), int)

    boxed, rect = screen(), page.locator("#panels .box").bounding_box()
    page.keyboard.press("b")
    settle(page)
    page.locator("#panels .side").evaluate_all("markers => markers.forEach(marker => marker.remove())")
    plain = screen()
    lesion = extent(plain[8:-8, 8:-8].min(axis=2) > 140) + 8
    yellow = np.abs(boxed - (240, 228, 66)).max(axis=2) < 40
    yellow[: lesion[1] - 3] = False  # its name is above it
    np.testing.assert_allclose(extent(yellow), lesion, atol=3)  # a stroke is 2 pixels wide
    if zoomed:
        assert rect["width"] > 0.4 * plain.shape[1]
    else:
        np.testing.assert_allclose(lesion, (np.array(LESION) + np.array([0, 8, 0, 8])) * plain.shape[1] / 64, atol=3)


def test_frames_scroll_by_wheel_keys_and_strip(report, visit):
    page = visit(report)
    find(page, "mirrored")
    position, image = page.locator("#position"), page.locator("#panels .picture")
    expect(position).to_have_text("Frame 4 of 8")
    expect(page.locator("#panels .side")).to_have_text(["R", "L", "A", "P"])
    expect(page.locator("#panels text")).to_have_text(["Ref 1", "Pred 1"])
    expect(page.locator("#companions figcaption")).to_have_text(["second/FLAIR", "first/T2"])
    expect(page.locator("#tracks")).to_contain_text("1 wrong side, 1 missed")
    marked = "cells => cells.map(cell => cell.title)"
    assert page.locator(".reference .marked").evaluate_all(marked) == ["Frame 4", "Frame 5"]
    assert page.locator(".predicted .marked").evaluate_all(marked) == ["Frame 4"]
    with_lesion = pixels(image)
    page.hover("#panels svg")
    page.mouse.wheel(0, 100)
    expect(position).to_have_text("Frame 5 of 8")
    expect(page.locator("#panels .box")).to_have_count(1)
    page.keyboard.press("ArrowDown")
    expect(position).to_have_text("Frame 6 of 8")
    assert pixels(image).max() < 100 < with_lesion.max() and not page.locator(".box").count()
    page.click(".cells.reference i >> nth=0")
    page.keyboard.press("ArrowUp")
    expect(position).to_have_text("Frame 1 of 8")
    page.click("#same button >> nth=1")
    expect(page.locator("select[name=Run]")).to_have_value("other")
    expect(page.locator("#item-id")).to_have_text("mirrored")
    find(page, "far")
    expect(page.locator("#tracks")).to_contain_text("999999, past the last")


def test_filters_and_search(report, visit):
    page = visit(report)
    for menu, option, item in [("Cause", "wrong side", "mirrored"), ("Status", "refused", "refused")]:
        choose(page, menu, option)
        expect(page.locator("#count")).to_have_text("1 of 6 items")
        expect(page.locator("#item-id")).to_have_text(item)
        choose(page, menu, "all")
    choose(page, "Order", "highest score")
    expect(page.locator("#item-id")).to_have_text("found")
    page.fill("#search", "CYST frame")
    expect(page.locator("#count")).to_have_text("2 of 6 items")
    page.click("#next")
    expect(page.locator("#item-id")).to_have_text("mirrored")
    page.fill("#search", "no such words")
    expect(page.locator("#item")).to_be_hidden()


def test_markup_and_formulas_stay_text(report, visit):
    page = visit(report)
    choose(page, "Task", MARKUP)
    for place in ("h1", "#item-id", "#texts pre >> nth=-1", "#tracks td >> nth=1", "#leaderboard td >> nth=1"):
        expect(page.locator(place)).to_have_text(MARKUP)
    assert page.locator("img[onerror]").count() == 0
    assert page.locator(".charts img").evaluate_all("images => images.map(one => one.naturalWidth > 0)") == [True] * 3
    choose(page, "Task", "all")
    rows = exported(page)
    assert {(row["item_id"], row["output"]) for row in rows} >= {(MARKUP, MARKUP), (f"'{FORMULA}", f"'{FORMULA}")}


def test_without_a_store_boxes_lie_on_blank_frames(run, tmp_path, visit, cli):
    status, _, err = cli("report", run.path, "--out", tmp_path / "blank.html")
    assert status == 0 and "Add --store" in err
    page = visit(tmp_path / "blank.html")
    find(page, "mirrored")
    expect(page.locator("#panels .box")).to_have_count(2)
    assert page.locator("#panels svg").get_attribute("viewBox") == "0 0 64 48"
    assert page.locator(".side").count() == 0 and pixels(page.locator("#panels .picture")).max() < 60


def test_a_long_list_has_pages_and_only_examples_have_a_viewer(tmp_path, visit):
    boxes = [box(f"i{at:03}", 0) for at in range(250)]
    write_report(box_run(tmp_path, boxes, boxes[::2]), tmp_path / "long.html", examples=1)
    page = visit(tmp_path / "long.html")
    expect(page.locator("#panels .box")).to_have_count(1)
    choose(page, "Order", "as in the file")
    page.click("text=Next 100")
    page.click("#list button[title=i199]")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#list [aria-current]")).to_have_attribute("title", "i200")
    expect(page.locator("#notes")).to_contain_text("examples only")


def test_braintrace_has_attrition_and_its_visits_side_by_side(scripted, tmp_path, visit):
    store = lesion_store(tmp_path, [f"p/{session}/coreg_flair-raw-axi" for session in ("first", "second")])
    shown = {"patient_id_anon": "p", "study_uids": ["first", "second"]}
    items = table(tmp_path, [closed("closed-one", **shown), chain("case", **shown)])
    scripted.reply = lambda sent: "no" if "step_3" in sent.text else "s0 s1"
    assert not volgrid.ask(items, tmp_path / "answers.jsonl", scripted.server(), store=store).failures
    scripted.reply = judge
    run = volgrid.score(
        tmp_path / "answers.jsonl", tmp_path / "run", truth=items, judge=scripted.server(), protocol="corrected"
    )
    assert write_report(run, tmp_path / "report.html", store=store) == {}
    page = visit(tmp_path / "report.html")
    expect(page.locator("#attrition td.figure")).to_have_text(list("1110000"))
    expect(page.locator("#texts")).to_contain_text("slot name: s0, criterion met: no")
    find(page, "closed-one")
    expect(page.locator("#panels figcaption")).to_have_text(["TP0 flair axial", "TP1 flair axial"])
    assert [pixels(one).max() > 0 for one in page.locator("#panels .picture").all()] == [True] * 2


def test_image_files_are_shown_without_their_folders(scripted, tmp_path, visit):
    cases = medthink_cases(tmp_path)
    volgrid.ask(cases, tmp_path / "answers.jsonl", scripted.server())
    run = volgrid.score(tmp_path / "answers.jsonl", tmp_path / "run", truth=cases)
    (tmp_path / "images/case1/SECRET2.jpg").unlink()
    assert list(write_report(run, tmp_path / "report.html").values()) == [1]
    assert str(tmp_path) not in str(page_data(tmp_path / "report.html"))
    page = visit(tmp_path / "report.html")
    find(page, run.items["item_id"][1])
    assert [round(pixels(one).max() / 40) for one in page.locator("#panels .picture").all()] == [1, 3, 4, 5]
    expect(page.locator("#texts")).to_contain_text("Meningioma")
    assert page.locator(".side").count() == 0


def test_a_run_with_no_score_still_has_a_page(tmp_path, visit):
    result = {"sample_id": "a", "task": "captioning", "qa_type": "open_ended", "gt_answer": "x", "model_output": "y"}
    write_report(volgrid.score(write_lines(tmp_path / "a.jsonl", [result]), tmp_path / "run"), tmp_path / "report.html")
    expect(visit(tmp_path / "report.html").locator("#texts pre")).to_have_text(["x", "y"])


def test_real_visits_line_up_and_fit_any_screen(shared_data, tmp_path, visit):
    """Whichever visit is the reference, and whether the model saw a scan as acquired or aligned."""
    run, store = real_run(shared_data, tmp_path), volgrid.open(tmp_path / "store")
    for key, aligned in product(["ms/1/FLAIR", "ms/2/FLAIR"], [False, True]):
        grid = (store[key].aligned if aligned else store[key]).grid
        view = volgrid.View.of(grid, size=256, slices=range(grid.shape[0] // 2 - 2, grid.shape[0] // 2 + 3))
        truth = [box("a", 1, key=key, view=json.dumps(view.to_dict()))]
        assert write_report(box_run(tmp_path, truth, truth, "one"), tmp_path / "one.html", store=store.url) == {}
        data = page_data(tmp_path / "one.html")
        shown, other, _ = data["details"]["0/0"]["panels"]
        middle = picture(data, shown["frames"][2]).ravel()
        likeness = [np.corrcoef(middle, picture(data, name).ravel())[0, 1] for name in other["frames"]]
        assert np.argmax(likeness) == 2 and max(likeness) > 0.9
    write_report(run, tmp_path / "ms.html", store=store.url)
    for size in (LAPTOP, PHONE):
        page = visit(tmp_path / "ms.html", size)
        assert page.evaluate("document.documentElement.scrollWidth") == size[0]
        assert page.locator("#panels svg").bounding_box()["width"] > 320
