"""A question as a prompt and a target, which is read back as an answer would be."""

from typing import NamedTuple

import numpy as np

from volgrid.answers import DIALECTS, Dialect, Status
from volgrid.answers.status import visible
from volgrid.asking import Picture, Prompt
from volgrid.asking.prompt import Array
from volgrid.asking.questions.prompting import VisibleQuestion, question_turn
from volgrid.asking.questions.records import CLOSED_TYPES, as_text
from volgrid.asking.turns import Evidence, Inquiry
from volgrid.errors import InputError
from volgrid.geometry import Boxes, View
from volgrid.geometry.tracking import track
from volgrid.metrics.boxes.vscore import v_score
from volgrid.scoring.questions.closed import mark_closed
from volgrid.supervision.claims import BOX_TAG
from volgrid.supervision.entries import QuestionEntry
from volgrid.supervision.names import name_of
from volgrid.supervision.reframing import Reframing
from volgrid.supervision.trainers import inert

_UNITS_OF_ROUNDING = 2  # PaliGemma's makers write with 1023 and read with 1024, which adds up to one
_ANY_FRAME = Picture(np.zeros((1, 1), np.uint8))
_ANY_VOLUME = Array(np.zeros((1, 1, 1, 1), np.float32))


class Example(NamedTuple):
    """`target` is None if the frames shown cannot support the answer. `v_score` is None unless it has boxes."""

    prompt: Prompt
    boxes: Boxes
    target: str | None
    v_score: float | None
    proved: bool = True


def example(entry: QuestionEntry, frames: Reframing, dialect: Dialect, inquiry: Inquiry, *, reasoning: bool) -> Example:
    truth = _truth(entry, len(frames.asked))
    kept, located = frames.forth(truth), entry.record.task == "localization"
    question, whole_prompt = (
        (entry.record.question, True) if entry.record.sentence else frames.retell(entry.record.question, dialect)
    )
    prompt = _prompt(entry, question, frames.shown, inquiry)
    trace, whole_trace = frames.retell(entry.reasoning if reasoning else "", dialect)
    if located:
        dialect = dialect.for_boxes(entry.record.ndim)
        answer, supported = frames.write(kept, dialect), len(kept) > 0 or not len(truth)
    else:
        answer, supported = frames.retell(entry.answer, dialect)
        if truth.ndim == 3:
            supported &= len(kept) == len(truth)
        elif len(kept) < len(truth):
            lesions = truth.replace(item=track(truth))
            supported &= set(np.asarray(lesions.item)) == set(np.asarray(frames.forth(lesions).item))
    if not (supported and whole_prompt and (whole_trace or located)):
        return Example(prompt, kept, None, 0.0 if located and len(truth) else None)
    thought = f"<think>\n{trace.replace('think>', 'think')}\n</think>\n" if trace else ""
    target = inert(thought + answer)
    if not located:
        return Example(prompt, kept, target, None, _reads_as_answer(entry, target))
    read, status, *_ = dialect.read(target, frames.size(dialect))
    proved = status is Status.READ and _same(read, kept, _tolerance(dialect, frames.size(dialect)))
    score = float(v_score(truth, frames.back(read))[0]) if proved else 0.0
    return Example(prompt, kept, target, score if len(truth) else None, proved)


def _truth(entry: QuestionEntry, count: int) -> Boxes:
    boxes, is_image = entry.listed_boxes(), entry.record.slice_num is not None
    if boxes.ndim == 2 and not len(boxes) and BOX_TAG.search(entry.answer):
        boxes = DIALECTS["tags"].read(entry.answer).boxes
        boxes = boxes.replace(frame=None) if is_image else boxes
    if boxes.ndim == 2 and not is_image and (stray := (boxes.frame < 1) | (boxes.frame > count)).any():
        raise InputError(
            f"{entry.place}: a box is on frame {boxes.frame[stray][0]}, and the scan has frames 1 to {count}. "
            "`volgrid questions --check` finds all such faults."
        )
    labels = [""] * len(boxes) if boxes.label is None else boxes.label.tolist()
    return boxes.replace(label=np.array([label and name_of(label) for label in labels], object))


def _prompt(entry: QuestionEntry, question: str, view: View, inquiry: Inquiry) -> Prompt:
    """What `volgrid ask` sends, so that training matches it. Its pictures only mark the frames' places."""
    record = entry.record
    item = VisibleQuestion(
        item_id="",
        task=record.task,
        question=question,
        qa_type=record.type,
        is_volume=record.level == "volume",
        choices=record.choices,
        image_size=view.volume_size[: record.ndim],
        key=record.key,
        modality=as_text(record.modality),
        sequences=record.sequences,
        prior=record.prior,
        days=record.days,
    )
    shown = Evidence([], view=view, array=_ANY_VOLUME) if view.array else Evidence([_ANY_FRAME] * len(view), view=view)
    return question_turn(item, [shown] * len(item.series), inquiry).prompt


def _tolerance(dialect: Dialect, size: tuple[int, ...]) -> float:
    """In pixels, from the smallest step that the dialect can write."""
    steps = np.outer([0, 10.0**-dialect.scale.decimals if dialect.scale.needs_size else 1], [1] * 2 * len(size))
    zero, one = dialect.scale.to_pixels(steps, np.array([size], np.float64), np.array([2]))
    return _UNITS_OF_ROUNDING * max(float((one - zero).max()), dialect.scale.inclusive)


def _same(read: Boxes, written: Boxes, tolerance: float) -> bool:
    return np.array_equal(read.frame, written.frame) and bool((abs(read.corners - written.corners) <= tolerance).all())


def _reads_as_answer(entry: QuestionEntry, target: str) -> bool:
    text, fault = visible(target)
    if fault or entry.record.type not in CLOSED_TYPES:
        return not fault
    return mark_closed(entry.record.type, entry.record.task, entry.answer, text, entry.options)[0] == 1
