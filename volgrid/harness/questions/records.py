"""A question with its reference, and the files that hold them."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from volgrid.errors import InputError
from volgrid.formats import records

TASKS = ("detection", "localization", "classification", "counting", "diagnosis", "captioning")
CLOSED_TYPES = ("closed_ended", "single_choice", "multiple_choice", "multi_choice")
PRESET = "sgmri-vqa"
"""The render preset that gives the frames of a question that has no view of its own."""


class Box(msgspec.Struct, gc=False):
    x: float
    y: float
    width: float
    height: float
    frame: int | None = None
    slice_num: int | None = None
    label: str | None = None


class GroundTruth(msgspec.Struct):
    labels: list[str] | None = None
    bboxes: list[Box] | None = None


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
    image_size: tuple[float, float] | None = None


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
