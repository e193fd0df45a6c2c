"""Finds every group of four numbers in one answer, with the frame marker and the label key that govern it.

A marker in prose ("Frame 7:") holds until the next one. A marker straight after a box ("… on frame 7") belongs to
that box, unless its line opened with one. A key ("frame": 7) holds for its whole JSON object, before or after it.
"""

import numpy as np
from numpy.typing import NDArray

from volgrid_kernels.jit import inline, leaf
from volgrid_kernels.text import forms, words
from volgrid_kernels.text.numbers import ENDS_INSIDE, read_frames, read_list, read_number, read_whole
from volgrid_kernels.text.words import (
    COLON,
    COMMA,
    DIGIT,
    LETTER,
    OPENER,
    QUOTE,
    SPACE,
    STAR,
    Text,
    has,
    peek,
    read_word,
    skip,
)

Places = NDArray[np.int64]

# Columns of a found box. A marker is twice the position of its first digit, plus 1 after a plural; 0 is none.
START, END, FORM, MARKER, KEYED_MARKER, LABEL_START, LABEL_END, COLUMNS = range(8)
DEEPEST = 16
LONGEST_LABEL = 120


@leaf
def scan(text: Text, values: NDArray[np.float64], found: Places, objects: Places) -> tuple[int, int, int]:
    """Fill `values` (n, 4) and `found` (n, COLUMNS). `objects` (DEEPEST + 1, COLUMNS) is scratch.

    Gives the first box that counts (those before a "final answer" with boxes of its own do not), the number
    found, and the faults. The last two rows of `values` are scratch.
    """
    at = count = final = faults = cue = marker = depth = squares = named = named_form = 0
    line_first = 0  # the first box that a marker after it could still claim
    line_marked = listed = False
    keyed = values[-1]
    while at < len(text):
        start, form, byte = at, 0, peek(text, at)
        if has(text, at, LETTER):
            kind, at = read_word(text, at)
            announced, cue = cue, 0
            if kind == words.OTHER:
                at = skip(text, at, DIGIT | LETTER)
            elif kind == words.FRAME or kind == words.FRAMES:
                position, is_key, at = _frame_marker(text, at, kind == words.FRAMES)
                level = min(depth, DEEPEST)
                if position and depth and (is_key or start < objects[level, LABEL_END]):
                    objects[level, KEYED_MARKER] = position
                elif (
                    position and count > line_first and not line_marked and _trails(text, start, found[count - 1, END])
                ):
                    for box in range(line_first, count):
                        found[box, MARKER] = position
                    line_first = count
                elif position:
                    marker, line_marked = position, True
            elif kind == words.LABEL and depth:
                _label_key(text, at, objects[min(depth, DEEPEST)])
            elif kind == words.FINAL or kind == words.ANSWER:
                if _opens_answer(text, start, at, kind):
                    final = count
            elif kind == words.LOC or kind == words.LOC_UNDERSCORE:
                tokens, at = _location_tokens(text, start - 1, at, kind, values[count])
                form = (forms.LOC if kind == words.LOC else forms.LOC_UNDERSCORE) if tokens == 4 else 0
                if 0 < tokens < 4:
                    faults |= forms.CUT if len(text) - at < len("<loc_000>") else forms.BROKEN
            elif kind >= words.X:
                slot, slot_form, at = _named_value(text, at, kind, keyed)
                named, named_form = named | slot, slot_form or named_form
                if named == 15:
                    for slot in range(4):
                        values[count, slot] = keyed[slot]
                    form, named = named_form, 0
                elif not slot and announced:
                    faults |= forms.BROKEN
            else:
                listed |= kind == words.BBOXES
                cue, at = _cue(text, start, at, kind, listed)
                if cue and has(text, skip(text, at, SPACE), DIGIT):
                    numbers, after = read_list(text, skip(text, at, SPACE), values[count], 0, False)
                    if numbers == 4 and after < len(text):
                        form, at = cue, after
        elif has(text, at, OPENER):
            numbers, at = read_list(text, at + 1, values[count], 0, True)
            form = cue or forms.BARE
            if numbers == 2:
                second = skip(text, at, SPACE | COMMA)
                if peek(text, second) == byte:
                    numbers, at = read_list(text, second + 1, values[count], 2, True)
                    form = forms.POINTS if cue <= forms.BBOX else cue
                elif second == len(text) and (cue or second > at):
                    numbers = ENDS_INSIDE
            if numbers != 4:
                form = 0
                if numbers == ENDS_INSIDE and (cue or at > start + 1):
                    faults |= forms.CUT
                elif cue and at > start + 1 and numbers != 0:
                    faults |= forms.BROKEN
                squares += byte == ord("[") and numbers < 0
        elif has(text, at, DIGIT):
            numbers, at = read_list(text, at, values[count], 0, False)
            if numbers == 4 and _is_plain_box(text, start, at):
                form = forms.BARE
        else:
            at += 1
            if byte == ord("\n"):
                line_first, line_marked = count, False
            elif byte == ord("]"):
                squares = max(squares - 1, 0)
            elif byte == ord("{"):
                depth, named = depth + 1, 0
                if depth <= DEEPEST:
                    objects[depth, START], objects[depth, MARKER] = count, marker
                    objects[depth, KEYED_MARKER] = objects[depth, LABEL_START] = objects[depth, LABEL_END] = 0
            elif byte == ord("}") and depth:
                if depth <= DEEPEST:
                    marker = _close(objects[depth], found, count)
                depth, named, cue = depth - 1, 0, 0
        if form:
            found[count, START], found[count, END], found[count, FORM], found[count, MARKER] = start, at, form, marker
            found[count, KEYED_MARKER] = found[count, LABEL_START] = found[count, LABEL_END] = 0
            count += 1
            if count == len(values) - 1:
                return 0, 0, forms.TOO_MANY
    if ((depth or squares) and (count or named or listed)) or (cue and (not count or found[count - 1, FORM] != cue)):
        faults |= forms.CUT if depth or squares or cue > forms.BBOX else 0
    for level in range(min(depth, DEEPEST), 0, -1):
        _close(objects[level], found, count)
    return (final if final < count else 0), count, faults


@leaf
def _frame_marker(text: Text, at: int, plural: bool) -> tuple[int, bool, int]:
    """After "frame": the marker (0 if no number follows), whether it is a JSON key, and where it ends."""
    is_key = has(text, at, QUOTE) and has(text, skip(text, at + 1, SPACE), COLON)
    first = skip(text, at, SPACE | QUOTE | STAR | COLON)
    is_list = is_key and peek(text, first) == ord("[")
    if is_list:
        first = skip(text, first + 1, SPACE | QUOTE)
    for between in range(at, first):
        if peek(text, between) == ord("\n") and not is_key:
            return 0, False, at  # "… this slice:" above a numbered list
    if not has(text, first, DIGIT):
        return 0, False, at
    following = first
    while following >= 0:
        _, _, at, following = read_frames(text, following, plural or is_list)
    if is_list and peek(text, skip(text, at, SPACE | QUOTE)) == ord("]"):
        at = skip(text, at, SPACE | QUOTE) + 1
    return 2 * first + (plural or is_list), is_key, at


@leaf
def _trails(text: Text, word: int, box_end: int) -> bool:
    """Whether the marker at `word` follows a box as "(frame 7)" or "on frame 7"."""
    if word - box_end > len("<|box_end|>, on ") + 4:
        return False
    if peek(text, word - 1) == ord("("):
        return True
    kind, end = read_word(text, word - 3)
    return kind == words.PREPOSITION and end == word - 1 and not has(text, word - 4, LETTER)


@leaf
def _label_key(text: Text, at: int, state: Places) -> None:
    opening = skip(text, skip(text, at, QUOTE), SPACE | COLON)
    if has(text, opening, QUOTE):
        end = opening + 1
        while end <= opening + LONGEST_LABEL + 1 and end < len(text):
            if peek(text, end) == peek(text, opening):
                state[LABEL_START], state[LABEL_END] = opening + 1, end
                return
            end += 2 if peek(text, end) == ord("\\") else 1


@leaf
def _close(state: Places, found: Places, count: int) -> int:
    """Hand an object's keys to its boxes that have none from a deeper one. Gives the marker from before it."""
    for box in range(state[START], count):
        if not found[box, KEYED_MARKER]:
            found[box, KEYED_MARKER] = state[KEYED_MARKER]
        if not found[box, LABEL_END]:
            found[box, LABEL_START], found[box, LABEL_END] = state[LABEL_START], state[LABEL_END]
    return state[MARKER]


@inline
def _opens_answer(text: Text, start: int, end: int, kind: int) -> bool:
    if kind == words.FINAL:
        return read_word(text, end + 1)[0] == words.ANSWER
    return peek(text, start - 1) == ord("<") and peek(text, end) == ord(">")


@leaf
def _location_tokens(text: Text, at: int, word_end: int, kind: int, values: NDArray[np.float64]) -> tuple[int, int]:
    """Up to four of <loc0128> or <loc_128>: how many, and where they end."""
    for token in range(4):
        at = skip(text, at, SPACE) if token else at
        word, digits = read_word(text, at + 1)
        value, end = read_whole(text, digits)
        if peek(text, at) != ord("<") or word != kind or end == digits or peek(text, end) != ord(">"):
            return token, max(at, word_end)
        values[token], at = value, end + 1
    return 4, at


@leaf
def _named_value(text: Text, at: int, kind: int, values: NDArray[np.float64]) -> tuple[int, int, int]:
    """After a word such as "x" or "max_y": the bit of the slot that it filled, the form that implies, and its end."""
    slot = (kind - words.X) % 4
    form = 0 if slot < 2 else forms.NAMED_SIZE if kind <= words.HEIGHT else forms.NAMED_CORNERS
    if kind <= words.Y and peek(text, at) == ord("2"):
        slot, form = slot + 2, forms.NAMED_CORNERS
    at = skip(text, at, DIGIT)
    colon = skip(text, at, QUOTE | SPACE | STAR)
    first = skip(text, colon + 1, QUOTE | SPACE | STAR)
    value, end = read_number(text, first)
    if not has(text, colon, COLON) or end == first or end == len(text):
        return 0, 0, at
    values[slot] = value
    return 1 << slot, form, end


@leaf
def _cue(text: Text, start: int, end: int, kind: int, listed: bool) -> tuple[int, int]:
    """The form that a word announces (0 if none), and where the announcement ends."""
    if kind == words.BBOX_UNDERSCORE or kind == words.BOX_UNDERSCORE:
        if peek(text, end) == ord("2") and peek(text, end + 1) | 32 == ord("d"):
            return (forms.BBOX_2D if kind == words.BBOX_UNDERSCORE else forms.BOX_2D), end + 2
        return 0, skip(text, end, DIGIT | LETTER)
    bar = peek(text, start - 1) == ord("|")
    if peek(text, start - 1 - bar) == ord("<") and peek(text, end + bar) == ord(">"):
        end += 1 + bar
        if kind == words.BBX or kind == words.BBOX:
            return forms.BBX_TAG, end
        if kind == words.BOX:
            return forms.BOX_TAG, end
        if kind == words.BOX_START:
            return forms.BOX_START, end
        if kind == words.BEGIN_OF_BOX:
            return forms.BEGIN_OF_BOX, end
        return (forms.DET if kind == words.DET else 0), end
    if kind == words.BBOX and peek(text, end) != ord(">"):
        return (forms.BBOXES if listed else forms.BBOX), end
    return 0, end


@leaf
def _is_plain_box(text: Text, start: int, end: int) -> bool:
    """Without brackets, only "77,32,154,189" at the start of a line or after a colon is a box."""
    commas = 0
    for at in range(start, end):
        commas += has(text, at, COMMA) and has(text, at + 1, DIGIT)
    before = start - 1 - (peek(text, start - 1) == ord(" "))
    return commas == 3 and (before < 0 or peek(text, before) == ord("\n") or has(text, before, COLON))
