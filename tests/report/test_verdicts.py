"""Reviewing in Chromium: no verdict or note is lost, or given to another item."""

import json
import resource
import subprocess
import sys
import threading
from contextlib import contextmanager

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

import volgrid
from tests.report.browser import PHONE, choose, exported, find, pixels, serving, settle
from tests.report.runs import KEY, box, box_run
from tests.scripted import read_lines, write_lines
from tests.suites.invented import image_file, sparc_items
from volgrid.report import write_report
from volgrid.report.review.review_server import review_server
from volgrid.report.review.verdicts import ReviewRequest
from volgrid.report.runs import pictures
from volgrid.runs.reviews import answer_mark, read_reviews

pytestmark = pytest.mark.slow

COUNT = 12
HOLD_REQUESTS = """() => {
    const send = fetch;
    const released = new Promise((done) => (window.release = done));
    window.fetch = (...sent) => released.then(() => send(...sent));
}"""


def score(folder):
    """Answers that `ask` did not write. Those of even number are right."""
    answers = [{"item_id": f"q{at}", "output": "left kidney" if at % 2 == 0 else "a lésion"} for at in range(COUNT)]
    files = write_lines(folder / "answers.jsonl", answers), sparc_items(folder, COUNT)
    return volgrid.score(files[0], folder / "run", truth=files[1], model="net")


@pytest.fixture
def served(tmp_path):
    with serving(review_server(score(tmp_path).path)) as server:
        yield server


@pytest.fixture
def page(served, visit):
    return visit(f"{served.url}#item=q0")


@pytest.fixture
def saved(tmp_path):
    """`saved(page)` gives what is on the disk, once the page says that all is."""

    def on_disk(page):
        expect(page.locator("#saved")).to_have_text("All saved.")
        reviews = read_reviews(tmp_path / "run").items()
        return {item: (one.correct, one.note) if one.note else one.correct for item, one in reviews}

    return on_disk


def test_u_undoes_the_verdict_just_given_and_no_other(page, saved):
    page.keyboard.type("cx")
    find(page, "q0")
    page.fill("#search", "")
    page.keyboard.type("\nx")
    expect(page.locator("#item-id")).to_have_text("q1")
    page.keyboard.press("u")
    expect(page.locator("#item-id")).to_have_text("q0")
    assert saved(page) == {"q0": True, "q1": False}
    page.keyboard.press("u")
    assert saved(page) == {"q0": True}


def test_a_note_after_a_verdict_stays_with_that_item(page, saved):
    page.keyboard.type("xnwrong side\nc")
    page.click("#this-item")
    page.keyboard.type("before its verdict\nc")
    page.fill("#note", "changed, and never confirmed")
    assert saved(page) == {"q0": (False, "wrong side"), "q1": True, "q2": (True, "changed, and never confirmed")}


def test_a_menu_keeps_its_keys_until_it_is_left(page, saved):
    page.focus("select[name=Modality]")
    page.keyboard.press("c")
    expect(page.locator("select[name=Modality]")).to_have_value("CT")
    page.keyboard.press("End")
    assert saved(page) == {}
    page.keyboard.type("\nc")
    expect(page.locator("select[name=Modality]")).to_have_value("MRI")
    assert saved(page) == {"q1": True}


def test_a_key_after_the_last_item_changes_nothing(page, saved):
    choose(page, "Modality", "MRI")
    page.keyboard.type("cccccxc1")
    page.keyboard.press("Delete")
    expect(page.locator("#finished")).to_contain_text("This list is done")
    assert saved(page) == {f"q{at}": at < 11 for at in range(1, COUNT, 2)}
    page.keyboard.type("uc")
    assert saved(page)["q11"] is True
    page.click("#list button[title=q11]")
    expect(page.locator("#finished")).to_be_hidden()


def test_verdicts_given_while_the_server_is_stopped_are_saved_and_scored(tmp_path, browser, visit, saved, cli):
    @contextmanager
    def started():
        command = [sys.executable, "-m", "volgrid", "review", tmp_path / "run"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield process.stdout.readline().split()[-1]
            finally:
                process.kill()

    score(tmp_path)
    tabs = browser.new_context()
    with started() as address:
        old = visit(f"{address}#item=q0", within=tabs)
        old.keyboard.press("c")
        assert saved(old) == {"q0": True}
    old.keyboard.type("cxn")
    old.keyboard.insert_text("on the right")  # at once, since a pause between two keys would count as another change
    old.keyboard.type("\nx")
    expect(old.locator("#saved")).to_contain_text("Not saved: 4")
    with started() as again:
        new = visit(again, within=tabs)
        assert again != address
        assert saved(new) == {"q0": True, "q1": True, "q2": (False, "on the right"), "q3": False}
        old.keyboard.press("c")  # in the tab whose address is no longer good
        expect(new.locator("#done")).to_contain_text("5 of 12")
        assert saved(new)["q4"] is True
        expect(old.locator("#saved")).to_contain_text("Open the whole address")
        expect(new.locator("#alerts")).to_be_empty()
        tabs.close()
    old.faults.clear()  # its refused requests
    files = tmp_path / "answers.jsonl", "--truth", tmp_path / "sparc.jsonl"
    assert "People gave 5 verdicts; 2 changed" in cli("score", *files, "--out", tmp_path / "run").out
    assert volgrid.open_run(tmp_path / "run").items["correct"][:5].to_list() == [True, True, False, False, True]


def test_a_waiting_verdict_is_not_given_to_a_new_answer_or_taken_twice(served):
    first = ReviewRequest("q0", True, replaces=(None, None, None), change="a")
    served.site.log.record(first)
    served.site.log.record(ReviewRequest("q0", None, change="b"))
    assert served.site.log.record(first).correct is None
    with pytest.raises(volgrid.InputError, match="another answer"):
        served.site.log.record(ReviewRequest("q0", True, answer_mark=answer_mark("an earlier answer")))


def test_a_server_that_hangs_is_told_of_and_loses_nothing(page, served, saved, monkeypatch, tmp_path):
    released, post = threading.Event(), served.site.post
    monkeypatch.setattr(served.site, "post", lambda *sent: released.wait() and post(*sent))
    page.keyboard.press("x")
    expect(page.locator("#slow")).to_be_visible()
    expect(page.locator("#saved")).to_contain_text("Not saved: 1. Trying again. The server does not answer")
    released.set()
    assert saved(page) == {"q0": False}
    expect(page.locator("#slow")).to_be_hidden()
    assert len(read_lines(tmp_path / "run/reviews.jsonl")) == 1


def test_the_verdict_bar_fits_a_phone(tmp_path, visit):
    boxes = [box(f"{at}-{'a-long-name-' * 6}", 1) for at in range(2)]
    with serving(review_server(box_run(tmp_path, boxes, boxes).path)) as server:
        page = visit(server.url, PHONE)
        page.click("text=Wrong")
        expect(page.locator("#noted")).to_contain_text("just marked")
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE[0]
        page.close()


def test_an_exported_csv_is_scored_and_its_verdicts_and_notes_are_in_the_report(page, saved, tmp_path, visit, cli):
    page.keyboard.type("1n- mirrored\ncxx")
    assert len(saved(page)) == 4
    with page.expect_download() as download:
        page.click("#export")
    download.value.save_as(tmp_path / "verdicts.csv")
    answers = read_lines(tmp_path / "answers.jsonl")
    answers[2]["output"] = "Left kidney."
    (tmp_path / "again").mkdir()
    write_lines(tmp_path / "again/reviews.jsonl", [{"item_id": "q0", "correct": True, "time": "2020-01-01"}])
    files = write_lines(tmp_path / "again.jsonl", answers), "--truth", tmp_path / "sparc.jsonl"
    done = cli("score", *files, "--review", tmp_path / "verdicts.csv", "--out", tmp_path / "again")
    assert "People gave 4 verdicts; 2 changed an item's score. 1 were given on other answers" in done.out
    items = volgrid.open_run(tmp_path / "again").items
    assert items["correct"][:4].to_list() == [False, True, True, False]
    assert items["person_error_type"][:4].to_list() == ["laterality", None, None, None]
    write_report(tmp_path / "again", tmp_path / "report.html")
    find(report := visit(tmp_path / "report.html"), "q0")
    expect(report.locator("#facts")).to_contain_text("Verdictwrong (laterality)")
    expect(report.locator("#texts pre").first).to_have_text("- mirrored")


def test_quick_verdicts_on_a_slow_link_are_all_saved_even_across_a_reload(page, served, saved, monkeypatch):
    opened, post, item = threading.Event(), served.site.post, served.site.item
    monkeypatch.setattr(served.site, "post", lambda *sent: opened.wait() and post(*sent))
    monkeypatch.setattr(served.site, "item", lambda row: opened.wait() and item(row))
    page.keyboard.type("cxcxxccxxc")
    expect(page.locator("#saved")).to_have_text("Saving 10…")
    expect(page.locator("#texts")).to_contain_text("marked 10?")
    page.reload()
    expect(page.locator("#saved")).to_have_text("Saving 10…")
    opened.set()
    assert saved(page) == {f"q{at}": key == "c" for at, key in enumerate("cxcxxccxxc")}
    expect(page.locator("#alerts")).to_be_empty()


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's limits on another process")
def test_verdicts_round_a_full_disk_all_load(tmp_path, visit, saved):
    command = [sys.executable, "-m", "volgrid", "review", score(tmp_path).path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            page = visit(f"{process.stdout.readline().split()[-1]}#item=q0")
            page.keyboard.press("c")
            assert saved(page) == {"q0": True}
            room = (tmp_path / "run/reviews.jsonl").stat().st_size + 20
            limits = resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
            page.keyboard.type("xc")
            expect(page.locator("#saved")).to_contain_text("Not saved: 2")
            assert (tmp_path / "run/reviews.jsonl").stat().st_size == room
            assert list(read_reviews(tmp_path / "run")) == ["q0"]
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, limits)
            assert saved(page) == {"q0": True, "q1": False, "q2": True}
            page.close()
        finally:
            process.kill()
    assert all("500" in fault for fault in page.faults)
    page.faults.clear()


def test_two_tabs_see_each_others_verdicts_and_overwrite_none_unseen(page, served, visit, saved):
    other = visit(f"{served.url}#item=q0")
    page.keyboard.press("x")
    expect(other.locator("#standing")).to_have_text("Your verdict: wrong.")
    other.route("**/verdicts/*", lambda route: route.fulfill(json={"next": 1, "changes": []}))  # it hears no more
    other.keyboard.press("ArrowRight")
    page.keyboard.type("cnmine\n")
    assert saved(page) == {"q0": False, "q1": (True, "mine")}
    other.keyboard.press("x")
    expect(other.locator("#alerts")).to_contain_text("“wrong” was not saved for q1. Another tab")
    assert saved(other) == {"q0": False, "q1": (True, "mine")}
    other.click("text=Show it")
    other.keyboard.press("x")
    assert saved(other) == {"q0": False, "q1": (False, "mine")}
    other.unroute_all()


@pytest.mark.parametrize("heard", ["by the browser's storage", "by the server"])
def test_of_two_tabs_that_judge_the_same_items_the_first_is_kept(served, browser, visit, saved, heard):
    tabs = browser.new_context()
    first = visit(f"{served.url}#item=q0", within=tabs)
    second = visit(f"{served.url}#item=q0", within=tabs if "storage" in heard else None)
    if "storage" in heard:
        for tab in (first, second):
            tab.evaluate(HOLD_REQUESTS)
    first.keyboard.type("cc")
    if "storage" in heard:
        second.wait_for_function(
            "() => Object.keys(localStorage).filter((name) => name.includes('outbox')).length == 2"
        )
    else:
        expect(second.locator("#done")).to_contain_text("2 of 12")
    second.keyboard.type("xx")
    if "storage" in heard:
        second.evaluate("release()")
    assert saved(second) == {"q0": True, "q1": True}
    expect(second.locator("#alerts .note")).to_have_count(2)
    second.locator("text=Show it").first.click()
    second.keyboard.press("x")
    assert saved(second) == {"q0": False, "q1": True}
    tabs.close()


@pytest.mark.parametrize("button", ["Correct", "laterality"])
def test_a_double_click_gives_one_verdict_and_undoes_one(page, saved, button):
    page.keyboard.type("cc")
    page.dblclick(f"#verdicts button:has-text('{button}')")
    assert saved(page) == {"q0": True, "q1": True, "q2": button == "Correct"}
    expect(page.locator("#item-id")).to_have_text("q3")
    page.wait_for_timeout(600)
    page.dblclick("#undo")
    assert saved(page) == {"q0": True, "q1": True}


def test_a_double_tap_or_a_held_enter_gives_one_verdict(page, saved):
    """Some phones count no taps, so each is a first click."""
    tap = "button.dispatchEvent(new MouseEvent('click', { bubbles: true, detail: 1 }))"
    page.locator("[data-key=c]").evaluate(f"button => {{ {tap}; {tap}; }}")
    assert saved(page) == {"q0": True}
    page.focus("[data-key=x]")
    for _ in range(3):
        page.keyboard.down("Enter")
    assert saved(page) == {"q0": True, "q1": False}


def test_escape_empties_the_search_and_lists_every_item(page, tmp_path, visit):
    write_report(tmp_path / "run", tmp_path / "report.html")
    for shown in (page, visit(tmp_path / "report.html")):
        shown.fill("#search", "q7")
        expect(shown.locator("#count")).to_have_text("1 of 12 items")
        shown.press("#search", "Escape")
        expect(shown.locator("#search")).to_have_value("")
        assert len(exported(shown)) == COUNT
        expect(shown.locator("#item-id")).to_have_text("q7")


def test_a_reload_returns_to_the_item_with_the_progress(page, served, visit, saved):
    choose(page, "Modality", "MRI")
    page.keyboard.type("cx")
    assert len(saved(page)) == 2
    page.wait_for_url("**item=q5*")
    page.reload()
    expect(page.locator("#item-id")).to_have_text("q5")
    expect(page.locator("#count")).to_have_text("6 of 12 items")
    expect(page.locator("#done")).to_have_text("2 of 12 have a verdict, and 4 of 6 still need one.")
    phone = visit(served.url, PHONE)
    expect(phone.locator("#item-id")).to_have_text("q5")
    assert phone.evaluate("document.documentElement.scrollWidth") == PHONE[0]


def test_the_csv_and_the_next_scoring_have_the_verdicts(page, saved, tmp_path, visit, cli):
    page.keyboard.type("c1nmirrored\n1")
    assert len(saved(page)) == 3
    files = tmp_path / "answers.jsonl", "--truth", tmp_path / "sparc.jsonl", "--model", "net"
    assert "People gave 3 verdicts; 1 changed an item's score." in cli("score", *files, "--out", tmp_path / "run").out
    write_report(tmp_path / "run", tmp_path / "report.html")
    for shown in (page, visit(tmp_path / "report.html")):
        rows = {row["item_id"]: row for row in exported(shown)}
        columns = [
            [rows[item][name] for name in ("run", "verdict", "verdict_error_type", "note")] for item in sorted(rows)
        ]
        assert columns[:2] == [["net", "correct", "", ""], ["net", "wrong", "laterality", "mirrored"]]
        assert columns[-1] == ["net", "", "", ""]


def test_a_search_ignores_accents_either_way(page):
    for typed in ("lesion", "LÉSION", "le\N{COMBINING ACUTE ACCENT}sion"):
        page.fill("#search", typed)
        expect(page.locator("#count")).to_have_text("6 of 12 items")
        page.fill("#search", "kídney")
        expect(page.locator("#count")).to_have_text("12 of 12 items")


def test_images_come_from_the_folder_that_the_user_names(page, tmp_path, visit, cli):
    expect(page.locator("#notes")).to_contain_text("--images")
    (tmp_path / "other").mkdir()
    run = score(tmp_path / "other")
    image_file(tmp_path / "images/SECRET-0.png", 200)
    with serving(review_server(run.path, images=tmp_path / "images")) as server:
        shown = visit(f"{server.url}#item=q0")
        assert abs(pixels(shown.locator("#panels .picture")).max() - 200) <= 2
        shown.keyboard.press("ArrowRight")
        expect(shown.locator("#notes")).to_contain_text("SECRET-1.png was not found")
        shown.close()
    done = cli("report", run.path, "--images", tmp_path / "nowhere", "--out", tmp_path / "report.html")
    assert done.status == 2 and "is not a folder" in done.err


def test_41000_items_are_searched_and_exported_whole(tmp_path, visit):
    ids, words = pl.Series("item_id", [f"q{at}" for at in range(41_000)]), "and so on " * 15
    about = {"question": pl.format(f"{words}asked{{}}?", "item_id"), "reference": pl.lit("x")}
    pl.DataFrame(ids).with_columns(**about).write_csv(tmp_path / "items.csv")
    pl.DataFrame(ids).with_columns(output=pl.format(f"{words}said{{}}.", "item_id")).write_csv(tmp_path / "said.csv")
    run = volgrid.score(tmp_path / "said.csv", tmp_path / "run", truth=tmp_path / "items.csv", suite="sparc-rad")
    write_report(run, tmp_path / "report.html", examples=1)
    with serving(review_server(run.path)) as server:
        for address in (tmp_path / "report.html", server.url):
            (page := visit(address)).fill("#search", "saidq40999. askedq40999?")
            assert [(row["question"], row["output"]) for row in exported(page)] == [
                (f"{words}askedq40999?", f"{words}saidq40999.")
            ]
            page.close()


def test_an_item_of_320_frames_draws_only_the_one_shown(tmp_path, visit, monkeypatch):
    voxels = np.broadcast_to(np.arange(320, dtype=np.int16)[:, None, None], (320, 48, 64))
    volgrid.create(tmp_path / "store").write(KEY, voxels, grid=volgrid.Grid.unoriented(voxels.shape))
    run, drawn, encoded = box_run(tmp_path, [box("a", 160)], [box("a", 160)]), [], pictures.FrameStack.encoded
    monkeypatch.setattr(
        pictures.FrameStack, "encoded", lambda stack, at, *how: drawn.append(at) or encoded(stack, at, *how)
    )
    with serving(review_server(run.path, tmp_path / "store")) as server:
        page = visit(server.url)
        assert abs(pixels(page.locator("#panels .picture")).max() - 127) <= 2 and drawn == [159]
        page.keyboard.press("PageDown")
        page.wait_for_url("**frame=170")
        page.reload()
        expect(page.locator("#position")).to_have_text("Frame 170 of 320")
        settle(page)
        page.close()


def test_a_sagittal_frame_says_its_side(store, tmp_path, visit):
    """The store's files are RAS, with 64 columns of 1 mm."""
    view = volgrid.View.of(volgrid.open(store)[KEY].grid, "sagittal", slices=[10, 46])
    truth = [box("a", 2, (8, 12, 14, 20), view=json.dumps(view.to_dict()))]
    write_report(box_run(tmp_path, truth, truth), tmp_path / "report.html", store=store)
    page = visit(tmp_path / "report.html")
    expect(page.locator("#panels .place")).to_have_text("Patient's right of centre, 14.5 mm")
    page.fill("#frame", "1")
    expect(page.locator("#panels .place")).to_have_text("Patient's left of centre, 21.5 mm")
