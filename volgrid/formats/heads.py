"""A quick look at the start of a file, to tell what kind of records it holds."""

import re
from itertools import islice
from pathlib import Path

from volgrid.disk import visible_files
from volgrid.errors import InputError
from volgrid.formats import records
from volgrid.formats.tables import column_name, headings

_HEAD_BYTES = 1 << 21  # past the longest answer that is read, so the first record's keys are all here
_JSON_KEY = re.compile(rb'"([\w -]{1,40})"\s{0,4}:')
_ENOUGH_KEYS = 500


def field_names(path: Path) -> frozenset[str]:
    """The column headings or JSON keys near the start, spelled by `column_name`. A folder gives its first file's."""
    if path.is_dir():
        if (first := min(visible_files(path, "*.json"), default=None)) is None:
            raise InputError(f"{path} is a folder without JSON files. Give a file, or for masks add --suite masks.")
        path = first
    if records.suffix(path) not in (".json", *records.LINE_SUFFIXES):
        return frozenset(headings(path))
    with records.opened(path) as file:
        distinct = dict.fromkeys(_JSON_KEY.findall(file.read(_HEAD_BYTES)))  # each of many boxes repeats its keys
    return frozenset(column_name(key.decode()) for key in islice(distinct, _ENOUGH_KEYS))
