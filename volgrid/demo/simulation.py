"""Simulated answers: the references, spoiled in the ways that models spoil them. No model is run."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from volgrid.answers import DIALECTS
from volgrid.asking.questions.question_files import save_records
from volgrid.geometry import Boxes, View
from volgrid.geometry.tracking import track
from volgrid.supervision.entries import QuestionEntry, read_entries


@dataclass(frozen=True, slots=True)
class Habits:
    """`jitter` is in pixels, and the numbers after it are chances."""

    name: str
    dialect: str
    jitter: float
    wrong_words: float
    missed: float
    wrong_side: float
    wrong_frame: float
    invented: float
    cut_off: float
    refused: float


MODELS = (
    Habits("simulated-careful", "qwen3-vl", 0.6, 0.12, 0.08, 0.04, 0.08, 0.08, 0.02, 0.0),
    Habits("simulated-hasty", "gemini", 1.4, 0.35, 0.12, 0.25, 0.25, 0.25, 0.12, 0.03),
)


def write_answers(questions: Path, out: Path, habits: Habits, seed: int = 0, *, force: bool = False) -> None:
    """One answer to each question, as `item_id`, `model`, `output` and `finish_reason`."""
    rng = np.random.default_rng([seed, *habits.name.encode()])

    def rows() -> Iterator[dict[str, str | None]]:
        for entry in read_entries(questions):
            about_boxes, finish = entry.record.task == "localization", "stop"
            output = _located(entry, habits, rng) if about_boxes else _worded(entry, habits, rng)
            if rng.random() < habits.refused:
                output = "I am sorry, but I cannot interpret medical images."
            elif about_boxes and rng.random() < habits.cut_off:
                output, finish = output[: len(output) * 2 // 3], "length"
            yield {"item_id": entry.record.sample_id, "model": habits.name, "output": output, "finish_reason": finish}

    save_records(out, rows(), "demo", force=force)


def _worded(entry: QuestionEntry, habits: Habits, rng: np.random.Generator) -> str:
    right = entry.answer
    if rng.random() >= habits.wrong_words:
        return right
    if entry.record.choices:
        return str(rng.choice([choice for choice in entry.record.choices if choice != right]))
    if right.isdigit():
        return str(int(right) + 1)
    return {"Yes": "No", "No": "Yes"}.get(right, "There may be a small abnormality.")


def _located(entry: QuestionEntry, habits: Habits, rng: np.random.Generator) -> str:
    """A fault befalls a whole lesion, on all its frames."""
    view, truth = View.from_dict(entry.record.view or {}), entry.listed_boxes()
    (width, height), last = view.size, len(view) * (entry.record.slice_num is None)
    lesions = track(truth)
    missed, mirrored, moved = (
        (rng.random(len(truth)) < chance)[lesions] for chance in (habits.missed, habits.wrong_side, habits.wrong_frame)
    )
    corners = truth.corners.reshape(-1, 4) + rng.normal(0, habits.jitter, (len(truth), 4))
    corners = np.sort(corners.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    corners[mirrored, ::2] = width - corners[mirrored, 2::-2]
    frames = np.minimum(truth.frame + 2 * (moved & ~mirrored), last)
    rows = [(corners[at], frames[at], np.asarray(truth.label)[at]) for at in np.flatnonzero(~missed)]
    if rng.random() < habits.invented:
        centre = rng.uniform(0.35, 0.65, 2) * (width, height)
        rows.append((np.r_[centre - 5, centre + 5], round(last * rng.uniform(0.3, 0.7)), "white matter lesion"))
    boxes = Boxes(
        np.reshape([row[0] for row in rows], (-1, 4)), frame=[row[1] for row in rows], label=[row[2] for row in rows]
    )
    return DIALECTS[habits.dialect].write(boxes, view.size)
