"""Yes or no, a count, or option letters, read as a person would. Each reader gives None rather than guess.

All take visible text. Every pattern repeats a bounded number of times, so reading is linear in the length.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from volgrid.answers.status import DECLINING

_GAP = r"[\s*_`\"':=\-–—]{0,12}"
_CUE = re.compile(
    rf"(?:\b(final[ _])?(?:answers?|(?:correct|best|right) (?:options?|choices?))\b{_GAP}(?:(?:is|are|would be)\b)?"
    rf"|\bi(?: would|'d| will)? (?:choose|select|pick|go with)\b|(<answer>|\\boxed\{{|<\|begin_of_box\|>)){_GAP}>?",
    re.IGNORECASE,
)
_SEGMENT = 400
_MARKUP = re.compile(
    r"[*_`$]|\\(?:text|math)[a-z]{0,4}\{ ?|\\[(\[]\s{0,8}| ?\\[)\]]|\\[ ,;!]|</?(?:b|strong|answer)>|<\|end_of_box\|>"
)

_YES_NO = re.compile(
    r"\W{0,8}(?:(yes|no)\b(?!\s?(?:or|and|/)\s?(?:yes|no)\W{0,3}$| (?:idea|doubt|way)\b)|([yn])\W{0,3}$)", re.I
)
# "No" before one of these words is about the request, and does not answer it.
_NOT_AN_ANSWER = re.compile(
    r"\bno[ -](?:\w{1,20} )?(?:image|picture|photo|scan|mri|ct|slice|frame|file|attachment|input|data|information"
    r"|context|question|answer|response|comment|opinion|access|one|clue|way|means)s?\b"
    r"(?! (?:shows?|contains?|has|evidence))"
    r"|\bno (?:\w{1,20} ){1,2}(?:was|were|is|are|ha(?:s|ve) been) "
    r"(?:provided|uploaded|supplied|shared|attached(?! to))\b"
    r"|(?:\bnot|cannot|n['’]t) (?:say|answer) (?:yes|no)\b(?: or (?:yes|no)\b)?",
    re.IGNORECASE,
)
_SPOKEN_YES = re.compile(
    r"\b(?:yep|yup|yeah)\b|^\W{0,4}(?:affirmative|absolutely|definitely)(?=[*_]{0,2}(?:[.,!]|$))", re.I
)
_SPOKEN_NO = re.compile(
    r"\b(?:nope|nah)\b|^\W{0,4}(?:negative|(?:absolutely|definitely|certainly) not|not at all)(?=[*_]{0,2}(?:[.,!]|$))",
    re.I,
)
_LONE_YES_NO = re.compile(r"\b(yes)\b|\b(no)(?=\s{0,3}(?:[.,!?;]|$))", re.IGNORECASE)
_THERE_IS_NO = re.compile(r"(?:there (?:is|are)|i see|(?:the|this) \w{1,20} shows) no\b", re.IGNORECASE)

NUMBER_WORDS = [
    "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve",
    "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen", "twenty",
]  # fmt: skip
_TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
_WORD_VALUES = {word: at for at, word in enumerate(NUMBER_WORDS)} | {word: 10 * at for at, word in enumerate(_TENS, 2)}
_UNITS = "|".join(NUMBER_WORDS[1:10])
_BELOW_100 = rf"(?:(?:{'|'.join(_TENS)})(?:[-\u2010-\u2013 ](?:{_UNITS})\b)?|{'|'.join(NUMBER_WORDS[:20])})\b"
_NUMBER = (
    r"(?:(?<![\w.−])(?<!^-)(?<! -)(?:\d{1,3}(?:,\d{3}){1,2}|\d{1,9})(?:\.0)?(?![\w%]|\.\d)"
    rf"|\b(?<!\w-)(?>(?:a|{_UNITS}) hundred\b(?: (?:and )?{_BELOW_100})?|{_BELOW_100})(?!-\w| (?:thousand|dozen)))"
)
_NOT_A_COUNT = re.compile(
    rf"\b(?:frames?|slices?|grade|type|image)\s{{1,3}}\d{{1,9}}(?:\s?(?:[-–,]|to|and|, and)\s?\d{{1,9}}){{0,40}}"
    rf"|{_NUMBER}\s?(?:frames?|slices?|images?|mm|cm)\b|^\s{{0,4}}\d{{1,2}}[.)] (?=\w)|\[[\d.,\s]{{0,60}}\]"
    r"|\b(?:which|this|that|no|any) one\b",
    re.IGNORECASE | re.MULTILINE,
)
_COUNT = re.compile(_NUMBER, re.IGNORECASE)
_LEADING_COUNT = re.compile(rf"\W{{0,4}}({_NUMBER})(?!\s?(?:or|to|-|–)\s?{_NUMBER})", re.IGNORECASE)
_TOTAL = re.compile(rf"\btotal\b[^.\d]{{0,30}}?({_NUMBER})|({_NUMBER})[ a-z]{{0,30}} in (?:total|all)\b", re.IGNORECASE)
_COUNTED = re.compile(rf"({_NUMBER}) (?:\w{{1,20}} ){{0,2}}(?:finding|lesion|abnormalit|patholog)", re.IGNORECASE)
_IMPLIED = re.compile(
    r"((?:\bnot|n['’]t|\bwithout)(?: (?!just|only)\w{1,10}){0,2} )?"
    r"\b(?:(a pair of)|(?:a |the |^)(?:single|solitary|lone))"
    r"(?![\w-]| (?:\w{1,20} )?(?:frame|slice|image|scan|view|sequence))",
    re.IGNORECASE,
)
_MORE = re.compile(r"\b(?:several|multiple|many|more|another|and an?|or|not just|not only)\b", re.IGNORECASE)
_NONE = re.compile(r"\bnone\b|\bno (?:\w{1,20} ){0,2}(?:finding|lesion|abnormal|patholog)", re.IGNORECASE)

# "A" before an ordinary word is the article, and a small letter needs brackets or punctuation to be an option.
_LETTER = (
    r"(?:(?i:options?|choices?) )?(?:[(\[]{1,2}(?P<wrapped>[A-Za-z])[)\]]{1,2}"
    r"|(?P<plain>[A-Za-z](?=\s{0,2}(?:$|[,;:)}\n/&(]|\.(?!\w)|[-–—] |(?:and|or) [(\[]?[A-Za-z]\b))"
    r"|[B-HJ-Z](?= )|A(?= (?:is|because|since|as|seems|fits)\b)))"
)
_PREFIX = re.compile(r"[a-h][.)] |\([a-h]\) ")
_WORD = re.compile(r"[^\W_]+|[<>≤≥+]")
_ONLY_A_LETTER = re.compile(r"[\s#>{(\[]{0,8}(?:(?i:option|choice) )?([A-Z])[\s.)\]}]{0,8}")
_PRONOUN = re.compile(r"\bI(?=['’][a-z]| (?!is\b|and\b|or\b|only\b)[a-z])")
_LEADING_LETTER = re.compile(rf"[\s\"']{{0,4}}{_LETTER}")
_NEXT_LETTER = re.compile(rf"\s{{0,2}}(?:(?P<either>,? ?or |/)|,? ?(?:and |& )|[,;])\s{{0,2}}{_LETTER}")
_MARKED_LETTER = re.compile(
    r"(?<!\w)[(\[]([A-Za-z])[)\]]|\b(?i:option|choice) ([A-Z])\b|(?:^|[,;] )([A-Z])[.):] |^([A-Z])$", re.M
)
_LONE_LETTER = re.compile(r"(?<![\w-])(?i:(?<!vitamin )(?<!hepatitis ))([B-H]|A(?! [a-z]))(?![\w-])")
_DENIED_BEFORE = re.compile(r"(?:\bnot|n['’]t|\bnor|\bneither|rather than|rules? out|excludes?|unlike) (?:be )?$", re.I)
_DENIED_AFTER = re.compile(
    r"[^.,;()\n]{0,60}?\b(?:is|are) (?:not|incorrect|wrong|unlikely|excluded|ruled out|less likely)\b", re.I
)


def _stated_answers(text: str) -> Iterator[str]:
    """What follows each "the answer is" and the like: final answers first, later before earlier. Then the start.

    A last line that holds only a letter is a stated answer too, unless it ends a list of such lines.
    """
    cues = [(bool(cue[1] or cue[2]), cue.end()) for cue in _CUE.finditer(text)]
    before, _, last = text.rstrip().rpartition("\n")
    if before and _is_only_a_letter(last) and not _is_only_a_letter(before.rstrip().rpartition("\n")[2]):
        cues.append((True, len(before) + 1))
    for _, start in [*sorted(cues, reverse=True)[:8], (False, 0)]:
        yield _MARKUP.sub("", text[start : start + _SEGMENT])


def _is_only_a_letter(line: str) -> bool:
    return len(line) < 40 and bool(_ONLY_A_LETTER.fullmatch(_MARKUP.sub("", line)))


def read_yes_no(text: str) -> bool | None:
    """True for yes and False for no."""
    text = _SPOKEN_NO.sub("no", _SPOKEN_YES.sub("yes", _NOT_AN_ANSWER.sub("~ lacking", text)))
    for stated in _stated_answers(text):
        if word := _YES_NO.match(stated):
            return (word[1] or word[2])[0] in "yY"
    said = {bool(yes) for yes, _ in _LONE_YES_NO.findall(_MARKUP.sub("", text))}
    if not said and _THERE_IS_NO.match(text):
        return False
    return said.pop() if len(said) == 1 else None


def read_count(text: str) -> int | None:
    """The count stated. Frame numbers, sizes and the numbers of a list are not counts."""
    text = _NOT_A_COUNT.sub(" ", _MARKUP.sub("", _NOT_AN_ANSWER.sub(" ", text)))
    for stated in list(_stated_answers(text))[:-1]:
        if number := _LEADING_COUNT.match(stated):
            return _count(number[1])
    for words in (["".join(pair) for pair in _TOTAL.findall(text)], _COUNT.findall(text), _COUNTED.findall(text)):
        if len(counts := set(map(_count, words))) == 1 and not re.search(rf"{_NUMBER} or {_NUMBER}", text):
            return counts.pop()
    if _COUNT.search(text):
        return None
    implied = {0 if denied else 2 if pair else 1 for denied, pair in _IMPLIED.findall(text)}
    if implied:
        return implied.pop() if len(implied) == 1 and not _MORE.search(text) else None
    return 0 if _NONE.search(text) else None


def _count(word: str) -> int:
    if word[0].isdigit():
        return int(float(word.replace(",", "")))
    total = 0
    for part in _WORD.findall(word.casefold()):
        total = 100 * max(total, 1) if part == "hundred" else total + _WORD_VALUES.get(part, 0)
    return total


def read_letters(text: str, letters: str = "ABCD", options: Sequence[str] = ()) -> frozenset[str] | None:
    """The options chosen, as capitals among `letters`. "B or C" is no answer.

    `options` are their texts in order: an answer may give the text alone, but not one option's letter with
    another's text. A letter alone names its option, even where it is another option's text.
    """
    if (alone := _ONLY_A_LETTER.fullmatch(text)) and alone[1] in letters:
        return frozenset(alone[1])
    spelled = text.lower().removesuffix(".")
    prefix = _PREFIX.match(spelled)
    prefixed = (prefix[0].strip("(). ").upper(), spelled[prefix.end() :]) if prefix else None
    for letter, option in reversed(list(zip(letters, map(str.lower, options), strict=False))):
        if spelled == option or prefixed == (letter, option):
            return frozenset(letter)
    by_text = dict(zip(map(_bare_option, options), letters, strict=False))
    for stated in _stated_answers(text):
        line = stated.split("\n", 1)[0]
        if (alone := _ONLY_A_LETTER.fullmatch(line)) and alone[1] in letters and "\n" not in _listing(stated):
            return frozenset(alone[1])
        if named := by_text.get(_bare(line)):
            return frozenset(named)
        if (first := _LEADING_LETTER.match(stated)) and _letter(first) in letters:
            if _DENIED_AFTER.match(stated, first.end()):
                continue
            chosen, end = {_letter(first)}, first.end()
            while (following := _NEXT_LETTER.match(stated, end)) and _letter(following) in letters:
                if following["either"]:
                    return None
                if _DENIED_AFTER.match(stated, following.end()):
                    break
                chosen, end = chosen | {_letter(following)}, following.end()
            if by_text.get(_bare(line[end:]), _letter(first)) not in chosen:
                return None
            listed = _affirmed(_MARKED_LETTER, _listing(stated), letters)
            return None if listed is None else frozenset(chosen | listed)
    plain = _PRONOUN.sub("we", _MARKUP.sub("", text))
    if (marked := _affirmed(_MARKED_LETTER, plain, letters)) != set():
        return frozenset(marked) if marked else None
    if DECLINING.search(text):
        return None
    if mentioned := _mentioned(plain, by_text):
        return frozenset(mentioned) if len(mentioned) == 1 else None
    lone = _affirmed(_LONE_LETTER, plain, letters)
    return frozenset(lone) if lone else None


def read_letter(text: str, letters: str = "ABCD", options: Sequence[str] = ()) -> str | None:
    """The one option chosen. Several are no answer."""
    chosen = read_letters(text, letters, options)
    return next(iter(chosen)) if chosen and len(chosen) == 1 else None


def _letter(match: re.Match[str]) -> str:
    return (match["wrapped"] or match["plain"]).upper()


def _bare(text: str) -> str:
    return " ".join(_WORD.findall(text.casefold()))


_bare_option = lru_cache(maxsize=4096)(_bare)  # items share options, but seldom answers


def _listing(stated: str) -> str:
    """The first sentence, and any lines straight after it that each begin with an option."""
    first, *rest = stated.split("\n")
    lines = [re.split(r"(?<=\w\w)[.!] |(?<=[)\]])\. | (?:because|since|whereas|while|but|as) ", first)[0]]
    for line in rest:
        if not _MARKED_LETTER.match(line):
            break
        lines.append(line)
    return "\n".join(lines)


def _affirmed(pattern: re.Pattern[str], text: str, letters: str) -> set[str] | None:
    """The letters that the text names without ruling them out; None if it offers them as alternatives."""
    chosen: set[str] = set()
    for match in pattern.finditer(text):
        letter, before = "".join(filter(None, match.groups())).upper(), text[max(0, match.start() - 16) : match.start()]
        if letter in letters and not _DENIED_BEFORE.search(before) and not _DENIED_AFTER.match(text, match.end()):
            if chosen - {letter} and before.endswith(" or "):
                return None
            chosen.add(letter)
    return chosen


def _mentioned(text: str, by_text: dict[str, str]) -> set[str]:
    """The options whose text occurs, not denied and not merely as part of a longer option."""
    bare, found = f" {_bare(text)} ", set()
    for option in sorted(filter(None, by_text), key=len, reverse=True):
        if len(option) == 1 and option.isalpha() and not re.search(rf"\b{option.upper()}\b(?! [a-z])", text):
            continue  # the article, or the "m" of "I'm"
        at = bare.find(f" {option} ")
        if at >= 0 and not re.search(r"\b(?:not|no|t|than|without)(?: an?| the| any)?$", bare[max(0, at - 16) : at]):
            found.add(by_text[option])
        bare = bare.replace(f" {option} ", "  ")
    return found
