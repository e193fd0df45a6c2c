"""A run of masks with many labels, in the report and the review, and from there to the viewer."""

import re

import h5py
import nibabel
import numpy as np
import pytest
from playwright.sync_api import expect

import volgrid
from tests.report.browser import PHONE, choose, exported, serving
from tests.report.runs import page_data
from tests.viewer.page import readout
from volgrid.formats.scans.volume import ReadOptions
from volgrid.report import write_report
from volgrid.report.review.review_server import review_server
from volgrid.report.runs.mask_cases import mask_case
from volgrid.report.viewer.viewer_site import view_server

pytestmark = pytest.mark.slow

NAMES = {value: f"rib {value}" for value in range(1, 30)} | {30: "left kidney"}


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    """Label v is a row of two slices, of whose second the prediction misses v voxels. Case b has only rib 1."""
    folder = tmp_path_factory.mktemp("masks")
    store, truth = volgrid.create(folder / "store"), np.zeros((4, 32, 32), np.uint8)
    truth[1:3, :30] = np.arange(1, 31)[:, None]
    net = truth.copy()
    net[2][np.arange(32) < truth[2]] = 0
    grid = volgrid.Grid(truth.shape, np.eye(4)[:, [2, 1, 0, 3]])
    for case, kept in {"a": 30, "b": 1}.items():
        scan = store.write(f"{case}/1/CT", truth * 9.5, grid=grid, kind="image")
        for name, voxels in {"truth": truth, "net": net}.items():
            store.write(f"{case}/1/{name}", voxels * (voxels <= kept), like=scan, names=NAMES)
    return volgrid.score("net", folder / "run", truth="truth", suite="masks", store=store.url), store.url


def shows_the_missed_kidney(page, link):
    with page.expect_popup() as opened:
        link.click()
    viewer = opened.value
    expect(viewer.locator("#key")).to_have_text("a/1/CT")
    expect(readout(viewer, "Mask")).to_have_text("left kidney (30)")
    expect(readout(viewer, "Predicted")).to_have_text("0")
    viewer.close()


def test_a_report_has_every_label_and_score_and_leads_to_the_viewer(scored, tmp_path, visit):
    run, store = scored
    write_report(run, tmp_path / "report.html", store=store, examples=1)
    page = visit(tmp_path / "report.html", PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE[0]
    expect(page.locator(".gallery button")).to_have_count(30)
    listed = [text.partition(":")[0] for text in page.locator(".gallery button").all_inner_texts()]
    assert listed[:24] == list(NAMES.values())[:5:-1] and set(listed) == set(NAMES.values())
    drawn = page.locator(".gallery figure").count()
    assert 24 <= drawn < 30
    expect(page.locator("#masks .note")).to_contain_text(f"{drawn} of 30 labels are drawn")
    expect(page.locator("#masks .key:visible")).to_have_text(["Reference", "Predicted", "Both", "Missed", "Extra"])
    page.fill("#search", "kidney b/1")  # which neither mask has
    assert [row["dice"] for row in exported(page)] == [""]
    assert not page.locator("#list .reason").count()
    page.fill("#search", "kidney a/1")
    (row,), item = exported(page), run.items.filter(case="a/1", label="left kidney").row(0, named=True)
    assert (row["case"], row["label"]) == ("a/1", "left kidney")
    for name in ("dice", "iou", "nsd", "hd95", "truth_ml"):
        assert float(row[name]) == pytest.approx(item[name], rel=1e-5)
    page.locator(".gallery .to-viewer").first.click()
    expect(page.locator("#viewer-address")).to_be_focused()
    with serving(view_server(store)) as server:
        page.fill("#viewer-address", f"Open {server.url}#key=b/1/CT")
        shows_the_missed_kidney(page, page.locator(".gallery .to-viewer").first)


def test_a_review_starts_on_the_worst_case_and_serves_the_viewer(scored, visit):
    with serving(review_server(scored[0].path)) as server:
        page = visit(server.url)
        expect(page.locator("#reason")).to_contain_text("left kidney")
        shows_the_missed_kidney(page, page.locator(".to-viewer"))
        choose(page, "Show", "each label's worst")
        expect(page.locator("#count")).to_contain_text("30 of")
        page.close()


def test_only_the_worst_items_are_called_so(scored, tmp_path, visit):
    """Rib 1 has the run's best Dice, and rib 20 a middling one. Each is also its label's worst case."""
    run, store = scored
    write_report(run, tmp_path / "report.html", store=store, examples=2)
    page = visit(tmp_path / "report.html")
    with serving(review_server(run.path)) as server:
        for shown in (page, review := visit(server.url)):
            for label in ("rib 2", "rib 20"):
                (item,) = run.items.filter(case="a/1", label=label)["item_id"]
                shown.evaluate("item => { location.hash = new URLSearchParams({ item }); }", item)
                expect(shown.locator("#item-id")).to_have_text(item)
                assert shown.inner_text("#reason").startswith(f"The lowest score for {label}. The prediction misses")
        review.close()
    choose(page, "Show", "worst")
    assert [row["label"] for row in exported(page)] == ["left kidney", "rib 29"]
    expect(page.locator("#reason")).to_contain_text("Why it is among the worst")


def test_a_perfect_run_has_no_worst_items(scored, tmp_path, visit):
    run = volgrid.score("truth", tmp_path / "run", truth="truth", suite="masks", store=scored[1])
    write_report(run, tmp_path / "report.html", examples=2)
    choose(page := visit(tmp_path / "report.html"), "Show", "worst")
    assert page.inner_text("#count").startswith("0 of")


def test_a_findings_prediction_is_compared_with_that_finding_only(tmp_path, visit):
    store, truth = volgrid.create(tmp_path / "store"), np.zeros((6, 16, 16), np.uint8)
    truth[1, 2:5, 2:5], truth[2, 2:9, 2:9], truth[4, 9:14, 9:14] = 1, 2, 3
    scan = store.write("a/1/CT", truth * 9.5, grid=volgrid.Grid.unoriented(truth.shape), kind="image")
    store.write("a/1/truth", truth, like=scan, kind="mask", sentences={1: "A cyst.", 2: "Nodules.", 3: "Nodules."})
    store.write("a/1/net_1", truth == 2, like=scan, sentences={1: "Nodules."}, maker="prediction")
    run = volgrid.score("net", tmp_path / "run", suite="findings", store=store.url)
    assert write_report(run, tmp_path / "report.html", store=store.url) == {}
    with serving(review_server(run.path, store.url)) as server:
        page = visit(f"{server.url}#search=nodules")
        expect(page.locator("#panels figcaption")).to_contain_text("Slice 4")
        expect(page.locator("#position")).to_have_text("Frame 2 of 2")
        with page.expect_popup() as opened:
            page.click(".to-viewer")
        expect(readout(opened.value, "Slice, row, column")).to_have_text("4, 11, 11")
        expect(opened.value.locator("#labels button")).to_have_text(["Label 2 79%"])
        opened.value.close()
        page.close()


def test_a_region_is_drawn_by_its_labels_without_what_is_ignored(tmp_path):
    truth, net = np.zeros((2, 8, 8, 6), np.uint8)
    truth[2:4, 2:4, 1], truth[2:4, 2:4, 2], truth[2:4, 2:4, 3], truth[2:4, 2:4, 4] = 1, 2, 3, 9
    net[2:4, 2:4, 1], net[2:4, 2:4, 4] = 2, 1
    for name, voxels in {"truth": truth, "net": net}.items():
        nibabel.Nifti1Image(voxels, np.eye(4)).to_filename(tmp_path / f"{name}.nii")
    item = {"reference_volume": str(tmp_path / "truth.nii"), "predicted_volume": str(tmp_path / "net.nii")}
    case = mask_case(item | {"status": "read", "value": None, "values": [1, 2], "ignored": 9}, None, ReadOptions())
    assert (case.view.slices, case.start) == ((1, 2), 2)


@pytest.mark.parametrize(("spacing", "unit", "distance"), [(None, "voxels", "voxels"), ((4, 1, 2), "ml", "mm")])
def test_masks_from_hdf5_are_drawn_as_they_were_scored(tmp_path, visit, spacing, unit, distance):
    """Each file holds the image too. The prediction misses slice 2."""
    truth = np.zeros((4, 16, 16), np.uint8)
    truth[1:3, 4:10, 4:10] = 1
    net = truth.copy()
    net[2] = 0
    for name, label in {"truth": truth, "net": net}.items():
        (tmp_path / name).mkdir()
        with h5py.File(tmp_path / name / "a.h5", "w") as file:
            file["image"], file["label"] = np.random.default_rng(0).uniform(1, 9, truth.shape), label
    run = volgrid.score(tmp_path / "net", tmp_path / "run", truth=tmp_path / "truth", suite="masks", spacing=spacing)
    assert write_report(run, tmp_path / "report.html", images=tmp_path / "truth") == {}
    (panel,) = page_data(tmp_path / "report.html")["details"]["0/0"]["panels"]
    assert (panel["captions"], panel["start"]) == (["Slice 1", "Slice 2"], 2)
    assert panel["size"][0] / panel["size"][1] == (2 if spacing else 1)
    page = visit(tmp_path / "report.html")
    expect(page.locator("#reason")).to_contain_text(f"{unit} of label 1")
    expect(page.locator("#facts div", has_text="HD95")).to_contain_text(distance)
    assert bool(re.search(r"\b(mm|ml)\b", page.inner_text("main"))) == bool(spacing)
    (row,) = exported(page)
    assert (row["truth_voxels"], bool(row["truth_ml"])) == ("72", bool(spacing))
