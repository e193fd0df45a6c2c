"""Whether an answer without boxes says that nothing is there.

It must deny a finding and assert none. Each clause is a denial, a remark about the images, or something else, and
something else earns no credit: it may be a finding in words that are not listed here.
"""

import re
from functools import lru_cache

from volgrid.answers.status import DECLINING

_LONGEST = 20_000
_CONCLUSION = re.compile(r"final[ _]answer(?: is)?|<answer>")
_EMPTY_LIST = re.compile(r"(?<![-*] )\[\s*+(?:\[\]\s*+)?\]")
_MARKUP = re.compile(r"<[^<>]{0,24}>|```\w*|[*_`#\"]")
_CLAUSES = re.compile(
    r"[.!?;\n]|\b(?:but|however|although|though|yet|whereas|while|just|only)\b"
    r"|(?:,|:|\band|\bwith| [-–—])\s(?=(?:an?|one|two|three|several|multiple|the|there|i|it|this|so|no)\b)|(?<=\bno),"
    r"|,(?=[^,.]{0,60}\b(?:is|are) (?:seen|present|noted|visible)\b)(?![^,.]{0,60}\bn?or\b)|,(?= (?:large|small|mild))"
)
_FINDING = re.compile(
    r"\b(?:abnormal|finding|lesion|patholog|anomal|disease|injur|tumou?r|mass(?:es)?\b|cyst|nodul|tear|torn|ruptur"
    r"|fractur|o?edema|effusion|bleed|ha?emorrhag|infarct|stroke|metasta|cancer|malignan|neoplas|aneurysm|abscess"
    r"|opacit|enlarg|dilat|atroph|swell|swollen|thicken|defect|damage|sprain|contusion|calcifi|plaque|polyp|growth"
    r"|hyperintens|hypointens|enhanc|malform|herniat|degenerat|suspicious|irregular|shift|consolidat|foc(?:us|i)\b"
    r"|spots?\b|unusual|concern|wrong|problem|issue)|\w(?:omas?|itis|(?<!diagn)osis|pathy|malacia|megaly|cephalus)\b"
)
_NEGATION = re.compile(r"\b(?:no|not|none|nothing|neither|nor|cannot|without|unable|free of|negative for|absence of)\b")
_DENIED_AFTER = re.compile(r"\b(?:not (?:be )?(?:seen|present|visible|found|detected|identified)|absent|none\W*$)")
_SOUGHT = re.compile(r"\b(?:box|bbox|found|seen|detected|visible|identified|present|anything|nothing|remarkable|note)")
_NORMAL = re.compile(r"\b(?:normal|unremarkable|healthy|intact|clear|negative|preserved)\b|^\W*(?:no|none)\W*$")
_UNSURE = re.compile(
    r"\b(?:except|apart from|aside from|other than|besides|otherwise|elsewhere|the rest|remainder|remaining)\b"
    r"|\b(?:no|any|nothing|anything) (?:other|else|further|additional|new|(?:\w+ )?change|increase|decrease|idea)"
    r"|\bnot (?:\w+ ){0,2}(?:normal|unremarkable|healthy|intact|clear|sure|certain|know|tell|say)\b"
    r"|\b(?:rule[d ]+out|exclude|whether)|\b(?:no|any|see an?|see the|without an?) (?:image|scan|picture|attach)"
)
_REMARK = re.compile(
    r"\b(?:image|scan|mri?|ct|slice|frame|volume|study|review|examin|look|inspect|analy|answer|sorry|therefore"
    r"|impression|conclusion|radiolog|consult|symmetric)|^[\W\d]*(?:findings?)?\W*$"
)


@lru_cache(maxsize=1024)
def says_nothing_is_there(text: str) -> bool:
    """By an empty list or in plain words. Where there is a "final answer", only that counts."""
    text = _CONCLUSION.split(text.lower().replace("’", "'").replace("can't", "cannot"))[-1]
    if len(text) > _LONGEST:
        return False
    text, empty_lists = _EMPTY_LIST.subn(" none.", text)
    denied = bool(empty_lists)
    if DECLINING.search(text):
        return False
    for clause in _CLAUSES.split(_MARKUP.sub(" ", text).replace("n't", " not")):
        if _UNSURE.search(clause):
            return False
        clause = re.sub(r"^\W*findings?\s*:", "", clause)
        finding, negation, after = _FINDING.search(clause), _NEGATION.search(clause), _DENIED_AFTER.search(clause)
        if finding and not after and not (negation and negation.start() < finding.start()):
            return False
        if finding or after or _NORMAL.search(clause) or (negation and _SOUGHT.search(clause)):
            denied = True
        elif not (empty_lists or negation or _REMARK.search(clause)):
            return False
    return denied
