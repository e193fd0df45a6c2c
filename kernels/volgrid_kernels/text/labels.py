"""The label that stands next to a box, outside JSON."""

from volgrid_kernels.jit import inline, leaf
from volgrid_kernels.text import words
from volgrid_kernels.text.scanner import LONGEST_LABEL
from volgrid_kernels.text.words import CLOSER, COLON, COMMA, DIGIT, OPENER, SPACE, STAR, Text, has, peek, read_word

_LONGEST_TAG = 24


@leaf
def label_before(text: Text, box: int, floor: int) -> tuple[int, int]:
    """The span of "cyst" in "cyst(…)" or "<ref>cyst</ref><box>[…]", no earlier than `floor`. Empty if none."""
    end = box
    while end > floor and peek(text, end - 1) != ord("\n"):
        if peek(text, end - 1) == ord(">"):
            tag = end - 1
            while tag > max(floor, end - _LONGEST_TAG) and peek(text, tag) != ord("<"):
                tag -= 1
            end = tag
        elif has(text, end - 1, OPENER | SPACE | STAR | COMMA | COLON):
            end -= 1
        else:
            break
    start = end
    while start > floor and not _ends_label(text, start - 1):
        if end - start >= LONGEST_LABEL:
            return 0, 0
        start -= 1
    while start < end and has(text, start, SPACE | STAR | COMMA):
        start += 1
    return (0, 0) if _is_marker(text, start) else (start, end)


@leaf
def label_after(text: Text, box_end: int) -> tuple[int, int]:
    """The span of "cyst" in "<bbx>[…]</bbx> cyst". Empty if there is none, or if a sentence goes on there."""
    start = box_end
    while peek(text, start) != ord("\n") and start < box_end + 2 * _LONGEST_TAG:
        if peek(text, start) == ord("<") and not has(text, start + 1, words.LETTER):
            while start < box_end + 2 * _LONGEST_TAG and peek(text, start) != ord(">"):
                start += 1
        elif has(text, start, CLOSER | SPACE):
            start += 1
        else:
            break
    end = start
    while end < len(text) and not _ends_label(text, end):
        if end - start >= LONGEST_LABEL or _is_marker(text, end):
            return 0, 0
        end += 1
    if peek(text, end) == ord(".") or peek(text, end) == ord("[") or has(text, end, COLON) or has(text, start, COMMA):
        return 0, 0
    while end > start and has(text, end - 1, SPACE):
        end -= 1
    return start, end


@inline
def _ends_label(text: Text, at: int) -> bool:
    byte = peek(text, at)
    if byte == ord("."):
        return not has(text, at + 1, DIGIT | words.LETTER)
    brackets = byte == ord("<") or byte == ord(">") or byte == ord("[") or byte == ord("]")
    return brackets or byte == ord("\n") or byte == ord(";") or has(text, at, COLON)


@inline
def _is_marker(text: Text, at: int) -> bool:
    kind, end = read_word(text, at)
    return (kind == words.FRAME or kind == words.FRAMES) and has(text, end + 1, DIGIT)
