"""Labels as they stand in a sentence."""

import re
from collections.abc import Iterable

INERT_TAG = "\u2039\\1\u203a"  # the tag's name between single angle quotation marks

_TAG = re.compile(r"<([^<>\s][^<>]{0,60})>")
_BRACKETS = str.maketrans("[]{}", "()()")
_FOUR_NUMBERS = re.compile(r"\d(?:[\s(),;]{1,6}-?[\d.]{1,20}){3,}")
_NORMAL = re.compile(r"(?:normal|healthy|unremarkable|no (?:abnormal|finding))", re.IGNORECASE)


def name_of(label: str) -> str:
    """On one line, and with nothing that a trainer or a box reader would act on, such as `<image>`."""
    name = " ".join(label.split()).translate(_BRACKETS)
    name = _FOUR_NUMBERS.sub(lambda numbers: re.sub(r"[\s(),;]+", "/", numbers[0]), name)
    while _TAG.search(name):
        name = _TAG.sub(INERT_TAG, name)
    return name if re.search(r"[^\W\d_]{2}", name) else f"Class {name}" if name else "Unlabelled finding"


def words(name: str) -> str:
    """What two spellings of one name share."""
    return " ".join(re.findall(r"[^\W_]+", name.casefold()))


def is_within(name: str, others: Iterable[str]) -> bool:
    """Whether a name is one of the others or part of one, as "mass" is of "Extra-axial mass"."""
    return any(f" {words(name)} " in f" {words(other)} " for other in others)


def says_normal(text: str) -> bool:
    """Of a whole scan's label such as "Normal for age", or of an option."""
    return bool(_NORMAL.match(text.strip()))
