"""A question with its reference. `volgrid questions` writes these, and every other command reads them as this type."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any
from unicodedata import normalize

import msgspec
import numpy as np

from volgrid.formats.tables import column_name
from volgrid.geometry import Boxes

TASKS = ("detection", "localization", "classification", "counting", "diagnosis", "captioning")
ANY_CHANGE = "any"
CLOSED_TYPES = ("closed_ended", "single_choice", "multiple_choice", "multi_choice")
LETTERS = "ABCDEFGH"
PRESET = "sgmri-vqa"
"""The render preset that gives the frames of a question that has no view of its own."""

Choices = list[str] | dict[str, str] | None

_LISTED_OPTION = re.compile(r"(?:^|\s)\([A-H]\)")
_OPTION_LETTER = re.compile(r"^(?:\([A-H]\)|[A-H][.):] )\s*")


class ReferenceBox(msgspec.Struct, gc=False, omit_defaults=True):
    x: float
    y: float
    width: float
    height: float
    frame: int | None = None
    slice_num: int | None = None
    label: str | None = None
    z: float | None = None
    depth: float | None = None


class GroundTruth(msgspec.Struct, omit_defaults=True):
    labels: list[str] | None = None
    bboxes: list[ReferenceBox] | None = None
    diagnosis: Any = None
    later_lesions: list[ReferenceBox] | None = None
    """In a question about change, every lesion of the later visit, changed or not. A control marks these."""


class Question(msgspec.Struct, omit_defaults=True):
    """It is about one image if it has a `slice_num`, and otherwise about a volume.

    The fields are those of SGMRI-VQA's files, with `key`, `view`, `image_size`, and those from `sentence` on.
    `slice_num` counts from 1. `reasoning` has the steps to the answer, which volgrid takes only from the annotations.
    """

    volume_id: str
    task: str
    question: str
    answer: Any
    type: str | None = None
    sample_id: str | None = None
    slice_num: int | None = None
    domain: str | None = None
    choices: Choices = None
    ground_truth: GroundTruth | None = None
    key: str | None = None
    view: dict[str, Any] | None = None
    image_size: tuple[float, ...] | None = None
    """A third number, the depth, means that the question's boxes are 3D."""
    reasoning: Any = None
    num_slices: Any = None
    modality: Any = None
    sentence: str | None = None
    midline: float | str | None = None
    sequences: list[str] | None = None
    """The sequences of each visit that are shown, each through the `view` of `key`."""
    prior: str | None = None
    """In a question about change, the earlier visit's scan. `key` is the later one's."""
    days: Any = None
    """From the earlier visit to the later."""
    change: Any = None
    """What it asks about: "new", "grown", "shrunk", "resolved", or `ANY_CHANGE`."""

    def __post_init__(self) -> None:
        if self.ndim not in (2, 3):
            raise ValueError("image_size is a width, a height and, for 3D boxes, a depth")
        if (self.prior or self.sequences) and not (self.key and self.view):
            raise ValueError("a question with a prior or with sequences needs a key and a view")
        if self.prior is None:
            self.days = self.change = None  # other files may have such fields, with meanings of their own
        elif not (isinstance(self.days, int | None) and isinstance(self.change, str | None)):
            raise ValueError("with a prior, days is a whole number and change is text")
        is_3d = self.ndim == 3
        for box in self.boxes:
            if (box.z is not None) != is_3d or (box.depth is not None) != is_3d:
                raise ValueError("a box has a z and a depth exactly where image_size has three numbers")

    @property
    def ndim(self) -> int:
        return len(self.image_size) if self.image_size else 2

    @property
    def level(self) -> str:
        return "volume" if self.slice_num is None else "image"

    @property
    def scan_name(self) -> str:
        return self.key or self.volume_id

    @property
    def boxes(self) -> list[ReferenceBox]:
        if self.ground_truth is None:
            return []
        return self.ground_truth.bboxes or []


def flat_boxes(boxes: Sequence[ReferenceBox], frames: Sequence[int], item: Sequence[int] | None = None) -> Boxes:
    labels = np.array([box.label or "" for box in boxes], object)
    items = None if item is None else np.array(item, np.int64)
    sides = [(box.x, box.y, box.width, box.height) for box in boxes]
    return Boxes.from_xywh(sides, frame=frames, label=labels).replace(item=items)


def solid_boxes(boxes: Sequence[ReferenceBox], item: Sequence[int] | None = None) -> Boxes:
    numbers = np.array([(box.x, box.y, box.z, box.width, box.height, box.depth) for box in boxes], np.float64)
    starts, sizes = np.split(numbers.reshape(-1, 6), 2, axis=1)
    labels = np.array([box.label or "" for box in boxes], object)
    items = None if item is None else np.array(item, np.int64)
    return Boxes(np.hstack([starts, starts + sizes]), item=items, label=labels)


def choice_list(choices: Choices) -> list[str]:
    if isinstance(choices, dict):
        return list(choices.values())
    return choices or []


def without_letter(option: str) -> str:
    """An option's text, from "(A) text" or "A. text"."""
    return _OPTION_LETTER.sub("", option)


def option_texts(choices: Choices, question: str | None) -> list[str]:
    """From `choices` or else from the question, without their letters."""
    options = choice_list(choices) or _LISTED_OPTION.split(question or "")[1:]
    texts = [without_letter(option.strip()) for option in options]
    return [text.partition("\n")[0] for text in texts]


@lru_cache(maxsize=256)
def spelled(name: str | None) -> str | None:
    """A task, a level or a type in the one spelling that is used from here on."""
    if not name:
        return name
    return column_name(normalize("NFKC", name)).replace("localisation", "localization")


def as_text(value: Any) -> str | None:
    """An answer that was saved as a number, a list or an object, as the text that it was."""
    if value is None or isinstance(value, str):
        return value
    return msgspec.json.encode(value).decode()
