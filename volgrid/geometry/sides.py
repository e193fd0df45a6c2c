"""The words for left and right in a name or a sentence, and what they become in a mirror.

The side of a paired organ follows the picture. The left atrium and the right lobe of the liver have no twins, so they
keep their names. A text that names the heart or the liver is therefore read phrase by phrase.
"""

import re
from functools import lru_cache
from typing import NamedTuple

_RIGHT_OF = {"left": "right", "lt": "rt", "lh": "rh", "l": "r"}
_OTHER_SIDE = _RIGHT_OF | {right: left for left, right in _RIGHT_OF.items()}
_TOKEN = re.compile(r"[A-Z]+(?![a-z])\d*|[A-Za-z][a-z]*\d*|[,;:.()]")

# These are matched against tokens in lower case, with one space between them.
_OWN_VESSEL = r"anterior descending|circumflex|portal"
_NO_TWIN = re.compile(r"atri(um|al|a\b|o)|heart|cardi|coronar|\bliver|hepat|" + _OWN_VESSEL)
_VENTRICLE = re.compile(r"\b(inter|bi)?ventric")
_OF_THE_BRAIN = re.compile(r"\blat(eral)? ventric|ventricle lat(eral)?( \w+)?$|cerebr|brain|\bhorn|gliom|gliobl")
_OWN_PART = rf"(atri(um|al)|heart|cardiac|coronary|liver|hepatic|ventric(le|ular)|{_OWN_VESSEL})\b"
_QUALIFIER = r"(anterior|posterior|descending|circumflex|main|lateral|medial|lobes?|segments?|side|of|the)"
_OWN_PART_FOLLOWS = re.compile(rf"(?!of )({_QUALIFIER} )*{_OWN_PART}")
_PAIRED_ORGAN = re.compile(
    r"\b(kidney|renal|adrenal|ureter|lung|pulmonary|pleura|hil(um|ar)|bronch|(upper|middle|lower) lobe|breast|axill|"
    r"ribs?\b|ovar|adnex|test[ie]|iliac|fem(ur|oral)|hips?\b|humer|clavic|scapul|shoulder|psoas|hemidiaphragm|"
    r"pneumothorax|parotid|carotid|frontal|parietal|temporal|occipital)"
)
_PHRASE_END = re.compile(
    r"[,;:.()]|and|or|with|without|but|in|on|at|to|from|by|near|below|above|under|over|behind|beneath|beside|between|"
    r"next|adjacent|abutting|touching|along|against|than"
)


class _SideWord(NamedTuple):
    """`swaps` is None where the text does not tell whose side it is."""

    found: re.Match[str]
    swaps: bool | None


def other_side(text: str) -> str:
    """A name or a sentence as it reads in a mirror, if it `can_be_mirrored`."""
    for found, swaps in reversed(_side_words(text)):
        if swaps:
            text = text[: found.start()] + _opposite(found[0]) + text[found.end() :]
    return text


def can_be_mirrored(text: str) -> bool:
    """False if it has a side that may be that of the heart or the liver, and may be that of something else."""
    return all(word.swaps is not None for word in _side_words(text))


def has_side(text: str) -> bool:
    """Whether a mirror changes it, or may."""
    return any(word.swaps is not False for word in _side_words(text))


def sides_of(name: str) -> tuple[str, ...]:
    """Each is "left" or "right", however the name spells it."""
    return tuple("left" if word.found[0].lower() in _RIGHT_OF else "right" for word in _side_words(name))


def same_name(name: str) -> tuple[str, ...]:
    """Equal for `kidney_left`, `Kidney_L` and `Left kidney`. A name without a side equals only itself."""
    if not (words := _side_words(name)):
        return (name,)
    rest = name
    for word in reversed(words):
        rest = rest[: word.found.start()] + rest[word.found.end() :]
    return (re.sub(r"[\W_]", "", rest).casefold(), *sides_of(name))


@lru_cache(4096)
def _side_words(text: str) -> tuple[_SideWord, ...]:
    found = list(_TOKEN.finditer(text))
    tokens = [one[0].lower() for one in found]
    places = [at for at, token in enumerate(tokens) if token in _OTHER_SIDE]
    all_swap = not _lacks_a_twin(" ".join(tokens))
    return tuple(_SideWord(found[at], True if all_swap else _swaps(tokens, at)) for at in places)


def _lacks_a_twin(words: str) -> bool:
    return bool(_NO_TWIN.search(words) or (_VENTRICLE.search(words) and not _OF_THE_BRAIN.search(words)))


def _swaps(tokens: list[str], at: int) -> bool | None:
    """For the side word `at`, by the phrase that it stands in."""
    ends = [place for place, token in enumerate(tokens) if _PHRASE_END.fullmatch(token)]
    start = max((place + 1 for place in ends if place < at), default=0)
    stop = min((place for place in ends if place > at), default=len(tokens))
    phrase, following = " ".join(tokens[start:stop]), " ".join(tokens[at + 1 : stop])
    lacks_a_twin, is_paired = _lacks_a_twin(phrase), bool(_PAIRED_ORGAN.search(phrase))
    if lacks_a_twin and _OWN_PART_FOLLOWS.match(following):
        return False
    if lacks_a_twin and not is_paired and not following and re.match(_OWN_PART, phrase):  # as in heart_atrium_left
        return False
    return True if is_paired and not lacks_a_twin else None


def _opposite(word: str) -> str:
    other = _OTHER_SIDE[word.lower()]
    if word.isupper():
        return other.upper()
    return other.title() if word.istitle() else other
