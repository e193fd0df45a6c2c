"""3D boxes in an answer: six numbers in brackets, in a JSON object or on a line of text."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from volgrid.answers.absence import says_nothing_is_there
from volgrid.answers.convention import Convention
from volgrid.answers.grammar import CONFIDENCE, FINAL_ANSWER, NUMBER, confidence_of
from volgrid.answers.labels import LONGEST_LABEL, label_after, unescaped
from volgrid.answers.reading import ParsedAnswers, confidence_column
from volgrid.answers.status import MAX_ANSWER_BOXES, Status, visible, why_unread
from volgrid.answers.syntaxes import BBOX_3D, BX_START, PLAIN, Syntax

_GAP = r"[\s,\"']"
_BOX = re.compile(
    rf"(?:(?P<m3d>{BX_START.marker})\s*+|(?P<json>{BBOX_3D.marker})[\"':=\s]*+"
    r"|(?P<other>\b(?:points?(?:_3d)?|slices|frames|indices|values|sizes|shape)[\"':=\s]*+(?:are )?))?"
    rf"[\[(]{_GAP}*+(?P<numbers>{NUMBER}(?:{_GAP}++{NUMBER}){{5}}){_GAP}*+[\])](?! ?[mc]m\b)",
    re.IGNORECASE | re.ASCII,
)
_NUMBERS = re.compile(NUMBER, re.IGNORECASE | re.ASCII).findall
_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_OBJECT = re.compile(rf'(\{{(?:{_STRING}|[^{{}}"])*+\}}?)')
_LABEL = re.compile(rf'"label"\s*+:\s*+"((?:[^"\\\n]|\\.){{0,{LONGEST_LABEL}}}+)"')
_CONFIDENCE = re.compile(rf"\b{CONFIDENCE}", re.IGNORECASE | re.ASCII)
_ANNOUNCED = re.compile(rf"(?:{BX_START.marker}|{BBOX_3D.marker})[\"':=\s]*+[\[(]\s*+[^\s\])]", re.IGNORECASE)
_UNFINISHED = re.compile(rf"(?:[\[(]\s*+\d[-\d\s.,]*+|{BX_START.marker}[\s\[]*+)\Z", re.IGNORECASE)


class Solid(NamedTuple):
    """`values` are its numbers as written."""

    values: list[float]
    syntax: Syntax
    label: str
    confidence: float | None


def find_solids(text: str) -> Iterator[Solid]:
    for at, part in enumerate(_OBJECT.split(text)):
        keyed = _LABEL.search(part) if at % 2 else None
        unlabelled = _LABEL.sub("", part) if keyed else part
        rated = _CONFIDENCE.search(unlabelled) if at % 2 else None
        confidence = confidence_of(rated["confidence"]) if rated else None
        for box in _BOX.finditer(unlabelled):
            if not box["other"]:
                label = unescaped(keyed[1]) if keyed else "" if at % 2 else _label_beside(part, box.end())
                syntax = BX_START if box["m3d"] else BBOX_3D if box["json"] else PLAIN
                yield Solid(list(map(float, _NUMBERS(box["numbers"]))), syntax, label, confidence)


def read_solids(dialect: Convention, texts: Sequence[str | None]) -> ParsedAnswers:
    """As `read_rows`, with corners x1, y1, z1, x2, y2, z2 and no frames."""
    answers = [_read(dialect, *visible(text)) for text in texts]
    boxes = [box for found, _ in answers for box in found]
    numbers = np.array([box.values for box in boxes], np.float64).reshape(-1, 6)
    labels = np.array([box.label for box in boxes], object)
    return ParsedAnswers(
        [status for _, status in answers],
        np.array([len(found) for found, _ in answers], np.int64),
        numbers[:, [2, 1, 0, 5, 4, 3]] if dialect.order == "zyxzyx" else numbers,
        np.zeros(len(boxes), np.int64),
        labels if any(labels) else None,
        confidence_column([box.confidence for box in boxes]),
    )


def _read(dialect: Convention, text: str, status: Status | None) -> tuple[list[Solid], Status]:
    found = list(find_solids(re.split(FINAL_ANSWER, text, flags=re.IGNORECASE)[-1])) or list(find_solids(text))
    if len(found) > MAX_ANSWER_BOXES:
        return [], Status.OVER_LIMIT
    boxes = [box for box in found if box.syntax in dialect.syntaxes] or [box for box in found if box.syntax is PLAIN]
    bare = re.sub(_STRING, "", text)
    unclosed = boxes and (bare.count("[") > bare.count("]") or bare.count("{") > bare.count("}"))
    if status or unclosed or _UNFINISHED.search(text, max(len(text) - 200, 0)):
        return boxes, status or Status.CUT_OFF
    if boxes or found or _ANNOUNCED.search(text):
        return boxes, Status.READ if boxes else Status.UNREADABLE
    return [], Status.READ if says_nothing_is_there(text) else why_unread(text)


def _label_beside(text: str, end: int) -> str:
    return label_after(text, end + len("<bx_end>") * text.startswith("<bx_end>", end))
