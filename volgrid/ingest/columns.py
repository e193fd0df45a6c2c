"""A table's further columns as metadata, without those that look like a patient's identifiers."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from volgrid.errors import InputError
from volgrid.store.metadata import OWN_FIELDS, as_number
from volgrid.store.records import Value

if TYPE_CHECKING:
    from volgrid.formats.cells import Table

_IDENTIFIER = re.compile(
    r"(^|_)(mrn|dob|ssn|nhs|uid|zip|zipcode|tel|born|initials|date|nom|prenom|nombre|vorname|nachname)(_|$)"
    r"|^(id|name|patient|pid)$|^date|date$|uid$|birth(?!_?weight)|geburt|surname|forename"
    r"|(patient|pat|pt|subject|participant|person|first|last|middle|given|family|full|maiden)_?s?_?name"
    r"|(patient|pat|pt|subject|participant|person|hospital|national|record|insurance)_?(id|no|nr|num)"
    r"|accession|address|street|phone|e_?mail|post(al)?_?code|passport|social_?security|physician|doctor"
)
_MISSING = ("n/a", "na", "#n/a", "null", "nan")


class Columns:
    """Reads metadata from the tables of one ingest, and says which columns it kept. `keep` overrides the filter."""

    def __init__(self, keep: Sequence[str], notes: list[str]) -> None:
        self._keep, self._notes = keep, notes

    def read(self, table: "Table", used: Collection[str]) -> list[dict[str, Value | None]]:
        """Each row's values in the columns that are not `used` otherwise. An empty cell is None."""
        from volgrid.formats.tables import column_name

        keep = set(map(column_name, self._keep))
        others = [name for name in table.frame.columns if name and name not in {*used, *OWN_FIELDS}]
        others = [name for name in others if table.text(name, optional=True).null_count() < len(table) or name in keep]
        private = [name for name in others if _IDENTIFIER.search(name) and name not in keep]
        columns = {name: _values(table, name) for name in others if name not in private}
        if columns:
            self._notes.append(f"{table.path}: columns kept as metadata: {', '.join(columns)}.")
        if private:
            self._notes.append(
                f"{table.path}: columns left out, since they may identify a patient: {', '.join(private)}. "
                "--keep-column keeps one."
            )
        return [{name: values[row] for name, values in columns.items()} for row in range(len(table))]


def _values(table: "Table", name: str) -> Sequence[Value | None]:
    """Numbers if the whole column has them, and text otherwise. A code such as 007 stays text."""
    cells = [None if cell is None or cell.lower() in _MISSING else cell for cell in table.text(name, optional=True)]
    if all(as_number(cell.replace(",", ".")) is not None for cell in cells if cell):
        with suppress(InputError):  # a comma that could be decimal or not
            numbers = table.numbers(name, optional=True).tolist()
            return [cell and (int(one) if one.is_integer() else one) for cell, one in zip(cells, numbers, strict=True)]
    return cells
