"""Model text to and from values."""

from volgrid.answers.dialect import Dialect, Reading
from volgrid.answers.families import DIALECTS, get_dialect, parse_boxes
from volgrid.answers.status import Status

__all__ = ["DIALECTS", "Dialect", "Reading", "Status", "get_dialect", "parse_boxes"]
