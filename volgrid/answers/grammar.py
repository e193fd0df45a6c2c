"""The box grammar: finds the boxes in one answer, with their frames and labels.

`_RULES` pairs each pattern with what to do when it is met. Patterns see the text in lower case, and repeat
possessively, so the time is linear in the text's length.

A frame in prose ("Frame 7:") holds until the next one. A frame straight after a box ("… on frame 7") belongs to
that box, unless its line opened with one. A key ("frame": 7, "score": 0.3) holds for its whole JSON object.

How an answer is read, here and in the modules beside this one:
- Markers and code fences may be absent, as when a server strips them. Another family's markers are never read, because
  their numbers would be misplaced.
- Thinking is dropped: `<think>`, `[THINK]`, `◁think▷`, MedGemma's markers and an `analysis` channel. Boxes before a
  "final answer" that has boxes of its own are dropped too. The whole boxes of a cut-off answer are kept.
- A key `score`, `confidence`, `conf` or `probability` in a box's JSON object is its confidence. A number above 1, up to
  100, is a percentage. Beside boxes that have one, a box without a confidence has 1.
- Numbers that the text calls something else are not a box, as in "slices [1, 2, 3, 4]", "the points (1, 2), (3, 4)" or
  `<points x1="1" y1="2" x2="3" y2="4">`.
- An answer without boxes means "no finding" if it is an empty list or denies a finding, and states no other finding. "I
  don't see any lesions" means that. "No haemorrhage, but a cyst is seen" is unreadable. So is an answer with any
  sentence that might state a finding. A missing structure, as in "The ACL is absent", is a finding, and "Sorry, no" is
  a refusal.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from volgrid.answers import syntaxes
from volgrid.answers.labels import LONGEST_LABEL, unescaped
from volgrid.answers.status import MAX_ANSWER_BOXES
from volgrid.answers.syntaxes import PLAIN, Syntax

Order = Literal["xyxy", "yxyx", "xywh"]
Frames = list[range]

NUMBER = r"[-+]?(?:(?:\d++\.?\d*+|\.\d++)(?:e[-+]?\d++)?|nan\b|inf(?:inity)?\b)"
FINAL_ANSWER = r"final[ _]answer|<answer>"
CONFIDENCE = rf"(?:score|conf|confidence(?:_score)?|probability)[\"']?\s*+:\s*+[\"']?(?P<confidence>{NUMBER} ?%?)"
_GAP = r"[\s,\"'`]"
_OPEN, _CLOSE = rf"[\[(<]{_GAP}*+", rf"{_GAP}*+[\])>]"
_PAIR = rf"{NUMBER}{_GAP}++{NUMBER}"
_FOUR = rf"{_PAIR}{_GAP}++{_PAIR}"
_POINT = rf"{_OPEN}{_PAIR}{_CLOSE}"
_DASH = r"[-\u2010-\u2014]"
_LOCATION = r"<loc_?\d++(?:\.\d++)?>"
_NOUN = r"(?:frame|slice)"
_RANGE = rf"\d++(?:\.0++)?(?: *+(?:{_DASH}|to|through) *+(?:{_NOUN} *+)?\d++(?!\.\d))?"
_RANGES = rf"{_RANGE}(?:[\"']?(?:,\s*+(?:and |& )?| ++(?:and |& )?)[\"']?{_RANGE})*+"
_FRAME_LIST = rf"[\[(]{_GAP}*+{_RANGES}{_GAP}*+[\])]"
_SIDES = {"w": "width", "h": "height"} | {
    spelling.format(axis, end): f"{axis}{number}"
    for axis in "xy"
    for number, end in ((1, "min"), (2, "max"))
    for spelling in ("{0}{1}", "{0}_{1}", "{1}_{0}")
}
_SIDES |= {"x": "x1", "y": "y1"} | {name: name for name in _SIDES.values()}
_ANY_MARKER = "|".join(one.marker for one in (*syntaxes.MARKED, PLAIN) if one.marker)

_NUMBERS = re.compile(NUMBER, re.ASCII).findall
_RANGE_ENDS = re.compile(rf"(\d+)(?:\.0+)?(?: *(?:{_DASH}|to|through) *(?:{_NOUN} *)?(\d+))?", re.ASCII).findall
_LETTER = re.compile("[a-z}]").search
_TRAILING = re.compile(r"(?:\(|\b(?:in|on|at) )\Z").search
_UNBRACKETED = re.compile(rf"\s*+({NUMBER}(?:[, ]++{NUMBER}){{3}})(?=[^\d.])(?![, ]*+\d)", re.ASCII).match
_NAMED_POINTS = re.compile(
    r"\b(?:(?:key|end)?points?(?:_2d)?|landmarks?|cent(?:res?|ers?|roids?)|(?:poly)?lines?|polygons?|contours?|clicks?)"
    r"\b(?!.*(?:box|corner|rectangle))[^.\n]*\Z"
).search
_NAMED_BOX = re.compile(r"(?:box|corner|rectangle)[^.\n]*\Z").search
_OTHER_ELEMENT = re.compile(r"<(?!\w*(?:box|rect|region|roi|object|ref))[a-z][\w-]*+\s[^<>]*\Z").search
_FILLED = re.compile(r"[\s\"':=]*+[\[(][\s\[(]*+[^\s\])]").match
_UNFINISHED = re.compile(
    rf"(?:(?:{_ANY_MARKER})[\"':=\s]*+[\[(]|<[a-z_|]{{3,20}}(?<!<br)>(?=[\s\d])|[\[(](?=\s*+\d))[-\d\s.,\[(]*+"
    r"(?:\),[\s(\d,]*+)?\Z|<loc[\d_]*+>?(?:<l?o?c?)?\Z|<(?:bbo?x|box|\|box_start\||\|det\|)>\Z"
).search


@dataclass(slots=True)
class ParsedBox:
    """Four numbers as written. `order` is set where the text itself tells it, and otherwise is the dialect's."""

    values: list[float]
    syntax: Syntax
    start: int
    end: int
    frames: Frames | None
    order: Order | Literal["points"] | None = None
    keyed_frames: Frames | None = None
    label: str | None = None
    confidence: float | None = None


@dataclass(slots=True)
class _OpenObject:
    """An open JSON object."""

    first_box: int
    frames_outside: Frames | None
    frames: Frames | None = None
    label: str | None = None
    confidence: float | None = None


@dataclass(slots=True)
class Parse:
    """One answer. `broken` means that a marker announced a box, and `cut` that the text ends inside one or a list."""

    text: str
    lower: str
    boxes: list[ParsedBox] = field(default_factory=list)
    cut: bool = False
    broken: bool = False
    final: int = 0  # the first box after "final answer"
    marker: Syntax | None = None  # holds for the boxes that follow it with no word between
    frames: Frames | None = None
    unclaimed: int | None = 0  # the first box that a frame after it could claim; None if the line named a frame
    label_end: int = 0
    listed: bool = False
    open_lists: int = 0
    objects: list[_OpenObject] = field(default_factory=list)
    sides: dict[str, float] = field(default_factory=dict)

    def add(self, values: list[float], match: re.Match[str], order: Order | Literal["points"] | None = None) -> None:
        self.boxes.append(ParsedBox(values, self.marker or PLAIN, *match.span(), self.frames, order))

    def four_numbers(self, match: re.Match[str]) -> None:
        self.add(list(map(float, _NUMBERS(match[0]))), match)

    def two_points(self, match: re.Match[str]) -> None:
        """They are a box's corners, unless the words before them call them something else."""
        lead = self.lower, max(match.start() - 40, self.boxes[-1].end if self.boxes else 0), match.start()
        if self.marker or _NAMED_BOX(*lead) or not _NAMED_POINTS(*lead):
            self.add(list(map(float, _NUMBERS(match[0]))), match, "points" if self.marker in (None, PLAIN) else None)

    def many_points(self, match: re.Match[str]) -> None:
        """A marker makes boxes of them, two by two. Otherwise they are points or an outline."""
        numbers = list(map(float, _NUMBERS(match[0]))) if self.marker not in (None, PLAIN) else []
        for at in range(0, len(numbers) - 3, 4):
            self.add(numbers[at : at + 4], match)

    def location_tokens(self, match: re.Match[str]) -> None:
        self.marker = syntaxes.LOC_UNDERSCORE if "_" in match[0] else syntaxes.LOC
        self.four_numbers(match)
        self.marker = None

    def named_side(self, match: re.Match[str]) -> None:
        if _OTHER_ELEMENT(self.lower, max(match.start() - 200, 0), match.start()):  # such as <points x1="10" …>
            return
        self.sides[_SIDES[match["side"]]] = float(match["value"])
        for order, names in (("xyxy", ("x1", "y1", "x2", "y2")), ("xywh", ("x1", "y1", "width", "height"))):
            if all(name in self.sides for name in names):
                self.marker = None
                self.add([self.sides[name] for name in names], match, order)  # type: ignore[arg-type]
                self.sides = {}

    def announce(self, match: re.Match[str], syntax: Syntax) -> None:
        self.listed |= syntax is syntaxes.BBOXES
        self.marker = syntaxes.BBOXES if self.listed and syntax is PLAIN else syntax
        self.broken |= bool(_FILLED(self.lower, match.end()))
        if numbers := _UNBRACKETED(self.lower, match.end()):
            self.four_numbers(numbers)

    def frame(self, match: re.Match[str]) -> None:
        frames = [_frame_range(*ends) for ends in _RANGE_ENDS(match[0])]
        if self.objects and (match["key"] or match.start() < self.label_end):
            self.objects[-1].frames = frames
        elif self.unclaimed is not None and self.unclaimed < len(self.boxes) and self._trails(match.start()):
            for box in self.boxes[self.unclaimed :]:
                box.frames = frames
            self.unclaimed = len(self.boxes)
        else:
            self.frames, self.unclaimed = frames, None

    def _trails(self, start: int) -> bool:
        end = self.boxes[-1].end
        return start - end <= len("]<|end_of_box|>, on ") and bool(_TRAILING(self.lower, end, start))

    def label_key(self, match: re.Match[str]) -> None:
        if self.objects:
            start, end = match.span("label")
            self.objects[-1].label, self.label_end = unescaped(self.text[start:end]), end

    def confidence_key(self, match: re.Match[str]) -> None:
        if self.objects:
            self.objects[-1].confidence = confidence_of(match["confidence"])

    def final_answer(self, _: re.Match[str]) -> None:
        self.final = len(self.boxes)

    def new_line(self, _: re.Match[str]) -> None:
        self.unclaimed = len(self.boxes)

    def square_bracket(self, match: re.Match[str]) -> None:
        self.open_lists = max(0, self.open_lists + (1 if match[0] == "[" else -1))

    def open_object(self, _: re.Match[str]) -> None:
        self.objects.append(_OpenObject(len(self.boxes), self.frames))
        self.sides = {}

    def close_object(self, _: re.Match[str] | None = None) -> None:
        """Hands the object's keys to its boxes that have none from a deeper one."""
        if self.objects:
            closed = self.objects.pop()
            if len(self.objects) < _DEEPEST:
                for box in self.boxes[closed.first_box :]:
                    box.keyed_frames, box.label = box.keyed_frames or closed.frames, box.label or closed.label or ""
                    box.confidence = closed.confidence if box.confidence is None else box.confidence
            self.frames, self.sides, self.marker = closed.frames_outside, {}, None

    def skip(self, _: re.Match[str]) -> None:
        """For numbers that look like a box and are something else."""


def confidence_of(written: str) -> float | None:
    """From 0 to 1. A number above 1 is a percentage, and one that cannot be is no confidence."""
    value = float(written.rstrip(" %"))
    if written.endswith("%") or value > 1:
        value /= 100
    return value if 0 <= value <= 1 else None


def _frame_range(first: str, last: str) -> range:
    low, high = (int(min(float(digits or 0), 2**30)) for digits in (first, last))
    return range(low, max(low, high) + 1)


def _announcing(syntax: Syntax) -> Callable[[Parse, re.Match[str]], None]:
    return lambda parse, match: parse.announce(match, syntax)


_DEEPEST = 16
_RULES: list[tuple[str, Callable[[Parse, re.Match[str]], None]]] = [
    (rf"{_OPEN}{_FOUR}{_CLOSE}(?! ?(?:[mc]m\b|hu\b|%))", Parse.four_numbers),
    (rf"{_POINT}(?:,\s*+{_POINT}){{2,}}+", Parse.many_points),
    (rf"{_POINT}[\s,]*+{_POINT}", Parse.two_points),
    (rf"{_LOCATION}(?:\s*+{_LOCATION}){{3}}", Parse.location_tokens),
    (rf"(?:^|(?<=[:=])|(?<=[:=] ))(?=\d){NUMBER}(?:,{NUMBER}){{3}}(?![,. ]*+\d)", Parse.four_numbers),
    (rf"(?P<side>{'|'.join(_SIDES)})[\"' *]*+[:=][\"'\s*]*+(?P<value>{NUMBER})(?!\Z)", Parse.named_side),
    *((one.marker, _announcing(one)) for one in (*syntaxes.MARKED, PLAIN) if one.marker),
    (
        rf"{_NOUN}(?:(?P<plural>s|[ _](?:numbers|indices|ids))|_num(?:ber)?|_id|_index|_)?"
        r"(?:(?P<key>[\"']\s*+:\s*+[\"']?)|[ \t\"'`*#:=]*+)"
        rf"(?(plural)(?:{_FRAME_LIST}|{_RANGES})|(?(key)(?:{_FRAME_LIST}|{_RANGE})"
        rf"|(?:\d++(?= ++{_DASH} ++\d++ *+[a-z])|{_RANGE})))",  # "Frame 1 - 2 lesions" is one frame
        Parse.frame,
    ),
    (
        r"(?:frames|slices|images|sections|levels|indices|options|grades|scores|labels|shape|segments|ribs|vertebrae"
        r"|references|sizes|counts|ids|intensities|(?:key)?points?(?:_2d)?|landmarks|poly(?:gon|line)|line(?=[\"'])"
        r"|values|rgba|colou?r|spacing|measurements|dimensions|diameters|probabilities|version)"
        r"[ \"':=>]*+(?:(?:are|were|is|of|numbered|includes?):? )?"
        rf"(?:\[?{_OPEN}{_FOUR}{_CLOSE}|{NUMBER}(?:,{NUMBER}){{3}})",
        Parse.skip,
    ),
    (
        rf"label(?=[\"']?+[\s:=]*+(?P<quote>[\"'])(?P<label>(?:\\.|(?!(?P=quote)).){{0,{LONGEST_LABEL}}}+)(?P=quote))",
        Parse.label_key,
    ),
    (CONFIDENCE, Parse.confidence_key),
    (FINAL_ANSWER, Parse.final_answer),
    (r"\n", Parse.new_line),
    (r"[\[\]]", Parse.square_bracket),
    (r"\{", Parse.open_object),
    (r"\}", Parse.close_object),
]
# A rule starts at a bracket, a line's end or a word's start. Trying none elsewhere is what makes prose quick to pass.
_TOKENS = re.compile(
    r"(?=[^ ,.])(?:(?=[\[\](<{}\n])|(?<![a-z\d_]))"
    f"(?:{'|'.join(f'(?:{pattern})(?P<rule{at}>)' for at, (pattern, _) in enumerate(_RULES))})",
    re.ASCII | re.MULTILINE,
).finditer
_ACTIONS = {f"rule{at}": action for at, (_, action) in enumerate(_RULES)}
_OPENING = re.compile(r"[\[<{`]").search
_SIGN = re.compile(r"[0-9:=(\]}]").search  # a rule that changes anything needs one, an opening, or a word below
_WORDS = re.compile("bbox|bounding_box|final[ _]answer").search


def past_prose(text: str) -> str:
    """The text without the lines before its first bracket or code fence, if they mean nothing to the grammar."""
    if not (opening := _OPENING(text)) or not (end := text.rfind("\n", 0, opening.start()) + 1):
        return text
    lead = _lowered(text[:end])
    if _SIGN(lead) or (("box" in lead or "final" in lead) and _WORDS(lead)):
        first = next((match for match in _TOKENS(_lowered(text)) if match[0] != "\n"), None)
        if first and first.start() < end:
            return text
    return text[end:]


def _lowered(text: str) -> str:
    return text.replace("İ", "I").lower()  # the one letter whose lower case is longer


def parse(text: str) -> Parse:
    """Boxes before a "final answer" that has its own are drafts, and are left out. It stops one box past the limit."""
    found = Parse(text, _lowered(text))
    boxes, end = found.boxes, 0
    for match in _TOKENS(found.lower):
        if found.marker and _LETTER(found.lower, end, match.start()):
            found.marker = None
        action = _ACTIONS[match.lastgroup]  # type: ignore[index]
        if action is Parse.frame or match.start() >= found.label_end:  # in a label, only a frame means anything
            action(found, match)
        end = match.end()
        if len(boxes) > MAX_ANSWER_BOXES:
            return found
    tail = max(boxes[-1].end if boxes else 0, len(text) - 100)
    unclosed = (found.objects or found.open_lists) and (boxes or found.sides or found.listed)
    found.cut = bool(unclosed or _UNFINISHED(found.lower, tail))
    while found.objects:
        found.close_object()
    if found.final < len(boxes):
        del boxes[: found.final]
    return found
