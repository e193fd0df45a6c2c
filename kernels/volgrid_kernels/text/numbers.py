"""Numbers, lists of numbers, and lists of frames."""

import numpy as np
from numpy.typing import NDArray

from volgrid_kernels.jit import inline, leaf
from volgrid_kernels.text import words
from volgrid_kernels.text.words import CLOSER, COMMA, DIGIT, LETTER, QUOTE, SPACE, Text, has, peek, read_word, skip

_POWERS = np.array([float(10**power) for power in range(23)])
_LAST_FRAME = 1 << 30
NOT_A_LIST, ENDS_INSIDE = -1, -2


@inline
def read_whole(text: Text, at: int) -> tuple[int, int]:
    """The digits at `at` as a number that stops growing at 2³⁰, and where they end."""
    value = 0
    while has(text, at, DIGIT):
        value = min(value * 10 + peek(text, at) - ord("0"), _LAST_FRAME)
        at += 1
    return value, at


@leaf
def read_number(text: Text, start: int) -> tuple[float, int]:
    """The number at `start`, and where it ends: at `start` if there is none. Exact up to 15 digits."""
    sign = -1.0 if peek(text, start) == ord("-") else 1.0
    at = start + (sign < 0 or peek(text, start) == ord("+"))
    if has(text, at, LETTER):
        kind, at = read_word(text, at)
        return (np.nan, at) if kind == words.NAN else (np.inf, at) if kind == words.INFINITY else (0.0, start)
    value, power, first = 0.0, 0, at
    while has(text, at, DIGIT):
        value = value * 10 + (peek(text, at) - ord("0"))
        at += 1
    if peek(text, at) == ord(".") and (at > first or has(text, at + 1, DIGIT)):
        at += 1
        while has(text, at, DIGIT):
            if value < 1e17:
                value, power = value * 10 + (peek(text, at) - ord("0")), power - 1
            at += 1
    if at == first:
        return 0.0, start
    if peek(text, at) | 32 == ord("e"):
        negative = peek(text, at + 1) == ord("-")
        digits = at + 1 + (negative or peek(text, at + 1) == ord("+"))
        if has(text, digits, DIGIT):
            exponent, at = read_whole(text, digits)
            power += -exponent if negative else exponent
    if power:
        scale = _POWERS[abs(power)] if abs(power) < len(_POWERS) else 10.0 ** float(abs(power))
        value = value / scale if power < 0 else value * scale
    return sign * value, at


@leaf
def read_list(text: Text, at: int, values: NDArray[np.float64], filled: int, bracketed: bool) -> tuple[int, int]:
    """Read numbers into `values[filled:4]`. Gives how many there then are, and where the list ends.

    A bracketed list must reach a closing bracket; else the count is `NOT_A_LIST` or `ENDS_INSIDE`.
    """
    end = at
    while True:
        at = skip(text, end, SPACE | COMMA | QUOTE) if bracketed else end + (filled > 0 and peek(text, end) == ord(","))
        while not bracketed and peek(text, at) == ord(" "):
            at += 1
        value, after = read_number(text, at)
        if after == at or (filled % 2 == 1 and at == end):
            break
        if filled < 4:
            values[filled] = value
        filled, end = filled + 1, after
    if not bracketed:
        return filled, end
    if has(text, at, CLOSER):
        return filled, at + 1
    return (ENDS_INSIDE if at >= len(text) else NOT_A_LIST), end


@leaf
def read_frames(text: Text, at: int, plural: bool) -> tuple[int, int, int, int]:
    """One frame or range, such as 7, 3-5 or "3 to frame 5": its first and last frame, its end, and the next one.

    After a plural ("Frames 3, 5 and 8") another may follow; otherwise the next is at -1.
    """
    first, end = read_whole(text, at)
    if peek(text, end) == ord(".") and peek(text, end + 1) == ord("0"):
        end = skip(text, end + 1, DIGIT)
    last, at = first, _skip_blanks(text, end)
    kind, after = read_word(text, at)
    if peek(text, at) == ord("-"):
        after = at + 1
    elif peek(text, at) == 0xE2 and peek(text, at + 1) == 0x80 and 0x90 <= peek(text, at + 2) <= 0x94:  # dashes
        after = at + 3
    elif kind != words.TO:
        after = -1
    if after > 0:
        at = _skip_blanks(text, after)
        noun, after_noun = read_word(text, at)
        value, after_value = read_whole(text, _skip_blanks(text, after_noun) if noun == words.FRAME else at)
        # "Frame 1 - 2 lesions" is one frame.
        counts = not plural and kind != words.TO and at > end + 1 and has(text, _skip_blanks(text, after_value), LETTER)
        if value > first and not counts and not _is_coordinate(text, after_value):
            last, end = value, after_value
    if not plural:
        return first, last, end, -1
    at = skip(text, end, QUOTE)
    at = skip(text, at + 1, SPACE | QUOTE) if has(text, at, COMMA) else _skip_blanks(text, at)
    kind, after = read_word(text, at)
    if kind == words.AND or peek(text, at) == ord("&"):
        at = _skip_blanks(text, max(after, at + 1))
    return first, last, end, (at if at > end and has(text, at, DIGIT) else -1)


@inline
def _skip_blanks(text: Text, at: int) -> int:
    while peek(text, at) == ord(" "):
        at += 1
    return at


@inline
def _is_coordinate(text: Text, after_digits: int) -> bool:
    return peek(text, after_digits) == ord(".") and has(text, after_digits + 1, DIGIT)
