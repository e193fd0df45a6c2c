"""A question with its reference, and the files that hold them."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from volgrid.errors import InputError
from volgrid.formats import records
from volgrid.geometry import Boxes

TASKS = ("detection", "localization", "classification", "counting", "diagnosis", "captioning")
CLOSED_TYPES = ("closed_ended", "single_choice", "multiple_choice", "multi_choice")
PRESET = "sgmri-vqa"
"""The render preset that gives the frames of a question that has no view of its own."""


class ReferenceBox(msgspec.Struct, gc=False):
    x: float
    y: float
    width: float
    height: float
    frame: int | None = None
    slice_num: int | None = None
    label: str | None = None
    z: float | None = None
    depth: float | None = None


class GroundTruth(msgspec.Struct):
    labels: list[str] | None = None
    bboxes: list[ReferenceBox] | None = None


class Question(msgspec.Struct):
    volume_id: str
    task: str
    question: str
    answer: Any
    type: str | None = None
    sample_id: str | None = None
    slice_num: int | None = None
    domain: str | None = None
    choices: list[str] | dict[str, str] | None = None
    ground_truth: GroundTruth | None = None
    key: str | None = None
    view: dict[str, Any] | None = None
    image_size: tuple[float, ...] | None = None
    """A third number, the depth, means that the question's boxes are 3D."""

    def __post_init__(self) -> None:
        if len(self.image_size or (0, 0)) not in (2, 3):
            raise ValueError("image_size is a width, a height and, for 3D boxes, a depth")
        for box in (self.ground_truth and self.ground_truth.bboxes) or ():
            if not (box.z is not None) == (box.depth is not None) == (self.ndim == 3):
                raise ValueError("a box has a z and a depth exactly where image_size has three numbers")

    @property
    def ndim(self) -> int:
        return len(self.image_size or (0, 0))


def solid_boxes(boxes: Sequence[ReferenceBox], **columns: Any) -> Boxes:
    corners = np.array([(box.x, box.y, box.z, box.width, box.height, box.depth) for box in boxes], np.float64)
    corners = corners.reshape(-1, 2, 3).cumsum(axis=1).reshape(-1, 6)
    return Boxes(corners, label=np.array([box.label or "" for box in boxes], object), **columns)


def option_texts(choices: list[str] | dict[str, str] | None, question: str | None) -> list[str]:
    """From `choices` or else from the question, without their letters."""
    given = choices.values() if isinstance(choices, dict) else choices
    texts = given or re.split(r"(?:^|\s)\([A-H]\)", question or "")[1:]
    return [re.sub(r"^(?:\([A-H]\)|[A-H][.):] )", "", text.strip()).strip().split("\n")[0] for text in texts]


def read_questions(path: Path, kind: Any = Question) -> Iterator[tuple[Any, str]]:
    """Each record of a question file as `kind`, with its place."""
    if records.suffix(path) in (".jsonl", ".ndjson"):
        for first, block in records.line_blocks(path):
            for question, line in zip(*records.decode_lines(block, kind, path, first), strict=True):
                yield question, f"{path}, line {line}"
        return
    content = records.decode(records.read_bytes(path), list[msgspec.Raw] | dict[str, msgspec.Raw], path)
    if isinstance(content, dict):
        if len(lists := [raw for raw in map(bytes, content.values()) if re.match(rb"\[\s*\{", raw)]) != 1:
            raise InputError(f"{path}: expected one list of questions. Check that this is a question file.")
        content = records.decode(lists[0], list[msgspec.Raw], path)
    for number, raw in enumerate(content, 1):
        yield records.decode(bytes(raw), kind, path, number, "record"), f"{path}, record {number}"


def as_text(value: Any) -> str | None:
    """An answer that was saved as a number, a list or an object, as the text that it was."""
    return value if value is None or isinstance(value, str) else msgspec.json.encode(value).decode()
