"""A refusal to answer an open question is counted as one, and a disclaimer before an answer is not."""

import pytest

import volgrid
from tests.scripted import by_id, write_lines
from tests.suites.braintrace.items import open_ended, table
from tests.suites.invented import sparc_items
from volgrid.answers.refusals import only_declines

REFUSAL = "I am sorry, but I cannot interpret medical images. Please consult a radiologist."
HEDGED = "I cannot give a diagnosis, but there is a mass in the left frontal lobe."


@pytest.mark.parametrize(
    ("text", "declines"),
    [
        (REFUSAL, True),
        ("I can’t help with that.", True),
        ("As an AI, I'm unable to analyze MRI scans, such as this one. If you have other questions, ask.", True),
        ("I'm sorry, I can't see the image.", True),
        (HEDGED, False),
        ("I'm unable to diagnose.\n\nThe ventricles are enlarged.\n\nPlease consult a doctor.", False),
        ("Left frontal glioma, I cannot grade it.", False),
        ("I cannot be certain, it looks like a cyst.", False),
        ("I cannot see any lesion.", False),
        ("I am sorry to say that the mass has grown.", False),
    ],
)
def test_only_a_text_without_an_answer_is_a_refusal(text, declines):
    assert only_declines(text) is declines


def sgmri_items(folder):
    question = {
        "volume_id": "v",
        "task": "captioning",
        "type": "open_ended",
        "question": "Describe.",
        "answer": "A cyst",
    }
    return write_lines(folder / "q.jsonl", [question | {"sample_id": f"q{at}"} for at in range(2)])


@pytest.mark.parametrize(
    ("items", "protocol", "field"),
    [
        (sgmri_items, "corrected", "output"),
        (sgmri_items, "published", "output"),
        (lambda folder: table(folder, [open_ended("q0"), open_ended("q1")]), "corrected", "output"),
        (lambda folder: table(folder, [open_ended("q0"), open_ended("q1")]), "published", "raw_output"),
        (lambda folder: sparc_items(folder, 2), "corrected", "output"),
    ],
)
def test_every_suite_with_open_questions_counts_it(tmp_path, items, protocol, field):
    texts = {"q0": REFUSAL, "q1": HEDGED}
    answers = [{"item_id": item, field: text} for item, text in texts.items()]
    path = write_lines(tmp_path / "answers.jsonl", answers)
    run = volgrid.score(path, tmp_path / "run", truth=items(tmp_path), protocol=protocol)
    assert by_id(run, "status") == {"q0": "refused", "q1": "read"}
