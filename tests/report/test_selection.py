"""`--subjects` and `--where` in the report, the review and the viewer, and objects in place of paths."""

import json
import subprocess
import sys
from contextlib import contextmanager

import nibabel
import numpy as np
import pytest
from playwright.sync_api import expect

import volgrid
from tests.report.browser import PHONE, exported, find, overflowing
from tests.report.runs import box, box_run, page_data
from tests.viewer.page import readout
from volgrid.errors import InputError
from volgrid.report import write_report
from volgrid.report.review.review_server import review_server
from volgrid.report.review.verdicts import ReviewRequest
from volgrid.report.viewer.viewer_site import ViewerSite
from volgrid.runs.reviews import read_reviews
from volgrid.store.subset import Subset

SITES = {"anna-x": "A", "bert-x": "B", "cora-x": "A"}
"""With a hyphen, a name cannot turn up by chance in base64."""
GRID = volgrid.Grid((6, 48, 64), np.eye(4)[:, [2, 1, 0, 3]])


@pytest.fixture
def cohort(tmp_path):
    """Each subject's image has noise of its own, so that no two share a picture."""
    store = volgrid.create(tmp_path / "store")
    for at, (subject, site) in enumerate(SITES.items()):
        voxels = np.random.default_rng(at).normal(100, 20, GRID.shape).astype(np.float32)
        scan = store.write(f"{subject}/1/CT", voxels, grid=GRID, kind="image", meta={"site": site})
        mask = np.zeros(GRID.shape, np.uint8)
        mask[2:4, 10:20, 10 : 20 + 5 * at] = 1
        store.write(f"{subject}/1/truth", mask, like=scan, names={1: "cyst"}, sentences={1: "A cyst."})
        store.write(f"{subject}/1/net", np.roll(mask, 2, axis=1), like=scan, names={1: "cyst"}, maker="prediction")
    return store


def scored(folder, store, subjects=SITES, name="run"):
    """Two items for each subject, whose ids, texts and labels all have the subject's name."""
    truth, answers = [], []
    for number in (1, 2):
        for at, subject in enumerate(subjects):
            item_id = f"{subject}#{number}"
            about = {"key": f"{subject}/1/CT", "label": f"cyst of {subject}", "question": f"Where, in {subject}?"}
            truth.append(box(item_id, number, (10 + at, 8, 22, 14), **about))
            answers.append({"item_id": item_id, "output": f"{subject}. Frame 1: <bbx>[12, 8, 10, 6]</bbx>"})
    return box_run(folder, truth, answers, name, store=store, dialect="tags", by=["subject"], model=name)


def everything_in(path):
    return path.read_text() + json.dumps(page_data(path))


def by_id(data):
    ids = data["runs"][0]["ids"]
    return {ids[int(place.partition("/")[2])]: shown for place, shown in data["details"].items()}


@contextmanager
def started(*arguments):
    """The address that a command prints."""
    command = [sys.executable, "-m", "volgrid", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("chosen", "kept"),
    [
        ({"subjects": ["b*"]}, ["bert-x"]),
        ({"where": {"site": "A"}}, ["anna-x", "cora-x"]),
        ({"subjects": ["bert-x", "cora-x"], "where": {"site": "A"}}, ["cora-x"]),
    ],
)
def test_a_report_holds_nothing_of_other_subjects(cohort, tmp_path, chosen, kept):
    run = scored(tmp_path, cohort)
    with review_server(run) as server:
        for subject in SITES:
            server.site.log.record(ReviewRequest(f"{subject}#2", True, note=f"Seen in {subject}"))
    write_report(run, tmp_path / "whole.html", store=cohort)
    write_report(run, tmp_path / "some.html", store=cohort, **chosen)
    assert [subject for subject in SITES if subject in everything_in(tmp_path / "some.html")] == kept

    whole, some = page_data(tmp_path / "whole.html"), page_data(tmp_path / "some.html")
    (listing,) = some["runs"]
    assert listing["ids"] == [f"{subject}#{number}" for number in (1, 2) for subject in kept]
    assert by_id(some) == {item_id: by_id(whole)[item_id] for item_id in listing["ids"]}
    drawn = {name for shown in some["details"].values() for panel in shown["panels"] for name in panel["frames"]}
    assert set(some["pictures"]) == drawn < set(whole["pictures"])
    notes = {listing["ids"][row]: review["note"] for row, review in listing["verdicts"]}
    assert notes == {f"{subject}#2": f"Seen in {subject}" for subject in kept}


@pytest.mark.slow
def test_a_report_says_that_its_scores_are_of_the_whole_run(cohort, tmp_path, cli, visit):
    run = scored(tmp_path, cohort)
    write_report(run, tmp_path / "whole.html")
    chosen = ("--subjects", "anna-x", "--subjects", "bert-x", "--where", "site=B")
    cli("report", run.path, "--out", tmp_path / "some.html", "--store", cohort.url, *chosen)
    whole, some = visit(tmp_path / "whole.html"), visit(tmp_path / "some.html", PHONE)
    expect(whole.locator("#selection")).to_have_count(0)
    expect(some.locator("#selection")).to_contain_text("are of the whole run")
    expect(some.locator("#selection")).to_contain_text("lists 2 of the 6 items")
    assert some.text_content("#leaderboard") == whole.text_content("#leaderboard")
    assert sorted(row["item_id"] for row in exported(some)) == ["bert-x#1", "bert-x#2"]
    assert overflowing(some) == []


def test_subjects_are_chosen_across_runs_and_mistakes_are_refused(cohort, tmp_path):
    runs = [scored(tmp_path, cohort), scored(tmp_path, cohort, ["anna-x", "cora-x"], "short")]
    out = tmp_path / "report.html"
    for chosen, message in [
        ({"subjects": ["bart-x"]}, "Did you mean bert-x"),
        ({"subjects": ["bert-x"]}, "short: no item is about a selected scan"),
        ({"subjects": "bert-x"}, "a list of names"),
        ({"where": {"site": "A"}}, "Give --store"),
        ({"where": {"site": "C"}, "store": cohort}, "no scan is selected"),
    ]:
        with pytest.raises(InputError, match=message):
            write_report(runs, out, **chosen)
    assert not out.exists()
    write_report(runs, out, subjects=["bert-x", "cora-x"])
    assert [len(listing["ids"]) for listing in page_data(out)["runs"]] == [4, 2]


def test_masks_are_chosen_in_the_store_that_they_were_scored_in(cohort, tmp_path):
    run = volgrid.score("net", tmp_path / "run", truth="truth", suite="masks", store=cohort)
    write_report(run, tmp_path / "report.html", where={"site": "B"})
    assert [subject for subject in SITES if subject in everything_in(tmp_path / "report.html")] == ["bert-x"]
    with review_server(run, subset=Subset(where={"site": "B"})) as server:
        listed = json.loads(server.site.get("viewer/scans", {}).body)
    assert [key for key, _ in listed] == ["bert-x/1/CT", "bert-x/1/net", "bert-x/1/truth"]


def test_masks_from_files_are_chosen_by_case_and_no_note_names_another(tmp_path):
    for folder, cases in {"truth": SITES, "net": ["anna-x", "bert-x"]}.items():
        (tmp_path / folder).mkdir()
        for case in cases:
            nibabel.Nifti1Image(np.ones((4, 4, 4), np.uint8), np.eye(4)).to_filename(tmp_path / folder / f"{case}.nii")
    run = volgrid.score(tmp_path / "net", tmp_path / "run", truth=tmp_path / "truth", suite="masks")
    assert any("cora-x" in note for note in run.summary["notes"])
    write_report(run, tmp_path / "report.html", subjects=["bert-x"])
    text = everything_in(tmp_path / "report.html")
    assert [subject for subject in SITES if subject in text] == ["bert-x"]
    assert "Its notes are left out" in text


@pytest.mark.slow
def test_a_review_lists_the_chosen_items_and_keeps_the_other_verdicts(cohort, tmp_path, visit):
    run = scored(tmp_path, cohort)
    with review_server(run) as server:
        server.site.log.record(ReviewRequest("anna-x#1", False))
        server.site.log.record(ReviewRequest("bert-x#2", False))
    with started("review", run.path, "--store", cohort.url, "--where", "site=B") as address:
        page = visit(address)
        expect(page.locator("#selection")).to_contain_text("2 of the run's 6 items")
        expect(page.locator("#done")).to_have_text("1 of 2 have a verdict.")
        expect(page.locator("#item-id")).to_have_text("bert-x#1")
        page.keyboard.press("c")
        expect(page.locator("#standing")).to_contain_text("Your verdict: wrong")
        expect(page.locator("#saved")).to_have_text("All saved.")
        page.close()
    saved = {item_id: review.correct for item_id, review in read_reviews(run.path).items()}
    assert saved == {"anna-x#1": False, "bert-x#1": True, "bert-x#2": False}


@pytest.mark.slow
def test_an_unsaved_verdict_is_saved_by_a_review_that_does_not_list_its_item(cohort, tmp_path, browser, visit):
    run = scored(tmp_path, cohort)
    with browser.new_context() as context:
        with started("review", run.path) as address:
            page = visit(address, within=context)
            find(page, "cora-x#2")
        page.keyboard.press("c")
        expect(page.locator("#saved")).to_contain_text("Not saved: 1")
        page.close()
        page.faults.clear()  # the requests to the server that had stopped
        assert read_reviews(run.path) == {}
        with started("review", run.path, "--subjects", "bert-x") as address:
            page = visit(address, within=context)
            expect(page.locator("#saved")).to_have_text("All saved.")
            expect(page.locator("#done")).to_have_text("0 of 2 have a verdict.")
            page.close()
    assert read_reviews(run.path)["cora-x#2"].correct is True


@pytest.mark.slow
def test_the_viewer_lists_the_chosen_scans(cohort, visit):
    with started("view", cohort.url, "--subjects", "bert-x,cora-x", "--where", "site=A") as address:
        page = visit(address)
        expect(page.locator("#count")).to_have_text("3 of 3 scans")
        expect(page.locator("#key")).to_have_text("cora-x/1/CT")
        expect(readout(page, "Mask")).to_have_text("cyst (1)")
        page.close()


def test_the_viewer_serves_no_other_scan(cohort):
    site = ViewerSite(cohort, subset=Subset(["bert-x"], {"sequence": "CT"}))
    own = {"key": "bert-x/1/CT"}
    for route, query in [
        ("scan", {"key": "anna-x/1/CT"}),
        ("slice", {"key": "anna-x/1/CT"}),
        ("slice", own | {"other": "anna-x/1/CT"}),
        ("overlay", own | {"mask": "bert-x/1/truth"}),
        ("voxel", own | {"predicted": "bert-x/1/net"}),
    ]:
        with pytest.raises(InputError, match="not among the selected scans"):
            site.get(route, query)
    described = json.loads(site.get("scan", own).body)
    assert (described["mask"], described["sequences"]) == (None, ["CT"])
    assert [finding["places"] for finding in described["findings"]] == [[]]

    volgrid.open(cohort.url).write("bert-x/2/CT", np.zeros(GRID.shape, np.float32), grid=GRID, kind="image")
    assert [key for key, _ in json.loads(site.get("scans", {}).body)] == ["bert-x/1/CT", "bert-x/2/CT"]

    with pytest.raises(InputError, match="not among the selected scans"):
        ViewerSite(cohort, "anna-x/1/CT", Subset(["bert-x"]))
    with pytest.raises(InputError, match="no scan is selected"):
        ViewerSite(cohort, subset=Subset(where={"site": "C"}))


def test_a_store_and_a_run_work_as_their_paths_do(cohort, tmp_path):
    run = scored(tmp_path, cohort)
    write_report(run, tmp_path / "objects.html", store=cohort)
    write_report(run.path, tmp_path / "paths.html", store=tmp_path / "store")
    assert page_data(tmp_path / "objects.html")["pictures"]
    assert (tmp_path / "objects.html").read_text() == (tmp_path / "paths.html").read_text()
    with review_server(run, cohort) as server:
        from_objects = server.site.get("items/0/0/0", {})
    with review_server(run.path, tmp_path / "store") as server:
        assert server.site.get("items/0/0/0", {}) == from_objects is not None
    for route in ("", "scans"):
        assert ViewerSite(cohort).get(route, {}) == ViewerSite(cohort.url).get(route, {})
