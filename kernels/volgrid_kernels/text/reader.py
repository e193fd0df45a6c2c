"""The boxes of many answers, as flat arrays."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from volgrid_kernels.jit import internal, kernel, leaf
from volgrid_kernels.text import forms
from volgrid_kernels.text.labels import label_after, label_before
from volgrid_kernels.text.numbers import read_frames
from volgrid_kernels.text.scanner import (
    COLUMNS,
    DEEPEST,
    END,
    FORM,
    KEYED_MARKER,
    LABEL_END,
    LABEL_START,
    MARKER,
    START,
    Places,
    scan,
)
from volgrid_kernels.text.words import Text

_FRAME, _FORM, _LABEL_HASH, _LABEL_START, _LABEL_END, _DETAILS = range(6)


class Found(NamedTuple):
    """Per answer: `counts` of boxes, `faults`, and all the forms `seen`. The rest is per box, in answer order."""

    counts: Places
    faults: Places
    seen: Places
    values: NDArray[np.float64]
    frame: Places
    form: Places
    label_hash: Places  # 0 without a label
    label_span: Places


@kernel
def read_answers(buffer: Text, offsets: Places, own: int, also: int, label_side: int, limit: int) -> Found:
    """Answer i is `buffer[offsets[i]:offsets[i + 1]]`. Its boxes in the `own` forms count; if it has none, those
    in the forms `also` do. A box on a range of frames is repeated on each. Past `limit` boxes it gives none.
    """
    answers = len(offsets) - 1
    counts, faults, seen = np.zeros(answers, np.int64), np.zeros(answers, np.int64), np.zeros(answers, np.int64)
    quads, found = np.empty((limit + 2, 4)), np.empty((limit + 2, COLUMNS), np.int64)
    objects = np.zeros((DEEPEST + 1, COLUMNS), np.int64)
    room = limit + (offsets[-1] - offsets[0]) // 32
    values, details = np.empty((room, 4)), np.empty((room, _DETAILS), np.int64)
    total = 0
    for answer in range(answers):
        text = buffer[offsets[answer] : offsets[answer + 1]]
        first, last, faults[answer] = scan(text, quads, found, objects)
        for box in range(first, last):
            seen[answer] |= found[box, FORM]
        if total + limit > len(values):
            values, details = _doubled(values, total), _doubled(details, total)
        wanted = own if seen[answer] & own else also
        count = _collect(
            text,
            quads[first:last],
            found[first:last],
            wanted,
            label_side,
            values[total:],
            details[total : total + limit],
        )
        if count < 0:
            faults[answer], count = forms.TOO_MANY, 0
        for box in range(total, total + count):
            details[box, _LABEL_START] += offsets[answer]
            details[box, _LABEL_END] += offsets[answer]
        counts[answer] = count
        total += count
    kept = details[:total]
    spans = kept[:, _LABEL_START:]
    return Found(counts, faults, seen, values[:total], kept[:, _FRAME], kept[:, _FORM], kept[:, _LABEL_HASH], spans)


@internal
def _doubled(rows: NDArray[np.generic], used: int) -> NDArray[np.generic]:
    larger = np.empty((2 * len(rows), rows.shape[1]), rows.dtype)
    for row in range(used):
        for column in range(rows.shape[1]):
            larger[row, column] = rows[row, column]
    return larger


@leaf
def _collect(
    text: Text,
    quads: NDArray[np.float64],
    found: Places,
    wanted: int,
    label_side: int,
    values: NDArray[np.float64],
    details: Places,
) -> int:
    """Write out the boxes in the wanted forms, once for each of their frames. Gives -1 if they do not fit."""
    count = label_start = label_end = 0
    for box in range(len(found)):
        if not found[box, FORM] & wanted:
            continue
        start, end = found[box, LABEL_START], found[box, LABEL_END]
        if not end and label_side == forms.LABEL_AFTER:
            start, end = label_after(text, found[box, END])
        elif not end and label_side == forms.LABEL_BEFORE:
            floor = found[box - 1, END] if box else 0
            start, end = label_before(text, found[box, START], floor)
            if start == end == floor:  # one label for several boxes
                start, end = label_start, label_end
        label_start, label_end, label_hash = start, end, 0
        for at in range(start, end):
            label_hash = (label_hash ^ text[at]) * 1099511628211 + 1
        marker = found[box, KEYED_MARKER] or found[box, MARKER]
        following = marker // 2
        while following >= 0:
            first, last, _, following = read_frames(text, following, marker % 2 == 1) if marker else (0, 0, 0, -1)
            if count + last - first >= len(details):
                return -1
            for frame in range(first, last + 1):
                for corner in range(4):
                    values[count, corner] = quads[box, corner]
                details[count, _FRAME], details[count, _FORM] = frame, found[box, FORM]
                details[count, _LABEL_HASH] = label_hash
                details[count, _LABEL_START], details[count, _LABEL_END] = start, end
                count += 1
    return count
