import http.client
import json
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

import volgrid
from tests.report.browser import choose, find, serving
from tests.report.runs import lesion_run
from tests.scripted import read_lines, write_lines
from tests.suites.invented import sparc_items
from volgrid.report.review.review_server import review_server

pytestmark = pytest.mark.slow


@pytest.fixture
def served(run, store):
    with serving(review_server(run.path, store)) as server:
        yield server


def send(server, route, body=None, path=None, **headers):
    connection = http.client.HTTPConnection(*server.server_address)
    own = {"Origin": f"http://127.0.0.1:{server.server_port}"} if body is not None else {}
    headers = {name: value for name, value in (own | headers).items() if value is not None}
    content = json.dumps(body) if isinstance(body, dict) else body
    connection.request("GET" if body is None else "POST", (path or urlsplit(server.url).path) + route, content, headers)
    return connection.getresponse().status


def test_a_verdict_by_keyboard_survives_a_kill_and_overrides_the_judge(scripted, tmp_path, visit):
    items, answers = sparc_items(tmp_path, 3), tmp_path / "answers.jsonl"
    scripted.reply = lambda sent: ["left kidney", "an organ", "a bean"][sent.images[0][0, 0]]
    volgrid.ask(items, answers, scripted.server())
    scripted.reply = lambda sent: {"reason": "Unsure.", "correct": False, "certainty": "ambiguous"}

    def score():
        return volgrid.score(answers, tmp_path / "run", truth=items, judge=scripted.server())

    assert score().items["correct"].to_list() == [True, False, False]
    command = [sys.executable, "-m", "volgrid", "review", tmp_path / "run"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            page = visit(process.stdout.readline().split()[-1])
            expect(page.locator("#count")).to_have_text("2 of 3 items")
            expect(page.locator("#texts")).to_contain_text("Unsure.")
            expect(page.locator("#panels .picture")).to_have_count(1)
            page.keyboard.type("nClose, x\nc")
            expect(page.locator("#item-id")).to_have_text("q2")
            page.keyboard.press("4")
            expect(page.locator("#standing")).to_have_text("Your verdict: wrong (too vague).")
            expect(page.locator("#saved")).to_have_text("All saved.")
            assert page.faults == []
        finally:
            process.kill()
    page.keyboard.press("u")
    expect(page.locator("#saved")).to_contain_text("Not saved")
    page.close()
    page.faults.clear()  # the refused connection
    assert read_lines(tmp_path / "run/reviews.jsonl")[0]["note"] == "Close, x"
    run = score()
    assert run.items.select("correct", "error_type").rows() == [(True, None), (True, None), (False, "too_vague")]
    assert (run.summary["agreement"]["pairs"], run.summary["agreement"]["agreement"]) == (2, 0.5)
    assert "People gave 2 verdicts; 1 changed an item's score." in run.summary["notes"]


def test_verdicts_come_back_on_reload_and_can_be_taken_back(served, visit):
    page = visit(served.url)
    find(page, "mirrored")
    expect(page.locator("#companions .picture")).to_have_count(2)
    expect(page.locator("#standing")).to_contain_text("changes no score")
    page.keyboard.press("x")
    expect(page.locator("#list")).to_contain_text("✗ wrong")
    expect(page.locator("#saved")).to_have_text("All saved.")
    page = visit(served.url)
    choose(page, "Show", "with a verdict")
    expect(page.locator("#item-id")).to_have_text("mirrored")
    page.click("text=Take back")
    expect(page.locator("#standing")).to_contain_text("No verdict yet")
    expect(page.locator("#saved")).to_have_text("All saved.")
    assert served.site.log.verdicts() == {}


def test_only_its_own_page_reads_or_writes(served, run):
    verdict = {"item_id": "found", "correct": True}
    assert served.server_address[0] == "127.0.0.1"
    for route, body in [("", None), ("items/0", None), ("verdicts", verdict)]:
        strangers = [{"path": "/"}, {"path": "/guess/"}, {"Origin": "http://other.example"}, {"Origin": "null"}]
        strangers += [{"Origin": "http://127.0.0.1:1"}, {"Host": "other.example", "Origin": "http://other.example"}]
        assert [send(served, route, body, **stranger) for stranger in strangers] == [403] * 6
    assert send(served, "verdicts", verdict, Origin=None) == 403
    assert not (run.path / "reviews.jsonl").exists()
    assert (send(served, "items/0"), send(served, "verdicts", verdict)) == (200, 200)


def test_bad_requests_save_nothing(served, run):
    good = {"item_id": "found", "correct": False}
    bodies = [
        "{",
        b'{"item_id": "\xff"}',
        good | {"item_id": "x"},
        good | {"correct": "no"},
        good | {"error_type": "x"},
    ]
    assert [send(served, "verdicts", body) for body in bodies] == [400] * 5
    assert send(served, "verdicts", "", **{"Content-Length": "70000"}) == 400
    assert (send(served, "items/6"), send(served, "../summary.json")) == (400, 404)
    assert not (run.path / "reviews.jsonl").exists()


def test_a_verdict_on_another_answer_is_not_shown(run):
    reviews = [{"item_id": "found", "correct": True, "answer_mark": "m0"}, {"item_id": "gone", "correct": True}]
    write_lines(run.path / "reviews.jsonl", [*reviews, {"item_id": "far", "correct": False}])
    with review_server(run.path) as server:
        assert [review.item_id for review in server.site.log.verdicts().values()] == ["far"]


def test_a_busy_run_or_port_is_refused(served, run, store, tmp_path, cli):
    other = lesion_run(tmp_path, store, "other").path
    for arguments, words in [
        ([run.path], "Another volgrid"),
        ([other, "--port", served.server_port], "another --port"),
    ]:
        status, _, err = cli("review", *arguments)
        assert status == 2 and words in err
