import numpy as np
import pytest

import volgrid
from tests.lesion_cohort import lesion_store
from volgrid import View
from volgrid.errors import InputError
from volgrid.ingest import ingest
from volgrid.supervision import write_questions


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = lesion_store(tmp_path_factory.mktemp("masks") / "store", 3)
    ingest([], store.url, boxes_from="mask")
    return volgrid.open(store.url)


def bright(prompt):
    return [image > 150 for image in prompt.images]


@pytest.mark.parametrize("dialect", [None, "medgemma"])
@pytest.mark.parametrize("plane", [None, "coronal"])
def test_masks_are_scored_as_boxes_and_come_back_onto_the_scan(store, tmp_path, dialect, plane):
    def view(scan):
        return View.of(scan.grid, plane, (208, 180), window=(0, 120))

    questions = tmp_path / "q.jsonl"
    write_questions(store, questions, tasks=["localization"], levels=["volume"], view=view)
    asked = volgrid.ask(questions, tmp_path / "a.jsonl", bright, store=store, dialect=dialect)
    run = volgrid.score(asked.path, tmp_path / "run", truth=questions)
    assert run.summary["scores"]["v_f1"]["mean"] > 0.85
    answers = list(asked.masks())
    assert [answer.key for answer in answers] == [f"p{at}/1/T1" for at in range(3)]
    for answer in answers:
        wanted = store[answer.key.replace("T1", "mask")][...] > 0
        np.testing.assert_array_equal(answer.view.mask_to_voxels(answer.masks), wanted)


def test_the_mask_of_one_image_needs_no_frame_axis_and_the_prompt_has_its_sentence(store, tmp_path):
    sentences = set()

    def model(prompt):
        sentences.add(prompt.sentence)
        return (prompt.images[0] > 150).astype(np.float32)

    write_questions(store, tmp_path / "q.jsonl", only_sentences=True, levels=["image"], subjects=["p0"])
    asked = volgrid.ask(tmp_path / "q.jsonl", tmp_path / "a.jsonl", model, store=store)
    run = volgrid.score(asked.path, tmp_path / "run", truth=tmp_path / "q.jsonl")
    assert run.summary["scores"]["v_f1"]["mean"] == 1 and sentences == {"tumour"}


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda prompt: np.multiply(bright(prompt), 0.7), "Threshold"),
        (lambda prompt: bright(prompt)[::2], r"\(14, 40, 52\)"),
    ],
)
def test_scores_and_masks_of_another_size_are_refused(store, tmp_path, model, message):
    write_questions(store, tmp_path / "q.jsonl", tasks=["localization"], levels=["volume"])
    with pytest.raises(InputError, match=message):
        volgrid.ask(tmp_path / "q.jsonl", tmp_path / "a.jsonl", model, store=store)
