"""The label that stands next to a box, outside JSON."""

import json
import re

LONGEST_LABEL = 120

_TAG = re.compile(r"<[^<>\n]{1,24}>")
_LABEL = rf"(?:[^<>\[\]{{}}\n;:=.]|\.(?=\w)){{0,{LONGEST_LABEL}}}+"
_AFTER = re.compile(rf"(?:[\])> \t\r]|<[^\w>\n][^>\n]{{0,24}}>){{0,48}}+(?!,)({_LABEL})(?:[<>\]\n;]|\Z)")
_DELIMITER = re.compile(r"[<>\[\]{}\n;:=]|\.(?!\w)")
_FRAME = re.compile(r"\b(?:frame|slice)s?.\d", re.IGNORECASE)


def label_after(text: str, end: int) -> str:
    """The "cyst" of "<bbx>[…]</bbx> cyst". There is none if a sentence goes on there."""
    found = _AFTER.match(text, end)
    return found[1].strip() if found and not found[1].startswith('"') and not _FRAME.search(found[1]) else ""


def label_before(text: str, floor: int, start: int) -> str | None:
    """The "cyst" of "cyst(…)" or "<ref>cyst</ref><box>[…]". None if the box follows the one that ends at `floor`."""
    lead = _TAG.sub(">", text[max(floor, start - 2 * LONGEST_LABEL) : start]).rstrip(" \t\r*#,:=[(<>")
    if not lead:
        return None
    label = _DELIMITER.split(lead)[-1].lstrip(" \t\r*#,")
    is_syntax = label.endswith(('"', "'")) or label.casefold().endswith(("box_2d", "bbox"))
    return "" if is_syntax or len(label) > LONGEST_LABEL or _FRAME.match(label) else label


def unescaped(label: str) -> str:
    """The text of a JSON string, given without its quotes."""
    try:
        return json.loads(f'"{label}"').encode(errors="replace").decode() if "\\" in label else label
    except ValueError:
        return label
