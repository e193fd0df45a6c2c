"""The fast lane against the grammar alone, on answers with prose before their boxes."""

import random

import numpy as np
import pytest

from volgrid.answers import DIALECTS, reading
from volgrid.answers.writing import WrittenBox

WORDS = [
    "The", "margin", "is", "sharp.", "slices", "Frame", "frame 3", "slices 2-4", "T2", "12 mm", "\n", "\n", "\r\n", "İ",
    "Final answer", "final_answer:", "bbox", "bboxes", "bounding_box", "bounding box", "nan nan nan nan x", "points",
    "x: nan y: nan w: nan h: inf", "1,2,3,4", "(1, 2, 3, 4)", "(1,2)", "(left)", "(", "]", "}", "{", "[", ">", ":", "=",
    'frame"', "frames'", 'label "a"', "'", "`", "box_2d", "No lesion", "Findings:",
]  # fmt: skip
MARKERS = [": ", ", ", " - ", " ", " -", ",", "; "]


def answer(rng, dialect):
    framed, labels = rng.random() < 0.7, rng.choice([[""], ["", "cyst", "bbox", "mm", "slices", "- 4", "2 cysts"]])
    boxes = [
        WrittenBox(rng.sample(range(400), 4), framed * rng.randint(1, 30), rng.choice(labels))
        for _ in range(rng.randint(0, 3))
    ]
    lines = dialect.writer(boxes).split("\n")
    written = "\n".join(line.replace(": ", rng.choice(MARKERS), line.startswith("Frame")) for line in lines)
    prose = " ".join(rng.choices(WORDS[: rng.choice([6, None])], k=rng.randint(0, 4)))
    return f"{prose}\n{rng.choice([written] * 4 + [f'```json {written}```'])}"


@pytest.mark.parametrize("name", DIALECTS)
def test_the_lane_reads_answers_with_prose_as_the_grammar_does(name, monkeypatch):
    rng = random.Random(0)
    texts = [answer(rng, DIALECTS[name]) for _ in range(1500)]
    quick = reading.read_rows(DIALECTS[name], texts)
    monkeypatch.setattr(reading, "past_prose", lambda _: "")
    for one, other in zip(quick, reading.read_rows(DIALECTS[name], texts), strict=True):
        np.testing.assert_array_equal(one, other)


@pytest.mark.parametrize("prose", ["The margin is sharp.", "Findings:\n\nA 12 mm cyst (left), bright on T2."])
def test_the_lane_takes_boxes_after_prose(prose, monkeypatch):
    lines = [f"Frame {at}{marker}<bbx>[1, 2, 3, 4]</bbx>" for at, marker in enumerate(MARKERS[:4], 1)]
    monkeypatch.setattr(reading, "parse", None)
    assert reading.read_rows(DIALECTS["tags"], ["\n".join([prose, *lines])]).frames.tolist() == [1, 2, 3, 4]
