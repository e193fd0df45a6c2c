"""Marking the answer to a closed question. The answer and the reference are both read as a person would."""

from collections.abc import Sequence
from string import ascii_uppercase

from volgrid.answers import read_count, read_letters, read_yes_no

_LEAST_OPTIONS = 4


def mark_closed(
    qa_type: str, task: str, reference: str, text: str, options: Sequence[str]
) -> tuple[float | None, bool]:
    """The score, which is None if the reference itself cannot be read, and whether the answer could be read."""
    if qa_type == "closed_ended":
        for read in (read_count, read_yes_no) if task == "counting" else (read_yes_no, read_count):
            if (wanted := read(reference)) is not None:
                given = read(text)
                return float(given == wanted), given is not None
        return None, True
    letters = ascii_uppercase[: max(len(options), _LEAST_OPTIONS)]
    right, chosen = (read_letters(one, letters, options) or frozenset() for one in (reference, text))
    if not right:
        return None, True
    if qa_type == "single_choice":
        return float(right == chosen), len(chosen) == 1
    return 2 * len(right & chosen) / (len(right) + len(chosen)), bool(chosen)
