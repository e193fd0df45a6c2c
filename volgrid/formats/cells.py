"""A table's cells as text, numbers, dates and flags, however they were typed."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import polars as pl
from numpy.typing import NDArray

from volgrid.errors import InputError

_NOTHING = ["", "na", "n/a", "#n/a", "null", "none", "-"]
_TRUE, _FALSE = ["true", "t", "1", "1.0", "yes", "y"], ["false", "f", "0", "0.0", "no", "n"]
_DATES = ["%Y/%m/%d", "%d/%b/%Y", "%d/%B/%Y", "%b/%d/%Y", "%B/%d/%Y", "%Y/%b/%d"]
_SHORT_DATES = ["%d/%b/%y"]
_PATHS = re.compile(r"path$|^(image|transform)$")
_MAY_BE_THOUSANDS = r"^\s*[-+−]?[1-9]\d{0,2}\.\d{3}\s*$"
_DECIMAL_COMMA = r"^\s*[-+−]?(0,\d+|[\d.]+,(\d{1,2}|\d{4,}))\s*$"
_SAMPLE_ROWS = 1000


@dataclass(frozen=True, slots=True)
class Table:
    """Columns, and the line (or row, or record) of the file that each row came from.

    Each reading method takes `optional`: whether a cell, or the whole column, may be missing.
    """

    path: Path
    frame: pl.DataFrame
    lines: NDArray[np.int64]
    unit: str

    def __len__(self) -> int:
        return len(self.lines)

    def has(self, *columns: str) -> bool:
        return set(columns) <= set(self.frame.columns)

    def place(self, row: int) -> str:
        """The start of a message about a row, such as "boxes.csv, line 7"."""
        return f"{self.path}, {self.unit} {self.lines[row]}"

    def filter(self, keep: NDArray[np.bool_]) -> "Table":
        return Table(self.path, self.frame.filter(pl.Series(keep)), self.lines[keep], self.unit)

    def verbatim(self, column: str) -> pl.Series:
        """Cells as text, untrimmed, and null where missing: for a model's words."""
        cells = self._cells(column, optional=True)
        if cells.dtype.is_nested():
            return pl.Series(
                column, [None if cell is None else json.dumps(cell) for cell in cells.to_list()], pl.String
            )
        if cells.dtype.is_float() and (cells == cells.floor()).all():
            cells = cells.cast(pl.Int64, strict=False)  # a spreadsheet's id 7.0 is 7
        return cells.cast(pl.String)

    def nulls(self) -> pl.Series:
        return pl.Series(dtype=pl.String).extend_constant(None, len(self))

    def first(self, columns: Sequence[str]) -> pl.Series:
        """Each row's first cell among `columns` that is not empty, verbatim."""
        cells = [self.verbatim(name) for name in columns if self.has(name)] or [self.verbatim(columns[0])]
        return pl.select(pl.coalesce(pl.when(one != "").then(one) for one in cells)).to_series()

    def lists(self, column: str, *, keep_nulls: bool = False) -> pl.Series:
        """Lists of text, whether stored as such, as JSON, or typed with `;` or `|` between; null where empty."""
        cells = self._cells(column, optional=True)
        if not cells.dtype.is_nested():
            text = self._trimmed(column)
            bracketed = text.str.starts_with("[")
            typed = pl.when(~bracketed).then(text).str.extract_all(r"[^;|\s](?:[^;|]*[^;|\s])?")
            try:
                decoded = pl.select(pl.when(bracketed).then(text)).to_series().str.json_decode(pl.List(pl.String))
            except pl.exceptions.PolarsError:
                self.filter(bracketed.fill_null(False).to_numpy()).values(column)
                self._refuse(text, bracketed.arg_true()[0], "or a later cell is not a list of texts. Correct it")
            cells = pl.select(pl.coalesce(decoded, typed)).to_series()
        try:
            cells = cells.cast(pl.List(pl.String)).alias(column)
        except pl.exceptions.PolarsError:
            self._refuse(cells, 0, "is not a list of texts. Correct the column")
        return cells if keep_nulls else cells.list.drop_nulls()

    def text(self, column: str, *, optional: bool = False) -> pl.Series:
        """Trimmed text, and null where empty. Accents are composed, except in paths, which must match a file's."""
        self._cells(column, optional)
        cells = self._trimmed(column)
        if not _PATHS.search(column) and cells.str.len_bytes().sum() != cells.str.len_chars().sum():
            cells = cells.str.normalize("NFC")
        return self._filled(cells, optional)

    def ids(self, column: str) -> pl.Series:
        """Text that may not be empty or repeat."""
        ids = self.text(column)
        if len(again := (~ids.is_first_distinct()).arg_true()):
            first = (ids == ids[again[0]]).arg_true()[0]
            self._refuse(ids, again[0], f"repeats {self.unit} {self.lines[first]}. Keep one, or give each its own id")
        return ids

    def numbers(self, column: str, *, optional: bool = False) -> NDArray[np.float64]:
        """Finite numbers, and NaN where an optional cell is empty. A decimal comma is read where it is unambiguous."""
        cells = self._cells(column, optional)
        if cells.dtype == pl.String:
            self._refuse_points_among_commas(cells)
        numbers = cells.cast(pl.Float64, strict=False) if cells.dtype.is_numeric() or cells.dtype == pl.String else None
        if numbers is None or numbers.null_count() > cells.null_count():
            cells = self.typed(column)
            numbers = self._decimal_points(cells).cast(pl.Float64, strict=False)
        values = numbers.to_numpy()
        bad = ~np.isfinite(values) & self._filled(cells, optional).is_not_null().to_numpy()
        if optional and cells.dtype.is_float():
            bad &= ~np.isnan(values)
        if bad.any():
            self._refuse(cells, int(bad.argmax()), "is not a finite number. Correct the cell or remove the row")
        return values

    def integers(self, column: str, *, default: int | None = None) -> NDArray[np.int64]:
        """Whole numbers. With a `default`, cells may be empty."""
        values = self.numbers(column, optional=default is not None)
        values = np.nan_to_num(values, nan=default or 0)
        if (bad := (values != np.floor(values)) | (np.abs(values) > 2**53)).any():
            self._refuse(self.frame[column], int(bad.argmax()), "is not a whole number. Correct the cell")
        return values.astype(np.int64)

    def flags(self, column: str, *, optional: bool = False) -> pl.Series:
        """Booleans from yes and no, true and false, or 1 and 0; null where empty."""
        self._cells(column, optional)
        cells = self._filled(self.typed(column), optional)
        words = cells.str.to_lowercase()
        if len(bad := (~words.is_in(_TRUE + _FALSE)).arg_true()):
            self._refuse(cells, bad[0], "is neither yes nor no. Correct the cell")
        return words.is_in(_TRUE)

    def dates(self, column: str) -> list[date | None]:
        """Dates, and None where empty. Day and month may come in either order if the column settles which."""
        cells = self.typed(column)
        plain = (
            cells.str.replace(r"[T ]\d{1,2}:\d\d.*$", "")
            .str.replace(r"^(\d{4})(\d\d)(\d\d)$", "$1/$2/$3")
            .str.replace(r"(\d)(st|nd|rd|th)\b", "$1")
            .str.replace_all(r"[-/.,\s]+", "/")
        )
        day_first, month_first = (_parse_dates(plain, order) for order in ("%d/%m/", "%m/%d/"))
        fits = [dates for dates in (day_first, month_first) if dates.null_count() == cells.null_count()]
        if not fits:
            best = min(day_first, month_first, key=pl.Series.null_count)
            row = (best.is_null() & cells.is_not_null()).arg_true()[0]
            self._refuse(cells, row, "is not a date spelled like the others. Write dates as YYYY-MM-DD")
        if len(differ := (fits[0] != fits[-1]).arg_true()):
            self._refuse(cells, differ[0], "could have the day or the month first. Write dates as YYYY-MM-DD")
        return fits[0].to_list()

    def values(self, column: str) -> list[Any]:
        """Lists and objects, whether stored as such or as JSON text; None where empty."""
        cells = self._cells(column, optional=True)
        if cells.dtype != pl.String:
            return cells.to_list()
        values = []
        for row, cell in enumerate(cells.to_list()):
            try:
                values.append(json.loads(cell) if cell and not cell.isspace() else None)
            except (ValueError, RecursionError) as error:
                self._refuse(cells, row, f"is not valid JSON ({error}). Correct the cell")
        return values

    def _cells(self, column: str, optional: bool) -> pl.Series:
        if self.has(column):
            return self.frame[column]
        if not optional:
            raise InputError(f"{self.path}: no column {column!r} (found: {', '.join(self.frame.columns)}). Add it.")
        return self.nulls().alias(column)

    def typed(self, column: str) -> pl.Series:
        """Text in which the ways of writing "nothing" are null."""
        cells = self._trimmed(column)
        return cells.set(cells.str.to_lowercase().is_in(_NOTHING).fill_null(False), None)

    def _trimmed(self, column: str) -> pl.Series:
        cells = self.verbatim(column).str.strip_chars()
        return cells.set(cells == "", None)

    def _refuse_points_among_commas(self, cells: pl.Series) -> None:
        """Beside a column with decimal commas, `1.250` may be 1250, unless its own column has a point such as 1.5's."""
        rows = cells.str.contains(".", literal=True).arg_true().head(_SAMPLE_ROWS)
        if not len(rows) or not cells.gather(rows).str.contains(_MAY_BE_THOUSANDS).all():
            return
        commas = pl.col(pl.String).str.contains(_DECIMAL_COMMA).any()
        for name, found in self.frame.head(_SAMPLE_ROWS).select(commas).row(0, named=True).items():
            if found:
                fault = f"could have a decimal or a thousands point, since {name} has decimal commas"
                self._refuse(cells, rows[0], f"{fault}. Use one decimal mark throughout, and no thousands mark")

    def _decimal_points(self, cells: pl.Series) -> pl.Series:
        cells = cells.str.normalize("NFKC")
        pointed = cells.str.contains(_MAY_BE_THOUSANDS).arg_true()
        if len(pointed) and cells.str.contains(r",\d+$").any():
            self._refuse(
                cells, pointed[0], "could have a decimal or a thousands point. Use one decimal mark throughout"
            )
        for thousands, decimal in ((",", r"\.\d+"), (".", r",\d+"), (" ", r"([.,]\d+)?")):
            certain = cells.str.contains(rf"^[-+−]?[1-9]\d{{0,2}}([{thousands}]\d{{3}})+{decimal}$").fill_null(False)
            plain = cells.str.replace_all(thousands, "", literal=True).str.replace(",", ".", literal=True)
            cells = plain.zip_with(certain, cells)
        commas = cells.str.contains(",", literal=True)
        grouped = cells.str.contains(r"^[-+]?[1-9]\d{0,2}(,\d{3})+$")
        if commas.any() and not (commas & ~grouped).any():
            self._refuse(cells, grouped.arg_true()[0], "could have a decimal or a thousands comma. Write 1234 or 1.234")
        return cells.str.replace(",", ".", literal=True).str.replace("−", "-", literal=True)

    def _filled(self, cells: pl.Series, optional: bool) -> pl.Series:
        if cells.null_count() and not optional:
            row = cells.is_null().arg_true()[0]
            raise InputError(f"{self.place(row)}: {cells.name} is empty. Fill it in or remove the row.")
        return cells

    def _refuse(self, cells: pl.Series, row: int, fault: str) -> NoReturn:
        raise InputError(f"{self.place(row)}: {cells.name} {str(cells[row])[:80]!r} {fault}.")


def _parse_dates(plain: pl.Series, order: str) -> pl.Series:
    long_year = plain.str.contains(r"\d{4}")
    readings = [
        pl.when(long_year == is_long).then(plain.str.to_date(pattern, strict=False))
        for is_long, patterns in ((True, [*_DATES, f"{order}%Y"]), (False, [*_SHORT_DATES, f"{order}%y"]))
        for pattern in patterns
    ]
    return pl.select(pl.coalesce(readings)).to_series()
