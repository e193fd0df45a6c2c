"""A table's further columns as metadata, without those that look like a patient's identifiers.

A column holds numbers, or booleans, if all its cells do. A code such as `007` stays text. One cell such as `90+` makes
a whole column text, and ingest names that cell.
"""

import re
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING
from unicodedata import normalize

import numpy as np

from volgrid.errors import InputError
from volgrid.store.fields import OWN_FIELDS, Value, as_number

if TYPE_CHECKING:
    from volgrid.formats.cells import Table

_IDENTIFIER = re.compile(
    r"(^|_)(mrn|dob|ssn|nhs|uid|zip|zipcode|tel|born|initials|date|nom|prenom|nombre|vorname|nachname)(_|$)"
    r"|^(id|name|patient|pid)$|^date|(?<!up)(?<!candi)date$|(?<!fl)(?<!liq)uid$|(^|_)name_of"
    r"|birth(?!_?weight)|geburt|surname|forename"
    r"|(patient|pat|pt|subject|participant|person|first|last|middle|given|family|full|maiden)_?s?_?name"
    r"|(patient|pat|pt|subject|participant|person|hospital|national|record|rec|insurance)_?(id|no|nr|num)"
    r"|(^|_)acc_?(no|nr|num)|(^|_)(f|l)_?name$"
    r"|accession|address|street|phone|e_?mail|post(al)?_?code|passport|social_?security|physician|doctor"
)
_CODE = re.compile(r"0\d+(\.\d+)?|\d{16,}|\d+[eE]\d+")  # 007 and 12E5 are no numbers, and a float would round a long id
_MISSING = ("n/a", "na", "#n/a", "null", "nan")


class MetadataColumns:
    """Reads metadata from the tables of one ingest, and says which columns it kept. `keep` overrides the filter."""

    def __init__(self, keep: Sequence[str], notes: list[str]) -> None:
        self._keep, self._notes = keep, notes

    def note(self, text: str) -> None:
        self._notes.append(text)

    def read(self, table: "Table", used: Collection[str]) -> list[dict[str, Value | None]]:
        """Each row's values in the columns that are not `used` otherwise. An empty cell is None."""
        from volgrid.formats.tables import column_name

        keep = set(map(column_name, self._keep))
        others = [name for name in table.frame.columns if name and name not in {*used, *OWN_FIELDS}]
        others = [name for name in others if table.text(name, optional=True).null_count() < len(table) or name in keep]
        private = [name for name in others if _IDENTIFIER.search(name) and name not in keep]
        columns = {name: self._values(table, name) for name in others if name not in private}
        if columns:
            self._notes.append(f"{table.path}: columns kept as metadata: {', '.join(columns)}.")
        if private:
            self._notes.append(
                f"{table.path}: columns left out, since they may identify a patient: {', '.join(private)}. "
                "--keep-column keeps one."
            )
        return [{name: values[row] for name, values in columns.items()} for row in range(len(table))]

    def _values(self, table: "Table", name: str) -> Sequence[Value | None]:
        """Numbers or booleans if the whole column has them, and text otherwise."""
        cells = [None if one is None or one.lower() in _MISSING else one for one in table.text(name, optional=True)]
        filled = [cell for cell in cells if cell]
        if all(cell.lower() in ("true", "false") for cell in filled):
            return [cell and cell.lower() == "true" for cell in cells]
        if not any(map(_CODE.fullmatch, filled)):
            try:
                numbers = iter(table.filter(np.array(list(map(bool, cells)))).numbers(name).tolist())
                return [cell and _whole_if_possible(next(numbers)) for cell in cells]
            except InputError as error:
                bare = [cell.replace(",", ".").strip("()-") for cell in filled]  # accountants write (1) or 1- for -1
                if 2 * sum(as_number(cell) is not None for cell in bare) >= len(filled):
                    self._notes.append(f"{error} Until then, the column {name} is kept as text.")
        return [cell and normalize("NFC", cell) for cell in cells]


def _whole_if_possible(number: float) -> int | float:
    return int(number) if number.is_integer() and abs(number) < 2**53 else number
