"""What English sentences assert about findings: labels, frames, sides and counts. Reading is linear in the length."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from volgrid.answers.closed import read_count
from volgrid.supervision.names import words

_SPAN = r"\d{1,6}(?:\s?(?:-|–|to|through)\s?\d{1,6})?(?!\.?\d|\s?(?:[mc]m|%))"
FRAMES = re.compile(rf"\b(frame|slice)s?\s{{1,3}}({_SPAN}(?:(?:,? and |, ?){_SPAN}){{0,200}})(?![a-z])", re.IGNORECASE)
BOX_TAG = re.compile(r"<bb[ox]{1,3}>[^<>]{0,120}<[/\\]bb[ox]{1,3}>")
SENTENCE_END = re.compile(r"(?<=[.!?;])\s+|\n")

_MARK = "\ue000"  # of private use: it stands for a label, whose own words then assert nothing
_FINDING = r"(?:finding|lesion|abnormalit(?:y|ie)|patholog(?:y|ie))s?"
_ABOUT_A_FINDING = re.compile(rf"\b{_FINDING}\b|{_MARK}", re.IGNORECASE)
_NO_ASSERTION = re.compile(
    r"\b(?:no|not|none|neither|nor|without|absen\w+|normal|unremarkable|intact|unlike\w*|rather|compar\w+|than|if|"
    r"whether|would|could|convention\w*|corresponds?|contralateral|exclud\w+|rul\w+ out|look\w* for|check\w*)\b|n['’]t",
    re.IGNORECASE,
)
_CLAUSE_END = re.compile(rf"{SENTENCE_END.pattern}|(?:,| and| but| with) (?=no\b)| (?=without\b)")
_IMAGE_SIDE = re.compile(
    r"\b(left|right)(?:[- ]hand)?(?: \w{1,10})? of (?:the|this|each) (?:image|frame|slice|picture)"
    r"|\b(?:image|viewer)(?:['’]s)?[- ](left|right)\b"
    r"|\b(?:upper|lower|top|bottom)[- ](left|right)\b(?! \w{0,12}(?:al|lobe)\b)",
    re.IGNORECASE,
)
_PATIENT_SIDE = re.compile(
    r"(?<!to-)(?<!to )\b(left|right)\b(?![- ](?:answer|option|choice|out|to|or|knee|leg|hip|shoulder|ankle|wrist)\b)"
    r"|\b(bilateral|both (?:sides|hemispheres))",
    re.IGNORECASE,
)
_COUNTED = re.compile(
    rf"\b(\d{{1,6}}|two|three|four|five|six|seven|eight|nine|ten) (?:separate |distinct )?(?:{_FINDING}\b|{_MARK})",
    re.IGNORECASE,
)


class TextClaim(NamedTuple):
    """`spans` are the first and last of each range of frames named."""

    text: str
    names: list[str]
    spans: list[tuple[int, int]]
    patient_sides: set[str]
    image_sides: set[str]
    number: int | None
    about_a_finding: bool


class ClaimReader:
    """Knows the labels that a store uses, and finds the longest that fits."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = {words(name): name for name in names}
        spellings = [r"[\W_]{1,5}".join(name.split()) for name in sorted(self._names, key=len, reverse=True)]
        self._label = re.compile(rf"(?<![^\W_])({'|'.join(spellings) or '(?!)'})(?:e?s)?(?![^\W_])", re.IGNORECASE)

    def asserted(self, text: str) -> list[TextClaim]:
        """One for each sentence, up to any "and no …", that neither denies, compares nor supposes."""
        masked, names = self._masked(text)
        claims = [(self._claim(sentence, names), sentence) for sentence in _CLAUSE_END.split(masked)]
        return [claim for claim, sentence in claims if not _NO_ASSERTION.search(sentence)]

    def subject(self, text: str) -> TextClaim:
        """What a question or an option is about."""
        return self._claim(*self._masked(text))

    def _masked(self, text: str) -> tuple[str, list[str]]:
        """The text without boxes and with a mark for each label, and those labels, last first."""
        names = []

        def mark(found: re.Match[str]) -> str:
            names.append(self._names.get(words(found[1]), found[1]))
            return _MARK

        return self._label.sub(mark, BOX_TAG.sub("", text.replace(_MARK, ""))), names[::-1]

    @staticmethod
    def _claim(sentence: str, names: list[str]) -> TextClaim:
        own = [names.pop() for _ in range(sentence.count(_MARK))]
        spans = [span for found in FRAMES.finditer(sentence) for span in frame_spans(found[2])]
        sides = [side.lower() or "both" for side, _ in _PATIENT_SIDE.findall(_IMAGE_SIDE.sub("", sentence))]
        counted = _COUNTED.search(FRAMES.sub("", sentence))
        return TextClaim(
            "".join(part + name for part, name in zip(sentence.split(_MARK), [*own, ""], strict=True)).strip(),
            own,
            spans,
            {"left", "right"} if "both" in sides else set(sides),
            {"".join(found).lower() for found in _IMAGE_SIDE.findall(sentence)},
            read_count(counted[1]) if counted else None,
            bool(_ABOUT_A_FINDING.search(sentence)),
        )


def frame_spans(text: str) -> list[tuple[int, int]]:
    """The first and last frame of each part of "3, 5 to 7 and 9"."""
    parts = [list(map(int, re.findall(r"\d+", part))) for part in re.findall(_SPAN, text, re.IGNORECASE)]
    return [(min(ends), max(ends)) for ends in parts]
