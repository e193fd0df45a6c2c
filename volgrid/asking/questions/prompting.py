"""A question as a prompt, in volgrid's wording. Other wording can be given with `--prompts`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec
import numpy as np

from volgrid.answers import DIALECTS, Dialect
from volgrid.answers.instructions import box_rule
from volgrid.asking.prompt import Part, Prompt
from volgrid.asking.protocols import PUBLISHED
from volgrid.asking.questions.records import (
    CLOSED_TYPES,
    Choices,
    Question,
    as_text,
    choice_list,
    spelled,
    without_letter,
)
from volgrid.asking.questions.series import ShownSeries, shown_series
from volgrid.asking.turns import Evidence, Inquiry, Turn, lettered, view_of_pictures
from volgrid.asking.wording import Wording
from volgrid.geometry import Boxes, View

PROMPTS = {
    "system": "You are reading $modality. Answer from the images alone.",
    "frame": "Frame $number:",
    "earlier_visit": "Earlier visit:",
    "later_visit": "Later visit, $days days after the earlier one:",
    "later_visit_undated": "Later visit:",
    "sequence": "Sequence $sequence:",
    "aligned": (
        "These series are aligned: a position, and a frame's number, mean the same place in each. A place that is "
        "marked in one need not be marked again in another."
    ),
    "question": "$question\n$options\n$form",
    "closed_ended": "Begin your reply with the answer itself.",
    "single_choice": "Begin your reply with the letter of one option.",
    "multiple_choice": "Begin your reply with the letters of all the options that apply, as in (A), (C).",
    "localization": (
        "Each image is $width×$height pixels. Write a box for each finding asked about, or say that there is no "
        "finding. A box is written like this:\n$example\n$rule"
    ),
    "localization_3d": (
        "The volume is $width×$height×$depth: columns, rows and slices. Write one 3D box for each finding asked about, "
        "or say that there is no finding. A box is written like this:\n$example\n$rule"
    ),
    "judge": (
        "Rate an answer about an MRI against the reference, from 1 to 10, on each of accuracy, relevance and "
        "helpfulness. You do not see the images, so take the reference as the truth."
    ),
}
_MODALITIES = {"CT": "CT", "PT": "PET", "NM": "nuclear medicine", "US": "ultrasound"}  # by their DICOM codes
_EXAMPLE = np.array([[0.1, 0.2, 0.25], [0.3, 0.45, 0.5]])  # the example box's two corners, as shares of each side
_SIZE_WITHOUT_IMAGES = (320, 320)


class VisibleQuestion(msgspec.Struct, frozen=True, kw_only=True):
    """What a model may be shown. There is no field for the answer, the reasoning, the labels or the boxes."""

    item_id: str
    task: str | None
    question: str | None
    qa_type: str | None = None
    is_volume: bool = False
    choices: Choices = None
    volume_id: str = ""
    slice_num: int | None = None
    key: str | None = None
    view: dict[str, Any] | None = None
    image_size: tuple[float, ...] | None = None
    modality: str | None = None
    sentence: str | None = None
    sequences: list[str] | None = None
    prior: str | None = None
    days: int | None = None

    @classmethod
    def of(cls, question: Question) -> "VisibleQuestion":
        return cls(
            item_id=question.sample_id or "",
            task=spelled(question.task),
            question=question.question,
            qa_type=spelled(question.type),
            is_volume=question.level == "volume",
            choices=question.choices,
            volume_id=question.volume_id,
            slice_num=question.slice_num,
            key=question.key,
            view=question.view,
            image_size=question.image_size,
            modality=as_text(question.modality),
            # A template may leave the sentence out.
            sentence=question.sentence if question.sentence and question.sentence in question.question else None,
            sequences=question.sequences,
            prior=question.prior,
            days=question.days,
        )

    @property
    def series(self) -> list[ShownSeries]:
        return shown_series(self.key or self.volume_id, self.prior, self.sequences)


def question_turn(item: VisibleQuestion, evidence: Sequence[Evidence], inquiry: Inquiry) -> Turn:
    wording = inquiry.wording
    dialect = inquiry.dialect or DIALECTS["tags"]
    asks_for_boxes = item.task == "localization"
    if asks_for_boxes:
        dialect = dialect.for_boxes(len(item.image_size) if item.image_size else 2)

    view = _view_shown(item, evidence)
    if evidence and (item.prior or item.sequences):
        parts = _labelled_series(item, evidence, dialect, wording)
        series = tuple(map(_series_name, item.series))
    else:
        parts = _frames(item, evidence, dialect, wording)
        series = ()

    if asks_for_boxes:
        form, size = _box_form(item, view, dialect, inquiry)
        write_boxes = partial(dialect.write_json, size=size)
    else:
        form = _closed_form(item, wording)
        write_boxes = None
    parts.append(wording("question", question=item.question or "", options=_options(item), form=form))
    prompt = Prompt(wording("system", modality=_modality(item)), tuple(parts), series, item.sentence)
    key = item.key or (evidence[0].key if evidence else None)
    return Turn(prompt, evidence, view=view, write_boxes=write_boxes, ndim=dialect.ndim, key=key)


def example_box(dialect: Dialect, size: tuple[int, ...], is_volume: bool = False) -> str:
    corners = np.rint(_EXAMPLE[:, : len(size)] * size).reshape(1, -1)
    return dialect.write(Boxes(corners, frame=[int(is_volume)], label=["finding"]), size)


def _modality(item: VisibleQuestion) -> str:
    if item.sequences:
        return "medical images"  # they may be of several modalities
    return _MODALITIES.get(item.modality or "", "MRI")


def _frames(item: VisibleQuestion, evidence: Sequence[Evidence], dialect: Dialect, wording: Wording) -> list[Part]:
    """Of one series: its array, or its pictures, which are numbered if the question is about a volume."""
    parts: list[Part] = [one.array for one in evidence if one.array]
    pictures = [picture for one in evidence for picture in one.pictures]
    for number, picture in enumerate(pictures, start=1):
        if item.is_volume:
            parts.append(wording("frame", number=str(number)))
        parts.append(picture.squared() if dialect.scale.padded else picture)
    return parts


def _labelled_series(
    item: VisibleQuestion, evidence: Sequence[Evidence], dialect: Dialect, wording: Wording
) -> list[Part]:
    """Each series after its label. No label has a session's name or a date, which could identify a patient."""
    parts: list[Part] = []
    visit = None
    for series, shown in zip(item.series, evidence, strict=True):
        if series.visit != visit:
            visit = series.visit
            parts.append(_visit_label(series, item.days, wording))
        if series.sequence:
            parts.append(wording("sequence", sequence=series.sequence))
        parts += _frames(item, [shown], dialect, wording)
    if len(evidence) > 1:
        parts.append(wording("aligned"))
    return parts


def _visit_label(series: ShownSeries, days: int | None, wording: Wording) -> str:
    if series.visit == "earlier":
        return wording("earlier_visit")
    return wording("later_visit_undated") if days is None else wording("later_visit", days=str(days))


def _series_name(series: ShownSeries) -> str:
    """As in `Prompt.series`: "earlier", "FLAIR" or "earlier FLAIR"."""
    return " ".join(filter(None, (series.visit, series.sequence)))


def _view_shown(item: VisibleQuestion, evidence: Sequence[Evidence]) -> View | None:
    if evidence:
        return evidence[0].view or view_of_pictures([picture for one in evidence for picture in one.pictures])
    return View.from_dict(item.view) if item.view else None


def _closed_form(item: VisibleQuestion, wording: Wording) -> str:
    """How the answer is to begin. An open question is told nothing."""
    if item.qa_type not in CLOSED_TYPES:
        return ""
    return wording("multiple_choice" if item.qa_type == "multi_choice" else item.qa_type)


def _box_form(
    item: VisibleQuestion, view: View | None, dialect: Dialect, inquiry: Inquiry
) -> tuple[str, tuple[int, ...]]:
    """How boxes are to be written, and the size of the image or the volume that the model is told."""
    if dialect.ndim == 3:
        sides = view.volume_size if view else tuple(map(round, item.image_size or ()))
        width, height, depth = map(str, sides)
        example = example_box(dialect, sides)
        rule = box_rule(dialect, sides)
        form = inquiry.wording("localization_3d", width=width, height=height, depth=depth, example=example, rule=rule)
        return form, sides

    size = view.size if view else _SIZE_WITHOUT_IMAGES
    sent_size = dialect.scale.sent_size(size)
    width, height = map(str, sent_size)
    example = example_box(dialect, size, item.is_volume)
    rule = "" if inquiry.protocol == PUBLISHED else box_rule(dialect, sent_size)
    return inquiry.wording("localization", width=width, height=height, example=example, rule=rule), sent_size


def _options(item: VisibleQuestion) -> str:
    """Nothing, if the question lists them itself."""
    options = choice_list(item.choices)
    if not options or "(A)" in (item.question or "") or item.qa_type == "closed_ended":
        return ""
    texts = [without_letter(option) for option in options]
    return lettered(texts, "({}) {}") + "\n"
