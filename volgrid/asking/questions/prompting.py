"""A question as a prompt, in volgrid's wording. Other wording can be given with `--prompts`."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec
import numpy as np

from volgrid.answers import DIALECTS, Dialect
from volgrid.answers.instructions import box_rule
from volgrid.asking import Prompt
from volgrid.asking.prompt import Part
from volgrid.asking.protocols import PUBLISHED
from volgrid.asking.turns import Evidence, Inquiry, Turn, lettered, view_of_pictures
from volgrid.geometry import Boxes, View

PROMPTS = {
    "system": "You are reading MRI. Answer from the images alone.",
    "frame": "Frame $number:",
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
_EXAMPLE = np.array([[0.1, 0.2, 0.25], [0.3, 0.45, 0.5]])


class VisibleQuestion(msgspec.Struct, frozen=True):
    """There is no field for the answer, the reasoning, the labels or the boxes."""

    sample_id: str
    task: str
    question: str
    qa_type: str | None = None
    level: str | None = None
    choices: list[str] | dict[str, str] | None = None
    volume_id: str | None = None
    slice_num: int | None = None
    key: str | None = None
    view: dict[str, Any] | None = None
    image_size: tuple[float, ...] | None = None

    @property
    def item_id(self) -> str:
        return self.sample_id

    @property
    def is_volume(self) -> bool:
        return self.level == "volume" or (self.level is None and "_video_" in self.item_id)


def question_turn(item: VisibleQuestion, evidence: Sequence[Evidence], inquiry: Inquiry) -> Turn:
    is_volume, say, dialect = item.is_volume, inquiry.wording, inquiry.dialect or DIALECTS["tags"]
    dialect = dialect.for_boxes(len(item.image_size or (0, 0))) if item.task == "localization" else dialect
    pictures = [picture for one in evidence for picture in one.pictures]
    view = evidence[0].view or view_of_pictures(pictures) if evidence else item.view and View.from_dict(item.view)
    pictures = [picture.squared() for picture in pictures] if dialect.scale.padded else pictures
    parts: list[Part] = [one.array for one in evidence if one.array]
    for number, picture in enumerate(pictures, start=1):
        parts += [say("frame", number=str(number)), picture] if is_volume else [picture]
    kind = "multiple_choice" if item.qa_type == "multi_choice" else item.qa_type
    form = say(kind) if kind in ("closed_ended", "single_choice", "multiple_choice") else ""
    write_boxes = None
    if item.task == "localization" and dialect.ndim == 3:
        sides = view.volume_size if view else tuple(map(round, item.image_size or ()))
        told = dict(zip(("width", "height", "depth"), map(str, sides), strict=True))
        form = say("localization_3d", **told, example=example_box(dialect, sides), rule=box_rule(dialect, sides))
        write_boxes = partial(dialect.write_json, size=sides)
    elif item.task == "localization":
        size = view.size if view else (320, 320)
        written, (width, height) = example_box(dialect, size, is_volume), dialect.scale.sent_size(size)
        rule = "" if inquiry.protocol == PUBLISHED else box_rule(dialect, (width, height))
        form = say("localization", width=str(width), height=str(height), example=written, rule=rule)
        write_boxes = partial(dialect.write_json, size=(width, height))
    text = say("question", question=item.question, options=_options(item), form=form)
    return Turn(Prompt(say("system"), (*parts, text)), evidence, view=view or None, write_boxes=write_boxes)


def example_box(dialect: Dialect, size: tuple[int, ...], is_volume: bool = False) -> str:
    corners = np.rint(_EXAMPLE[:, : len(size)] * size).reshape(1, -1)
    return dialect.write(Boxes(corners, frame=[int(is_volume)], label=["finding"]), size)


def _options(item: VisibleQuestion) -> str:
    """Nothing, if the question lists them itself."""
    given = list(item.choices.values() if isinstance(item.choices, dict) else item.choices or ())
    if not given or "(A)" in item.question or item.qa_type == "closed_ended":
        return ""
    return lettered([re.sub(r"^(?:\([A-H]\)|[A-H][.):] )\s*", "", text) for text in given], "({}) {}") + "\n"
