"""Many answers as columns of boxes in a dialect's own units, and each answer's status."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volgrid.answers.absence import says_nothing_is_there
from volgrid.answers.convention import Convention
from volgrid.answers.grammar import ParsedBox, parse, past_prose
from volgrid.answers.labels import label_after, label_before
from volgrid.answers.status import MAX_ANSWER_BOXES, Status, visible, why_unread
from volgrid.answers.syntaxes import BBOXES, PLAIN
from volgrid.answers.writing import JsonList, Lane, Lines, Row, WrittenBox, as_columns


class ParsedAnswers(NamedTuple):
    """`statuses` and `counts` are per answer, and the rest per box. Corners are x1, y1, x2, y2."""

    statuses: list[Status]
    counts: NDArray[np.int64]
    corners: NDArray[np.float64]
    frames: NDArray[np.int64]
    labels: NDArray[Any] | None
    confidences: NDArray[np.float64] | None


def confidence_column(confidences: Sequence[float | None]) -> NDArray[np.float64] | None:
    """None if no box has one. Otherwise a box without one is certain."""
    if all(one is None for one in confidences):
        return None
    return np.array([1.0 if one is None else one for one in confidences])


def read_rows(dialect: Convention, texts: Sequence[str | None]) -> ParsedAnswers:
    """The fast lane takes what follows an answer's prose, if the grammar would read each of its labels back."""
    shown = list(map(visible, texts))
    quick = _lane(dialect)(["" if status else past_prose(text) for text, status in shown])
    counts = np.bincount(quick.answer, minlength=len(texts))
    if odd := {label for label in set(quick.labels.tolist()) if label and not _reads_back(dialect, label)}:
        counts[quick.answer[[label in odd for label in quick.labels]]] = 0
    taken = (counts > 0) & (counts <= MAX_ANSWER_BOXES)
    quick, rest = quick.where(taken[quick.answer]), np.flatnonzero(~taken)
    statuses, rows, written = [Status.READ] * len(texts), list[list[Row]](), list[ParsedBox]()
    for at in rest.tolist():
        found, sources, read = _by_grammar(dialect, shown[at][0])
        statuses[at], counts[at] = shown[at][1] or read, len(found)
        rows.append(found)
        written += sources
    parsed = as_columns(rows)
    order = np.argsort(np.concatenate([quick.answer, rest[parsed.answer]]), kind="stable")
    sides = (quick.numbers, None), (parsed.numbers, np.array([box.order for box in written], object))
    corners = np.concatenate([_corners(numbers, dialect.order, told) for numbers, told in sides]).take(order, axis=0)
    frames, labels = np.r_[quick.frames, parsed.frames][order], np.r_[quick.labels, parsed.labels][order]
    confidences = confidence_column([box.confidence for box in written])
    if confidences is not None:  # the fast lane takes no answer that has one
        confidences = np.r_[np.ones(len(quick.answer)), confidences][order]
    return ParsedAnswers(statuses, counts, corners, frames, labels if any(labels) else None, confidences)


@cache
def _lane(dialect: Convention) -> Lane:
    return dialect.writer.lane() if isinstance(dialect.writer, Lines | JsonList) else lambda _: as_columns([])


@lru_cache(maxsize=4096)
def _reads_back(dialect: Convention, label: str) -> bool:
    rows, _, status = _by_grammar(dialect, dialect.writer([WrittenBox([1, 2, 3, 4], 0, label)] * 2))
    return status is Status.READ and rows == [(0, [1, 2, 3, 4], label)] * 2


def _by_grammar(dialect: Convention, text: str) -> tuple[list[Row], list[ParsedBox], Status]:
    """A row for each box on each of its frames, and the box that each row is of."""
    found = parse(text)
    if len(found.boxes) > MAX_ANSWER_BOXES:
        return [], [], Status.OVER_LIMIT
    own = dialect.syntaxes if any(box.syntax in dialect.syntaxes for box in found.boxes) else (PLAIN, BBOXES)
    rows, sources, label, floor = list[Row](), list[ParsedBox](), "", 0
    for box in found.boxes:
        if box.syntax in own:
            label = _label(dialect, text, box, floor, label)
            for span in box.keyed_frames or box.frames or [range(1)]:
                if len(rows) + len(span) > MAX_ANSWER_BOXES:
                    return [], [], Status.OVER_LIMIT
                rows += [(frame, box.values, label) for frame in span]
                sources += [box] * len(span)
        floor = box.end
    if found.cut or rows:
        return rows, sources, Status.CUT_OFF if found.cut else Status.READ
    if found.boxes or found.broken:
        return [], [], Status.UNREADABLE
    return [], [], Status.READ if says_nothing_is_there(text) else why_unread(text)


def _label(dialect: Convention, text: str, box: ParsedBox, floor: int, previous: str) -> str:
    if box.label is not None or not dialect.label_side:
        return box.label or ""
    if dialect.label_side == "after":
        return label_after(text, box.end)
    return previous if (label := label_before(text, floor, box.start)) is None else label


def _corners(values: NDArray[np.float64], usual: str, told: Any) -> NDArray[np.float64]:
    """Two points are never a position and a size, but follow the dialect in which axis comes first."""
    untold = np.equal(told, np.array(None))
    if usual == "yxyx":
        values = np.where(np.reshape(untold | (told == "points"), (-1, 1)), values[:, [1, 0, 3, 2]], values)
    sized = (untold & (usual == "xywh")) | (told == "xywh")
    with np.errstate(all="ignore"):
        for axis in range(2):
            np.add(values[:, axis + 2], values[:, axis], out=values[:, axis + 2], where=sized)
    return values
