"""On the two real patients with multiple sclerosis."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from playwright.sync_api import expect

import volgrid
from tests.report.browser import browser, pixels, serving, visit  # noqa: F401
from tests.report.runs import page_data
from tests.scripted import read_lines, write_lines
from volgrid import View
from volgrid.render import frames
from volgrid.report.review.review_server import review_server

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples/subtract_visits.py"
PATIENTS = ("ms-change", "scans/ms-longitudinal")


@pytest.fixture(scope="module")
def out(shared_data, tmp_path_factory):
    out = tmp_path_factory.mktemp("subtraction")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sys.argv", [EXAMPLE.name, *(str(shared_data / name) for name in PATIENTS), "--out", str(out)])
        runpy.run_path(str(EXAMPLE), run_name="__main__")
    return out


def test_the_subtraction_beats_the_controls_and_the_report_shows_both_visits(out):
    assert volgrid.open_run(out / "run").summary["margins"]["v_score"]["mean"] > 0.05
    for item in page_data(out / "report.html")["details"].values():
        assert [panel["label"] for panel in item["panels"]] == ["Earlier: study1/FLAIR", "Later: study2/FLAIR"]
        assert all(all(panel["frames"]) for panel in item["panels"])


def test_the_review_draws_both_visits_with_the_boxes(out, visit):  # noqa: F811
    with serving(review_server(out / "run", out / "store")) as server:
        page = visit(server.url)
        page.fill("#search", "Mark every")
        expect(page.locator("#texts")).to_contain_text("Mark every")
        pictures = page.locator("#panels .picture").all()
        earlier, later = (pixels(picture)[..., 0].ravel() for picture in pictures)
        assert 0.8 < np.corrcoef(earlier, later)[0, 1] < 0.999
        assert pictures[0].locator(".box").count() == pictures[1].locator(".box").count() > 0


def by_simpleitk(folder, name, study):
    """A file of the common space (`study` None), or of the first study, on the second study's voxels."""
    later = sitk.ReadImage(folder / "study2_FLAIR.nii.gz")
    steps = [sitk.ReadTransform(folder / f"study{n}_FLAIR_to_common_space.txt") for n in (study or 2, 2)]
    from_later = sitk.CompositeTransform([steps[0], steps[1].GetInverse()] if study else [steps[1].GetInverse()])
    mode = sitk.sitkLinear if study else sitk.sitkNearestNeighbor
    return sitk.GetArrayFromImage(sitk.Resample(sitk.ReadImage(folder / name), later, from_later, mode))


@pytest.mark.parametrize("patient", PATIENTS)
def test_exact_outlines_score_fully_and_the_earlier_frames_are_those_that_simpleitk_gives(
    out, shared_data, tmp_path, patient
):
    folder = shared_data / patient
    asked = read_lines(out / "questions.jsonl")
    [question] = [one for one in asked if one["task"] == "localization" and one["key"].startswith(folder.name)]
    write_lines(tmp_path / "q.jsonl", [question])
    view = View.from_dict(question["view"])
    changed = by_simpleitk(folder, "gt.nii.gz", None) > 0
    prompts = []

    def expert(prompt):
        prompts.append(prompt)
        return frames(changed.astype(np.uint8), view.replace(windows=[(0, 1)])) > 127

    answers = volgrid.ask(tmp_path / "q.jsonl", tmp_path / "a.jsonl", expert, store=out / "store")
    scores = volgrid.score(answers.path, tmp_path / "run", truth=tmp_path / "q.jsonl").summary["scores"]
    assert min(scores["v_score"]["mean"], scores["v_f1"]["mean"]) >= 0.99

    wanted = frames(by_simpleitk(folder, "study1_FLAIR.nii.gz", 1), view)
    assert np.corrcoef(wanted.ravel(), prompts[0].series["earlier"].ravel())[0, 1] > 0.999
