"""Tells a refusal from an answer to an open question, where any words could be an answer."""

import re

from volgrid.answers.status import DECLINING

_LONGEST = 2_000  # a longer text says more than that it declines
_CLAUSE_END = re.compile(
    r"[.!?;](?:\s|$)|\n|\b(?:but|however|though|although)\b|[,:] (?=(?:it|this|there|likely|probably)\b)", re.IGNORECASE
)
_SEES_NO_IMAGE = re.compile(r"\bi (?:cannot|can['’]t) see (?:the |any )?(?:image|scan|picture)s?\b", re.IGNORECASE)
_COURTESY = re.compile(
    r"\b(?:sorry|apolog\w+|unfortunately|afraid|thank|please|ai|language model|consult\w*|contact|seek|professionals?|"
    r"radiologists?|doctors?|physicians?|clinicians?|specialists?|providers?|expertise|advice|help|assist|feel free|"
    r"let me know|if you|general (?:information|questions))\b",
    re.IGNORECASE,
)


def only_declines(text: str) -> bool:
    """Whether it declines, and otherwise only apologises or refers to a doctor. A disclaimer is no refusal."""
    if len(text) > _LONGEST:
        return False
    declines = False
    for clause in _CLAUSE_END.split(text):
        found = DECLINING.search(clause) or _SEES_NO_IMAGE.search(clause)
        declines = declines or found is not None
        other_words = clause[: found.start()] if found else clause
        if re.search(r"\w", other_words) and not _COURTESY.search(other_words):
            return False
    return declines
