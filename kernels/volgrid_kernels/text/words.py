"""Character classes, and the words that matter near a box."""

import numpy as np
from numpy.typing import NDArray

from volgrid_kernels.jit import inline

Text = NDArray[np.uint8]

LETTER, DIGIT, SPACE, OPENER, CLOSER, QUOTE, STAR, COMMA, COLON = (1 << bit for bit in range(9))
_CLASSES = np.zeros(256, np.int16)
for _characters, _class in (
    (b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_", LETTER),
    (b"0123456789", DIGIT),
    (b" \t\r\n", SPACE),
    (b"[(<", OPENER),
    (b"])>", CLOSER),
    (b"\"'`", QUOTE),
    (b"*#", STAR),
    (b",", COMMA),
    (b":=", COLON),
):
    _CLASSES[list(_characters)] = _class

(
    OTHER, FRAME, FRAMES, LABEL, FINAL, ANSWER, TO, AND, PREPOSITION, NAN, INFINITY, LOC, LOC_UNDERSCORE,
    BBX, BBOX, BBOXES, BOX, BBOX_UNDERSCORE, BOX_UNDERSCORE, BOX_START, BEGIN_OF_BOX, DET,
    X, Y, WIDTH, HEIGHT, X_MIN, Y_MIN, X_MAX, Y_MAX,
) = range(30)  # fmt: skip

_SPELLINGS = {
    FRAME: " ".join(noun + end for noun in ("frame", "slice") for end in ("", "_", "_num", "_number", "_id", "_index")),
    FRAMES: "frames slices",
    LABEL: "label",
    FINAL: "final",
    ANSWER: "answer",
    TO: "to through",
    AND: "and",
    PREPOSITION: "in on at",
    NAN: "nan",
    INFINITY: "inf infinity",
    LOC: "loc",
    LOC_UNDERSCORE: "loc_",
    BBX: "bbx",
    BBOX: "bbox bounding_box",
    BBOXES: "bboxes",
    BOX: "box",
    BBOX_UNDERSCORE: "bbox_",
    BOX_UNDERSCORE: "box_",
    BOX_START: "box_start",
    BEGIN_OF_BOX: "begin_of_box",
    DET: "det",
    X: "x",
    Y: "y",
    WIDTH: "width w",
    HEIGHT: "height h",
    X_MIN: "xmin x_min min_x",
    Y_MIN: "ymin y_min min_y",
    X_MAX: "xmax x_max max_x",
    Y_MAX: "ymax y_max max_y",
}

# A word's code is five bits a letter, which is exact up to twelve letters. The codes sit in an open hash table.
_LONGEST, _SLOTS = 12, 1021
_CODES, _KINDS = np.zeros(_SLOTS, np.int64), np.zeros(_SLOTS, np.int64)
for _kind, _spellings in _SPELLINGS.items():
    for _word in _spellings.encode().split():
        _code = sum((_letter & 31) << (5 * _place) for _place, _letter in enumerate(reversed(_word)))
        _slot = _code % _SLOTS
        while _CODES[_slot]:
            _slot = (_slot + 1) % _SLOTS
        _CODES[_slot], _KINDS[_slot] = _code, _kind


@inline
def peek(text: Text, at: int) -> int:
    """The byte at `at`, or 0 outside the text."""
    return text[np.uint64(at)] if np.uint64(at) < np.uint64(len(text)) else 0


@inline
def has(text: Text, at: int, classes: int) -> bool:
    return (_CLASSES[np.uint64(peek(text, at))] & classes) != 0


@inline
def skip(text: Text, at: int, classes: int) -> int:
    while has(text, at, classes):
        at += 1
    return at


@inline
def read_word(text: Text, at: int) -> tuple[int, int]:
    """The kind of the word at `at`, in any letter case, and where it ends. Digits are not part of a word."""
    start, code = at, 0
    while has(text, at, LETTER):
        code = (code << 5) | (peek(text, at) & 31)
        at += 1
    if 0 < at - start <= _LONGEST:
        slot = np.uint64(code) % np.uint64(_SLOTS)
        while _CODES[slot]:
            if _CODES[slot] == code:
                return _KINDS[slot], at
            slot = (slot + np.uint64(1)) % np.uint64(_SLOTS)
    return OTHER, at
