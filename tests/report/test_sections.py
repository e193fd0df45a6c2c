"""The report's curves, masks, reasons and p-values."""

import nibabel
import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect
from sklearn.metrics import precision_recall_curve

import volgrid
from tests.report.browser import PHONE, pixels
from tests.report.runs import box, box_run, page_data
from tests.scripted import write_lines
from tests.suites.invented import sparc_items
from volgrid.metrics.detection import COLUMNS, FROC_RATES, PooledDetections
from volgrid.report import write_report
from volgrid.report.runs.curves import curves
from volgrid.report.runs.items import RunItems

pytestmark = pytest.mark.slow


def at_rates(points):
    return np.interp(FROC_RATES, np.r_[0, points.false_per_item], np.r_[0, points.recall])


@pytest.mark.parametrize("seed", range(10))
def test_a_detection_curve_has_scikit_learns_point_at_every_hit(seed):
    rng = np.random.default_rng(seed)
    hits, false = ([(rng.integers(1, 12, count) / 12).tolist() for count in rng.integers(1, 4, 9)] for _ in range(2))
    findings = [len(one) + int(rng.integers(2)) for one in hits]
    scans = pl.DataFrame(dict(zip(COLUMNS, (findings, hits, false, [None] * 9), strict=True)), COLUMNS)
    rate, recall, precision = PooledDetections(scans).curve()
    hits, false = np.concatenate(hits), np.concatenate(false)
    theirs = precision_recall_curve(np.arange(len(hits) + len(false)) < len(hits), np.r_[hits, false])
    for wanted, found, threshold in zip(*theirs, strict=False):
        point = np.c_[rate, recall, precision] - [
            (false >= threshold).sum() / 9,
            found * len(hits) / sum(findings),
            wanted,
        ]
        assert threshold not in hits or np.abs(point).max(axis=1).min() < 1e-12
    assert (rate[-1], recall[-1]) == (len(false) / 9, len(hits) / sum(findings))
    assert (np.diff(rate) >= 0).all() and (np.diff(recall) >= 0).all()


@pytest.mark.parametrize("by_label", [False, True])
def test_a_box_runs_curves_pass_through_its_scores(tmp_path, visit, by_label):
    rng = np.random.default_rng(0)

    def boxes(count, scored):
        return [
            box(f"i{at % 20}", 1, (x, y, x + 20, y + 20), label=str(rng.choice(["a", "b"])))
            | ({"score": rng.random()} if scored else {})
            for at, (x, y) in enumerate(rng.integers(0, 30, (count, 2)).tolist())
        ]

    run = box_run(tmp_path, boxes(40, False), boxes(200, True), by_label=by_label)
    for least, points in zip((0.1, 0.25, 0.5), curves(RunItems(run, "")).values(), strict=True):
        np.testing.assert_allclose(at_rates(points), list(run.summary["ranking"][f"sensitivity@{least}"].values()))
    write_report(run, tmp_path / "report.html")
    page = visit(tmp_path / "report.html", PHONE)
    assert page.locator("#curves img").evaluate_all("images => images.map(one => one.naturalWidth > 0)") == [True] * 6
    expect(page.locator("#curves td").nth(3)).to_have_text(f"{100 * run.summary['ranking']['ap@0.1']:.2f}")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE[0]


def test_detections_have_curves_and_a_miss_is_explained(tmp_path):
    truth = [{"item_id": item, "x": 9, "y": 9, "z": 9, "diameter": 4} for item in "abc"]
    marks = [{"item_id": item, "x": x, "y": 9, "z": 9, "score": x / 50} for item, x in [("a", 9), ("b", 30), ("c", 10)]]
    run = box_run(tmp_path, truth, marks, suite="centres")
    assert at_rates(curves(RunItems(run, ""))[""]).mean() == pytest.approx(run.summary["scores"]["cpm"]["mean"])
    write_report(run, tmp_path / "report.html", examples=1)
    assert page_data(tmp_path / "report.html")["runs"][0]["reasons"] == {
        "1": "0 of 1 findings found; false positives: 1."
    }
    assert 'alt="FROC"' in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("in_store", [False, True])
def test_each_labels_scores_and_worst_case_are_shown(tmp_path, visit, in_store):
    """In RAS voxels of 0.01 ml. Case 1's liver, in the patient's right, lacks its upper half."""
    truth, affine = np.zeros((40, 40, 6), np.uint8), np.diag([1.0, 1, 10, 1])
    truth[24:34, 10:30, 1:5], truth[4:10, 10:20, 2:4] = 1, 2
    store, grid = volgrid.create(tmp_path / "store"), volgrid.Grid((6, 40, 40), affine[:, [2, 1, 0, 3]])
    for case in range(3):
        predicted, image = truth.copy(), (100 * (truth > 0)).astype(np.int16)
        predicted[20:, :, 3:] *= case != 1
        predicted[:20] *= case != 2
        store.write(f"c{case}/1/CT", image.T, grid=grid)
        for name, voxels in {"truth": truth, "net": predicted, "images": image}.items():
            (tmp_path / name).mkdir(exist_ok=True)
            nibabel.Nifti1Image(voxels, affine).to_filename(
                tmp_path / name / f"c{case}{'_0000' * (name == 'images')}.nii"
            )
            if name != "images":
                store.write(f"c{case}/1/{name}", voxels.T, like=f"c{case}/1/CT", names={1: "liver", 2: "spleen"})
    (tmp_path / "dataset.json").write_text('{"labels": {"background": 0, "liver": 1, "spleen": 2}}')
    names = ("net", "truth") if in_store else (tmp_path / "net", tmp_path / "truth")
    run = volgrid.score(
        names[0], tmp_path / "run", truth=names[1], suite="masks", store=store.url if in_store else None
    )
    shown = {"store": store.url} if in_store else {"images": tmp_path / "images"}
    assert write_report(run, tmp_path / "report.html", examples=1, **shown) == {}
    page = visit(tmp_path / "report.html")
    expect(page.locator("#masks tr").nth(1)).to_contain_text("88.89")
    expect(page.locator(".gallery .quiet")).to_have_text(
        [
            "Only the reference has spleen, with 1.20 ml.",
            "The prediction misses 50% of the 8.00 ml of liver, and adds 0.00 ml outside it.",
        ]
    )
    page.click("text=liver: 67%")
    expect(page.locator("#panels figcaption")).to_contain_text("Slice 3")
    frame = pixels(page.locator("#panels .picture"))
    missed = np.argwhere(frame[..., 0] - frame[..., 2] > 30) * 40 / len(frame)
    np.testing.assert_allclose([missed.min(axis=0), missed.max(axis=0)], [[10, 6], [30, 16]], atol=0.3)
    assert frame[len(frame) * 5 // 8, len(frame) * 33 // 40].min() > 150  # the image's spleen, which has no tint
    page.keyboard.press("b")
    assert np.ptp(pixels(page.locator("#panels .picture")), axis=2).max() == 0


def test_a_detection_map_is_drawn_against_its_lesions_even_if_it_is_missing(tmp_path):
    lesion = np.zeros((12, 12, 5), np.uint8)
    lesion[2:5, 2:5, 1] = 1
    for name, voxels in {"truth/a": lesion, "truth/b": lesion, "net/a": np.roll(lesion, 2, axis=2) * 0.7}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        nibabel.Nifti1Image(voxels, np.eye(4)).to_filename(tmp_path / f"{name}.nii")
    run = volgrid.score(tmp_path / "net", tmp_path / "run", truth=tmp_path / "truth", suite="detection-maps")
    write_report(run, tmp_path / "report.html")
    shown = page_data(tmp_path / "report.html")["details"]
    assert [shown[at]["panels"][0]["captions"] for at in ("0/0", "0/1")] == [["Slice 1", "Slice 3"], ["Slice 1"]]
    (tmp_path / "truth/a.nii").unlink()
    assert any("a.nii" in note for note in write_report(run, tmp_path / "report.html"))


def test_each_worst_item_says_why(run, tmp_path):
    write_report(run, tmp_path / "report.html")
    (listed,) = page_data(tmp_path / "report.html")["runs"]
    reasons = {listed["ids"][int(row)]: text for row, text in listed["reasons"].items()}
    assert len(reasons) == sum(kind == "worst" for _, kind in listed["examples"])
    assert reasons["mirrored"] == "Reference boxes: 1 missed, 1 wrong side."
    assert reasons["refused"] == "The model refused to answer. Reference boxes: 2 missed."


def test_a_tiny_p_value_is_not_zero_and_a_wrong_answer_is_quoted(tmp_path, visit):
    items, runs = sparc_items(tmp_path, 31), []
    for name, output in {"good": "left kidney", "bad": "right kidney"}.items():
        answers = write_lines(tmp_path / f"{name}.jsonl", [{"item_id": f"q{at}", "output": output} for at in range(31)])
        runs.insert(0, volgrid.score(answers, tmp_path / name, truth=items))
    assert volgrid.compare(runs).differences["p"][0] == pytest.approx(2**-30)
    write_report(runs, tmp_path / "report.html")
    page = visit(tmp_path / "report.html")
    expect(page.locator("#leaderboard details td.figure").nth(4)).to_have_text("< 0.001")
    expect(page.locator("#reason")).to_contain_text("“right kidney”, and the reference is “Left kidney” (laterality).")
