"""Model text to and from values."""

from volgrid.answers.closed import read_count, read_letter, read_letters, read_yes_no
from volgrid.answers.dialect import DIALECTS, VOLUME_DIALECTS, Dialect, Reading, get_dialect, parse_boxes
from volgrid.answers.status import Status

__all__ = [
    "DIALECTS", "VOLUME_DIALECTS", "Dialect", "Reading", "Status", "get_dialect", "parse_boxes", "read_count",
    "read_letter", "read_letters", "read_yes_no",
]  # fmt: skip
