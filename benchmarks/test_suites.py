"""100,000 closed-form answers in each suite, and AR-Score's text terms."""

import json
import random

import pytest

import volgrid
from benchmarks.processes import VOLGRID, Process
from tests.scripted import write_lines
from volgrid.metrics import text

COUNT = 100_000
ORGANS = ["liver", "left kidney", "right kidney", "spleen", "aorta", "pancreas", "left lung", "right upper lobe"]
FORMS = ["{letter}", "{letter}", "{letter}) {option}", "Answer: {letter}", "{option}", "**{letter}**", "({letter})"]
FORMS += ["The answer is {letter}.", "{letter}. {option}", "The appearance at {number} mm fits best with ({letter})."]


def choices():
    """Each item has its own options, and one answer in ten is a sentence of its own."""
    rng = random.Random(0)
    for number in range(COUNT):
        options = [f"{organ} lesion of {rng.randrange(1, 60)} mm" for organ in rng.sample(ORGANS, 4)]
        right, said = rng.randrange(4), rng.randrange(4)
        yield number, options, right, rng.choice(FORMS).format(letter="ABCD"[said], option=options[said], number=number)


def sgmri_vqa(folder):
    results = [
        {"sample_id": f"knee_image_qa_file{n % 2000}_{n}", "dataset": "knee", "level": "image", "task": "diagnosis"}
        | {"qa_type": "single_choice", "question": " ".join(map("({}) {}".format, "ABCD", options))}
        | {"gt_answer": f"({'ABCD'[right]}) {options[right]}", "labels": [], "bboxes": [], "model_output": output}
        for n, options, right, output in choices()
    ]
    return [write_lines(folder / "answers.jsonl", results)]


def braintrace(folder):
    items = [
        {
            "item_id": f"bulk_{n}",
            "track": "broadQA",
            "level": 1 + n % 4,
            "sub_category": "Det",
            "answer_type": "closed_form",
        }
        | {
            "question": "Which lesion is shown?",
            "options": options,
            "gt_value": options[right],
            "patient_id_anon": f"P{n % 1778}",
        }
        for n, options, right, _ in choices()
    ]
    answers = [{"item_id": f"bulk_{n}", "raw_output": output} for n, *_, output in choices()]
    return write_lines(folder / "answers.jsonl", answers), write_lines(folder / "items.jsonl", items)


def sparc_rad(folder):
    """Half the answers are a few words, which repeat. The others are sentences, and nearly all of those differ."""
    rng = random.Random(0)
    items = [
        {
            "item_id": f"q{n}",
            "image": f"{n}.png",
            "question": "Which structure is marked?",
            "reference": rng.choice(ORGANS),
        }
        | {
            "synonyms": [],
            "modality": rng.choice(["CT", "MRI"]),
            "anatomy": "abdomen",
            "reasoning_type": "identification",
        }
        for n in range(COUNT)
    ]
    forms = ["The {0}.", "{0}", "It is the {0}", "The marker lies in the {0}, {2} mm from the {1} on image {3}."]
    forms += [
        "A {2} mm lesion of the {0}, on slice {3}, beside the {1}",
        "Most likely the {0} ({2} HU), not the {1} ({3} HU)",
    ]
    outputs = (rng.choice(forms).format(*rng.sample(ORGANS, 2), *rng.sample(range(2, 200), 2)) for _ in range(COUNT))
    answers = [{"item_id": f"q{n}", "output": output} for n, output in enumerate(outputs)]
    return write_lines(folder / "answers.jsonl", answers), write_lines(folder / "items.jsonl", items)


def medthinkvqa(folder):
    cases = [
        {
            "title": f"Case number {n}",
            "CLINICAL_HISTORY": "Pain for three months.",
            "options": dict(zip("ABCD", options, strict=True)),
        }
        | {
            "correct_answer": "ABCD"[right],
            "ICD Chapter": f"Chapter {n % 20}",
            "is_longitudinal": n % 3 == 0,
            "prediction": output,
        }
        for n, options, right, output in choices()
    ]
    return [write_lines(folder / "answers.jsonl", cases)]


@pytest.mark.parametrize("protocol", [None, "corrected"])
@pytest.mark.parametrize("write", [sgmri_vqa, braintrace, sparc_rad, medthinkvqa])
def test_closed_form(tmp_path, race, record, write, protocol):
    """`json.load` gets the same records as one array in each file. Ours is the whole process, intervals included."""
    if write is sparc_rad and protocol is None:
        pytest.skip("it has one protocol")
    answers, *truth = write(tmp_path)
    arrays = [path.with_suffix(".json") for path in (answers, *truth)]
    for path in arrays:
        path.write_text(f"[{','.join(path.with_suffix('.jsonl').read_text().splitlines())}]")
    flags = [*(["--truth", *truth] if truth else []), *(["--protocol", protocol] if protocol else [])]

    def load():
        for path in arrays:
            with path.open() as file:
                json.load(file)

    seconds = race(Process(VOLGRID, "score", answers, "--out", tmp_path / "run", *flags), {"json.load": load}, rounds=3)
    run = volgrid.open_run(tmp_path / "run")
    assert run.summary["items"] == COUNT
    share = seconds["volgrid"] / (3 * seconds["json.load"] + 1)
    record(
        f"{run.summary['suite']}, {run.summary['protocol']}: time over 3 × json.load + 1 s",
        share,
        detail=seconds,
    )


def test_text_terms(race, record):
    """With roberta-large, which both sides load beforehand. The libraries are called once an item, and in one batch."""
    import bert_score
    from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu
    from rouge_score.rouge_scorer import RougeScorer

    rng, bert = random.Random(0), bert_score.BERTScorer(lang="en", rescale_with_baseline=True)
    rouge, smoothing = RougeScorer(["rougeL"], use_stemmer=True), SmoothingFunction().method1
    sentence = "There is a {} mm lesion in the {}, close to the {}, with edema."
    references, answers = (
        [sentence.format(rng.randrange(2, 60), *rng.sample(ORGANS, 2)) for _ in range(48)] for _ in range(2)
    )

    def libraries(batch):
        for start in range(0, len(answers), batch):
            bert.score(answers[start : start + batch], references[start : start + batch])
        for reference, answer in zip(references, answers, strict=True):
            sentence_bleu([reference.lower().split()], answer.lower().split(), smoothing_function=smoothing)
            rouge.score(reference, answer)

    def ours():
        return [term(references, answers) for term in (text.bert_score, text.bleu, text.rouge_l)]

    peers = {"once an item": lambda: libraries(1), "in one batch": lambda: libraries(len(answers))}
    seconds = race(ours, peers, rounds=3)
    for peer in peers:
        name = f"AR-Score's text terms, against their libraries {peer}"
        record(name, seconds[peer] / seconds["volgrid"], detail=seconds)
