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
    r"[.!?;\n]|\b(?:but|however|although|though|yet|whereas|while|just|only|despite|because)\b"
    r"|(?:,|:|\band|\bwith| [-–—])\s(?=(?:an?|one|two|three|several|multiple|the|there|i|it|this|so|no)\b)|(?<=\bno),"
    r"|,(?=[^,.]{0,60}\b(?:seen|present|noted|visible|torn|ruptured|fractured)\b)(?![^,.]{0,60}\bn?or\b)"
    r"|(?:,|\band)(?= (?:large|small|mild|torn)\b)(?![^.]{0,80}\bn?or\b)"
)
_FINDING = re.compile(
    r"\b(?:abnormal|finding|lesion|patholog|anomal|disease|injur|tumou?r|mass(?:es)?\b|cyst|nodul|tear|torn|ruptur"
    r"|fractur|o?edema|effusion|bleed|ha?emorrhag|infarct|stroke|metasta|cancer|malignan|neoplas|aneurysm|abscess"
    r"|opacit|enlarg|dilat|atroph|swell|swollen|thicken|defect|damage|sprain|contusion|calcifi|plaque|polyp|growth"
    r"|hyperintens|hypointens|enhanc|malform|herniat|degenerat|suspicious|irregular|shift|consolidat|foc(?:us|i)\b"
    r"|pneumo|stones?\b|calcul(?:us|i)\b|thromb|embol|ascites|atelecta|infiltrat|ischa?em|obstruct|dislocat|scar"
    r"|spots?\b|unusual|concern|wrong|problem|issue)|\w(?:omas?|itis|(?<!diagn)osis|pathy|malacia|megaly|cephalus)\b"
)
# "No oedema around the lesion" denies one finding, and takes another for granted.
_PRESUPPOSED = re.compile(
    r"\b(?:from|around|surrounding|within|inside|in|by|near|beside|to|(?<!sign )(?<!signs )(?<!evidence )of)"
    rf" (?:the|this) (?:(?!of )[\w-]+ ){{0,2}}(?:{_FINDING.pattern})"
)
_NEGATION = re.compile(
    r"\b(?:no|not|none|nothing|neither|nor|cannot|without|unable|free of|negative for|absence of|zero)\b|^\W*0 "
)
_DENIED_AFTER = re.compile(
    r"\b(?:not (?:be )?(?:seen|present|visible|found|detected|identified)|absent|(?<=-)free\b"
    r"|none(?: seen| found| detected| identified)?\W*$)"
)
_SOUGHT = re.compile(r"\b(?:box|bbox|found|seen|detected|visible|identified|present|anything|nothing|remarkable|note)")
_NORMAL = re.compile(r"\b(?:normal|unremarkable|healthy|intact|clear|negative|preserved)\b")
_BARE_NO = re.compile(r"\W*(?:no|nope|none)\W*")
_APOLOGY = re.compile(r"\b(?:sorry|apolog|afraid|unfortunately)")  # "Sorry, no" declines the request
# Said of something that is no finding, these report one: "The ACL is absent."
_ANATOMY = (
    r"(?:[apml]cl|ligament|tendon|menisc|cartilage|patella|ventricle|callosum|sept|pituitar|gland|sulc|cistern|sinus"
    r"|kidney|spleen|gallbladder|uterus|ovar|lung|lobe|arter|vein|nerve|flow|void|marking)[a-z]{0,5}"
)
_MISSING_PART = re.compile(
    r"\b(?:absent|absence|missing)\b"
    rf"|(?:^\W*the (?:[\w'-]+ ){{1,5}}?|\b{_ANATOMY} )(?:is |are |was |were |can|could )?(?:not|no longer) (?:be )?"
    r"(?:seen|present|visible|found|detected|identified)"
    rf"|\b(?:no|see (?:the|an?|any)|find (?:the|an?|any)) (?:(?!in |of )[\w-]+ ){{0,3}}{_ANATOMY}"
    r"(?: (?:is|are|was|were|can|seen|visible|present|in|on)\b|\W*$)"
)
_UNSURE = re.compile(
    r"\b(?:except|apart from|aside from|other than|besides|otherwise|elsewhere|the rest|remainder|remaining)\b"
    r"|\b(?:no|any|nothing|anything) (?:other|else|further|additional|new|(?:\w+ )?change|increase|decrease|idea|doubt)"
    r"|\bnot (?:\w+ ){0,2}(?:normal|unremarkable|healthy|intact|clear|sure|certain|know|tell|say)\b"
    r"|\b(?:rule[d ]+out|exclude|whether)|\b(?:no|any|see an?|see the|without an?) (?:image|scan|picture|attach)"
    r"|\b(?:be (?:assessed|evaluated|determined)|it is (?:on|in|at))\b|\b(?:seen|visible) (?:clearly|well)\b"
)
_REMARK = re.compile(
    r"\b(?:image|scan|mri?|ct|slice|frame|volume|study|review|examin|look|inspect|analy|answer|sorry|therefore"
    r"|impression|conclusion|radiolog|consult|symmetric)|^[\W\d]*(?:findings?)?\W*$"
)
# A remark that reports what is seen may only name the images: "This image shows an axial T2 slice of the brain."
_REPORTS = re.compile(r"\b(?:show|reveal|demonstrat|depict|display|contain|there (?:is|are)|see|visible|present|noted)")
_SCENE = re.compile(
    r"\b(?:show|reveal|demonstrate|depict|display|contain|an?|the|this|these|of|in|at|on|from|through|is|are|it|there"
    r"|provided|given|shown|presented|image|scan|mri?|ct|slice|frame|volume|study|series|sequence|view|plane|level"
    r"|cross|section(?:al)?|axial|coronal|sagittal|t[12]w?|flair|pd|dwi|weighted|non|contrast|human|patient|s|left|right"
    r"|brain|head|neck|knee|joint|spine|chest|lung|abdomen|abdominal|pelvis|and)s?\b|[\W\d]"
)
_CHANGE_WORDS = (
    r"(?:new(?:ly)?|chang\w+|differen\w+|grown?|grew|growing|growth|shr[ua]nk(?:en)?|shrink\w*|resol[uv]\w+"
    r"|(?:dis)?appeared|larger|smaller|enlarg\w+|progress\w+|increas\w+|decreas\w+)"
)
_CHANGE = re.compile(rf"\b{_CHANGE_WORDS}\b")
_STABLE = re.compile(rf"\b(?:stable|unchanged|identical|(?:is|are|looks?|remains?) the same|not {_CHANGE_WORDS})\b")
_DENIED_FIRST = re.compile(r"\W*(?:there (?:is|are) )?(?:no|none|nothing|neither)\b")
# All else that a clause may say, if it is to mean no more than that nothing changed.
_ABOUT_LESIONS = re.compile(
    r"\b(?:the|all|both|known|existing|previously|seen|lesion|finding|tumou?r|nodule|plaque|mass(?:es)?|everything|it"
    r"|they|is|are|ha(?:s|ve)|appear|look|remain|in|of|or|and|size|appearance|number|since|between|from|compared|with"
    r"|to|two|earlier|later|prior|previous|last|visit|scan|image|study|exam|interval|significant(?:ly)?|overall)s?\b|\W"
)


def says_nothing_changed(text: str) -> bool:
    """For a question about change, where a change is the finding, and a lesion that is stable is none."""
    if len(text) > _LONGEST or DECLINING.search(text.lower()):
        return False
    clauses = _CLAUSES.split(text.lower().replace("’", "'").replace("can't", "cannot").replace("n't", " not"))
    return says_nothing_is_there(". ".join(map(_change_as_finding, clauses)))


def _change_as_finding(clause: str) -> str:
    """The clause as it would answer a question about findings."""
    if denial := _DENIED_FIRST.match(clause):
        rest = _CHANGE.sub("", clause[denial.end() :])
        if _CHANGE.search(clause) and not _ABOUT_LESIONS.sub("", rest):
            return "no finding"
    if not _STABLE.search(clause):
        return _CHANGE.sub("finding", clause)
    says_more = _ABOUT_LESIONS.sub("", _STABLE.sub("", clause))
    return "a finding" if says_more else "no finding"


@lru_cache(maxsize=1024)
def says_nothing_is_there(text: str) -> bool:
    """By an empty list or in plain words. Where there is a "final answer", only that counts."""
    text = _CONCLUSION.split(text.lower().replace("’", "'").replace("can't", "cannot"))[-1]
    if len(text) > _LONGEST:
        return False
    text, empty_lists = _EMPTY_LIST.subn(" none.", text)
    denied, declines = bool(empty_lists), bool(_APOLOGY.search(text))
    if DECLINING.search(text):
        return False
    for clause in _CLAUSES.split(_MARKUP.sub(" ", text).replace("n't", " not")):
        if _UNSURE.search(clause) or _PRESUPPOSED.search(clause):
            return False
        clause = re.sub(r"^\W*findings?\s*:", "", clause)
        finding, negation, after = _FINDING.search(clause), _NEGATION.search(clause), _DENIED_AFTER.search(clause)
        if finding and not after and not (negation and negation.start() < finding.start()):
            return False
        if not finding and _MISSING_PART.search(clause):
            return False
        if _BARE_NO.fullmatch(clause):
            denied |= not declines
        elif finding or after or _NORMAL.search(clause) or (negation and _SOUGHT.search(clause)):
            denied = True
        elif not (empty_lists or negation or _is_a_remark(clause)):
            return False
    return denied


def _is_a_remark(clause: str) -> bool:
    return bool(_REMARK.search(clause)) and not (_REPORTS.search(clause) and _SCENE.sub("", clause))
