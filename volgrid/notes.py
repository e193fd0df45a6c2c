"""What users should know of their scans, where nothing has failed. A note reads "which scan: what is to be said"."""

import warnings
from collections import defaultdict
from collections.abc import Iterable

_MOST_LISTED = 3


class Note(UserWarning):
    """From a function that returns no report. The command line prints it as a note."""


def warn_of(notes: Iterable[str]) -> None:
    for note in grouped_notes(notes):
        warnings.warn(note, Note, stacklevel=3)


def grouped_notes(notes: Iterable[str]) -> list[str]:
    """What is said of many scans is said once, so that the rare note can be seen."""
    by_text = defaultdict[str, dict[str, None]](dict)
    for note in notes:
        by_text[note.partition(": ")[2] or note][note] = None
    lines = list[str]()
    for text, alike in by_text.items():
        if len(alike) > _MOST_LISTED:
            first_scan = next(iter(alike)).partition(": ")[0]
            lines.append(f"{first_scan} and {len(alike) - 1:,} more: {text}")
        else:
            lines += alike
    return lines
