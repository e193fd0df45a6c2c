"""Each suite, asked of SmolVLM-256M with nothing scripted. It is seldom right, but what it says must be read."""

import re
import shutil

import pytest
from PIL import Image

import volgrid
from tests.models import SMOLVLM, save_processor
from tests.scripted import read_lines, write_lines
from tests.suites.braintrace.items import closed, table
from tests.suites.invented import medthink_case
from volgrid.demo.cohort import make_store
from volgrid.ingest import ingest
from volgrid.render import frames
from volgrid.supervision import write_questions

pytestmark = [pytest.mark.torch, pytest.mark.slow]

SIDE = 256


@pytest.fixture(scope="module")
def brain(shared_data, tmp_path_factory):
    """Two visits' FLAIR of one patient as a store, with the middle slice of one as `slice.png`."""
    folder = tmp_path_factory.mktemp("brain")
    for study, visit in (("S9", 1), ("S2", 2)):
        (series := folder / "P1" / study / "image_center_coreg").mkdir(parents=True)
        scan = shared_data / f"scans/ms-longitudinal/study{visit}_FLAIR.nii.gz"
        shutil.copy(scan, series / f"{study}_flair-raw-axi.nii.gz")
    assert not ingest(folder / "P1", folder / "store", workers=1).failed
    scan = next(iter(volgrid.open(folder / "store").values()))
    Image.fromarray(frames(scan, volgrid.View.of(scan.grid, size=SIDE, slices=1))[0]).save(folder / "slice.png")
    save_processor(folder / "processor", SIDE)
    return folder


@pytest.fixture
def graded(brain, tmp_path):
    def run(items, tokens=12, **options):
        model = volgrid.LocalModel(SMOLVLM, max_tokens=tokens, processor=brain / "processor")
        assert volgrid.ask(items, tmp_path / "answers.jsonl", model, **options).failures == []
        return volgrid.score(tmp_path / "answers.jsonl", tmp_path / "run", truth=items)

    return run


def test_sgmri_vqa(graded, tmp_path):
    store, path = make_store(tmp_path, 3), tmp_path / "q.jsonl"
    write_questions(store, path, levels=["image"], view=lambda scan: volgrid.View.of(scan.grid, size=SIDE))
    of_task = {q["task"]: q for q in read_lines(path) if q["key"].startswith("sub-01")}
    run = graded(write_lines(path, map(of_task.get, ("detection", "diagnosis", "localization"))), 28, store=store)
    assert run.items["status"].to_list()[:2] == ["read"] * 2 and run.items["a_score"].count() == 2
    assert run.summary["counts"]["answers_that_copy_the_prompts_example_box"] == 1


def test_braintrace(graded, brain, tmp_path):
    sequence = closed("b", question="Which sequence is shown?", options=["T1", "FLAIR", "DWI", "SWI"], gt_value="FLAIR")
    run = graded(table(tmp_path, [closed("a"), sequence]), store=brain / "store")
    for output, status, correct in run.items.select("output", "status", "correct").rows():
        named = re.findall(r"(?m)^[A-D]\b", output)  # it may list every option, which answers nothing
        assert named and (status == "read" if len(named) == 1 else status != "read" and not correct)
    assert [len(answer["evidence"]) for answer in read_lines(tmp_path / "answers.jsonl")] == [2, 2]


def test_sparc_rad(graded, brain):
    asked = {"Which organ is shown?": "Brain", "Is this a photograph of a dog?": "No"}
    items = [
        {"item_id": question, "image": "slice.png", "question": question, "reference": right, "reasoning_type": "x"}
        for question, right in asked.items()
    ]
    run = graded(write_lines(brain / "sparc.jsonl", items), 16)
    assert run.items["correct"].to_list() == [1, 1], run.items["output"].to_list()


def test_medthinkvqa_with_its_own_summary(graded, brain, tmp_path):
    cases = write_lines(brain / "cases.jsonl", [medthink_case(n, 1, image_01_path="slice.png") for n in (1, 2)])
    run = graded(cases, ablations=["own-summary"])
    answers = read_lines(tmp_path / "answers.jsonl")
    assert [answer.get("step_id") for answer in answers] == ["own-summary", None] * 2
    assert all(answer["output"] for answer in answers)
    assert run.items["prediction"].count() == run.summary["counts"]["answers_without_reasoning_steps"] == 2
