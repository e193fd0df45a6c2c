"""A-Score of the closed question types. Each function gives the score, and whether the answer could be read."""

import re
from collections.abc import Sequence

from volgrid.answers.closed import read_count, read_letters, read_yes_no

CLOSED_TYPES = ("closed_ended", "single_choice", "multiple_choice", "multi_choice")

_FINAL = re.compile(r"[Tt]herefore,? the final answer is:([^\n]*)")
_STATED_YES_NO = re.compile(r"(?:my|the) answer is[:\s*]*(yes|no)")
_STATED_NUMBER = re.compile(r"therefore,? the final answer is:[\s*]*(\d+)")


def corrected(qa_type: str, task: str, reference: str, text: str, options: Sequence[str]) -> tuple[float | None, bool]:
    """Both sides are read as a person would. The score is None if the reference itself cannot be read."""
    if qa_type == "closed_ended":
        for read in (read_count, read_yes_no) if task == "counting" else (read_yes_no, read_count):
            if (wanted := read(reference)) is not None:
                given = read(text)
                return float(given == wanted), given is not None
        return None, True
    letters = "ABCDEFGH"[: max(len(options), 4)]
    right, chosen = read_letters(reference, letters, options), read_letters(text, letters, options)
    if not right:
        return None, True
    if qa_type == "single_choice":
        return float(chosen == right), chosen is not None and len(chosen) == 1
    return _set_f1(right, chosen or frozenset()), chosen is not None


def published(qa_type: str, level: str | None, reference: str, text: str) -> tuple[float, bool]:
    """The benchmark's own rules, faults included."""
    if level == "volume" and (final := _FINAL.search(text)):
        text = final[1].strip().rstrip(".*").strip("* ")
        leading = re.match(r"(?i)(?:yes|no)\b" if qa_type == "closed_ended" else r"[A-D]\b", text)
        text = leading[0] if leading else text
    if qa_type == "closed_ended":
        reference, text = reference.lower().strip(), text.lower().strip()
        wanted, given = _yes_no(reference), _yes_no(text)
        if wanted is None or given is None:
            wanted, given = _number(reference), _number(text)
        return float(wanted is not None and wanted == given), wanted is not None and given is not None
    right, chosen = _letters(reference), _letters(text)
    if qa_type == "single_choice":
        return float(bool(right and chosen) and min(right) == min(chosen)), bool(chosen)
    return _set_f1(right, chosen), bool(chosen)


def _set_f1(right: frozenset[str], chosen: frozenset[str]) -> float:
    return 2 * len(right & chosen) / (len(right) + len(chosen)) if right and chosen else 0.0


def _yes_no(text: str) -> str | None:
    first = "".join(text.split(maxsplit=1)[:1]).strip(".,!;:")
    if first in ("yes", "y", "no", "n"):
        return first[0]
    if stated := _STATED_YES_NO.search(text):
        return stated[1][0]
    return None if ("yes" in text) == ("no" in text) else "y" if "yes" in text else "n"


def _number(text: str) -> str | None:
    """As digits without leading zeros, since an answer's number may be too long for `int`."""
    if whole := re.fullmatch(r"\+?(-?)(\d+)", text):
        return whole[1] + whole[2].lstrip("0")
    if numbers := _STATED_NUMBER.findall(text)[:1] or re.findall(r"\b\d+\b", text):
        return numbers[-1].lstrip("0")
    after_no = (part for line in text.split("\n") for part in re.split(r"\bno\b", line, maxsplit=1)[1:])
    if re.search(r"\b(?:none|zero)\b", text) or any(re.search(r"\b(?:abnormal|finding)", part) for part in after_no):
        return ""
    return None


def _letters(text: str) -> frozenset[str]:
    sentences, stop, rest = text.rpartition(".")  # a denial runs to a full stop, so none is sought past the last
    text = (re.sub(r"It is not \([A-D]\)[^.]*\.", "", sentences + stop) + rest).upper()
    return frozenset(re.findall(r"\(([A-D])\)", text) or re.findall(r"\b[A-D]\b", text))
