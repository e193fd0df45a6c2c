"""The one table reader: finds the header and the cells in CSV, TSV, Excel, Parquet, JSON and JSON Lines files.

How each habit is read:
- Any separator; any case or spacing in headings; decimal commas; `NA` for an empty number: read as meant.
- Empty rows, titles above the header, a closing row of totals: skipped. A last row that begins with `Total` is kept if
  it is complete and has words in other cells, or if it is spelt `total`.
- A cell that could be read in two ways, such as `1,234` or `01/02/2024`: refused, with its line.
- A cell such as `1.250` in a table with decimal commas: refused, with its line.
- A workbook of several sheets: the first sheet that has the needed columns is read.
- UTF-8; for CSV and TSV also UTF-16: read.
- A code page, such as Windows-1252 or Windows-1251: refused if it holds anything but ASCII, because the file does not
  say which code page it has. Save it as UTF-8 or `.xlsx`.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl

from volgrid.errors import InputError
from volgrid.formats import records
from volgrid.formats.cells import Table

_SEPARATORS = ",;\t|"
_HEADER_SEARCH_ROWS = 50
_FOOTER = re.compile(r"(grand )?totals?:?|```", re.IGNORECASE)
_PLAIN_TOTAL = "total"  # spelt so, it is more likely a case's name than a footer
# The last is a caption in plain words, such as "Knee data" below fastMRI+'s list.
_NO_NAME = re.compile(rf"sep=|```\w*|#.*|{_FOOTER.pattern}|[^\W\d_]+( [^\W\d_]+)+:?", re.IGNORECASE)
_CSV_ROWS = 1 << 12
_BATCH_ROWS = 1 << 18


def column_name(text: str) -> str:
    """A heading as volgrid spells it: " Item ID" and "item-id" are both `item_id`."""
    return re.sub(r"[\W_]+", "_", text.casefold()).strip("_")


def read_table(path: Path | str, required: Sequence[str], aliases: Mapping[str, str] | None = None) -> Table:
    """A whole table, with headings spelled by `column_name`.

    The header is the first row that holds the `required` columns, so titles above it do no harm. `aliases` gives
    the column that another heading stands for, where the file lacks that column.
    """
    first, *rest = stream_table(path, required, aliases)
    if not rest:
        return first
    frame = pl.concat([table.frame for table in (first, *rest)], how="diagonal_relaxed")
    return Table(first.path, frame, np.concatenate([table.lines for table in (first, *rest)]), first.unit)


def stream_table(
    path: Path | str, required: Sequence[str], aliases: Mapping[str, str] | None = None
) -> Iterator[Table]:
    """Like `read_table`, in at least one piece. Parquet and JSON Lines are never held in memory whole."""
    path, aliases = Path(path), aliases or {}
    for table in _pieces(path, _HeaderRank(required, aliases)):
        names = _names(table.frame.columns, aliases)
        if repeated := [name for name in names if name and names.count(name) > 1]:
            raise InputError(f"{path}: two columns are named {repeated[0]!r}. Rename or remove one.")
        if missing := [name for name in required if name not in names]:
            found = ", ".join(filter(None, names))[:300] or "none"
            raise InputError(
                f"{path}: no column {', '.join(map(repr, missing))} (found: {found}). "
                f"The table needs {', '.join(required)}; check the headings and that this is the right file."
            )
        named = [column.alias(name) for column, name in zip(table.frame, names, strict=True) if name]
        yield Table(path, pl.DataFrame(named), table.lines, table.unit)


def read_names(path: Path, heading: str = "") -> list[str]:
    """A file of one name a line, or the column `heading` of a table that has one."""
    lines = _text_lines(path)
    if heading and any(heading in _names(cells, {}) for _, _, cells in _header_rows(lines)):
        return read_table(path, [heading]).text(heading).to_list()
    names = []
    for number, line in enumerate(lines, 1):
        name = line.strip(f"{_SEPARATORS}\"' \xa0\n")
        if not name or (_NO_NAME.fullmatch(name) and name != _PLAIN_TOTAL):
            continue
        if not re.fullmatch(r"[\w.-]+", name):
            raise InputError(
                f"{path}, line {number}: {name[:80]!r} is not one name. "
                "Keep one name a line, without notes or other columns."
            )
        names.append(name)
    return names


def headings(path: Path) -> list[str]:
    """The columns of a table whose kind is not known yet. Its header is the widest row of words near the top."""
    return next(stream_table(path, ())).frame.columns


def from_records(path: Path, rows: Sequence[dict[str, Any]], lines: Iterable[int], unit: str) -> Table:
    """A table of decoded JSON objects. A list or an object in a cell is kept as JSON text."""
    keys = dict.fromkeys(rows[0] if rows else ())
    if set().union(*rows) != keys.keys():
        keys = dict.fromkeys(chain.from_iterable(rows))
    columns = [_json_column(key, list(map(dict.get, rows, repeat(key)))) for key in keys]
    return Table(path, pl.DataFrame(columns), np.fromiter(lines, np.int64), unit)


def _names(headings: Iterable[str | None], aliases: Mapping[str, str]) -> list[str]:
    names = [column_name(heading or "") for heading in headings]
    for alias, name in aliases.items():
        if alias in names and name not in names:
            names[names.index(alias)] = name
    return names


class _HeaderRank:
    """Ranks the rows that might be the header."""

    def __init__(self, required: Sequence[str], aliases: Mapping[str, str]) -> None:
        self.required, self.aliases = set(required), aliases

    def fit(self, cells: Sequence[str | None]) -> tuple[int, int]:
        """The required columns in the row, and then its words. Of rows that fit equally, the first is the header."""
        names = {name for name in _names(cells, self.aliases) if name[:1].isalpha()}
        return len(names & self.required), len(names)


def _pieces(path: Path, header: _HeaderRank) -> Iterator[Table]:
    match records.suffix(path):
        case ".parquet" | ".pq":
            yield from _parquet(path)
        case ".jsonl" | ".ndjson":
            yield from _json_lines(path)
        case ".json":
            yield _json(path)
        case ".xlsx" | ".xlsm" | ".xls" | ".ods":
            yield _spreadsheet(path, header)
        case _:
            yield _delimited(path, header)


def _parquet(path: Path) -> Iterator[Table]:
    try:
        with records.opened(path) as file:
            rows = pl.scan_parquet(file.read() if path.suffix.lower() == ".gz" else path, glob=False)
        for start in range(0, max(rows.select(pl.len()).collect().item(), 1), _BATCH_ROWS):
            batch = rows.slice(start, _BATCH_ROWS).collect()
            yield Table(path, batch, np.arange(start + 1, start + 1 + len(batch)), "row")
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise InputError(f"{path}: not a whole Parquet file ({error}). Copy or write it again.") from error


def _json_lines(path: Path) -> Iterator[Table]:
    empty = True
    for first_line, block in records.line_blocks(path):
        rows, lines = records.decode_lines(block, dict[str, Any], path, first_line)
        if rows:
            empty = False
            yield from_records(path, rows, lines, "line")
    if empty:
        raise InputError(f"{path}: the file is empty. Check that this is the right file.")


def _json(path: Path) -> Table:
    rows = records.decode(records.read_bytes(path), Any, path)
    if isinstance(rows, dict):
        lists = [value for value in rows.values() if isinstance(value, list) and value and isinstance(value[0], dict)]
        rows = lists[0] if len(lists) == 1 else None
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise InputError(
            f"{path}: expected one list of records, alone or under a key. Check that this is the right file."
        )
    return from_records(path, rows, range(1, len(rows) + 1), "record")


def _json_column(name: str, values: list[Any]) -> pl.Series:
    kinds = set(map(type, values)) - {type(None)}
    for allowed, dtype in (({str}, pl.String), ({bool}, pl.Boolean), ({int}, pl.Int64), ({int, float}, pl.Float64)):
        if kinds <= allowed:
            column = pl.Series(name, values, dtype, strict=False)
            if dtype == pl.String or column.null_count() == values.count(
                None
            ):  # else a number was too large for the type
                return column
    if str not in kinds:
        texts = pl.Series(name, msgspec.json.Encoder().encode_lines(values).decode().split("\n")[:-1], pl.String)
        return texts.set(texts == "null", None)
    as_text = [cell if cell is None or isinstance(cell, str) else msgspec.json.encode(cell).decode() for cell in values]
    return pl.Series(name, as_text, pl.String)


def _spreadsheet(path: Path, header: _HeaderRank) -> Table:
    """The first sheet that has the required columns, or else the one that has most of them."""
    tried = []
    for sheet in _sheets(path):
        top = sheet.head(_HEADER_SEARCH_ROWS).rows() or [()]
        at = top.index(names := max(top, key=header.fit))
        tried.append((header.fit(names)[0], sheet, at, names))
        if tried[-1][0] == len(header.required):
            break
    _, sheet, at, names = max(tried, key=lambda one: one[0])
    return _body(path, names, sheet.slice(at + 1), np.arange(at + 2, len(sheet) + 1), "row")


def _sheets(path: Path) -> Iterator[pl.DataFrame]:
    """The first, and the others that are not hidden."""
    import fastexcel

    try:
        book = fastexcel.read_excel(records.read_bytes(path))
        for at in range(len(book.sheet_names) or 1):
            sheet = book.load_sheet(at, header_row=None, skip_rows=0, dtypes="string")
            if not at or sheet.visible == "visible":
                yield sheet.to_polars()
    except fastexcel.FastExcelError as error:
        raise InputError(f"{path}: not a readable spreadsheet ({error}). Save it again as .xlsx or .csv.") from error


def _text_lines(path: Path) -> list[str]:
    from charset_normalizer import from_bytes

    with records.opened(path) as file:  # the bytes of a code page do not say which one it is, so only Unicode is taken
        decoded = from_bytes(file.read(), steps=1, chunk_size=1, threshold=10, cp_isolation=["utf_8", "utf_16"]).best()
    if decoded is None or "\0" in str(decoded):
        raise InputError(
            f'{path}: not a text table in UTF-8 or UTF-16. Save it as "CSV UTF-8", or give a .xlsx, .parquet or '
            ".jsonl file."
        )
    lines = io.StringIO(str(decoded), newline=None).readlines() or [""]
    lines[-1] = lines[-1].removesuffix("\n") + "\n"
    return lines


def _delimited(path: Path, header: _HeaderRank) -> Table:
    lines = _text_lines(path)
    at, separator, headings = max(_header_rows(lines), key=lambda split: header.fit(split[2]))
    rows, frames, starts = _rows(path, lines, at + 1, separator, len(headings)), [], list[int]()
    while batch := list(islice(rows, _CSV_ROWS)):
        starts += (line for line, _ in batch)
        columns = zip(*(cells for _, cells in batch), strict=True)
        frames.append(pl.DataFrame([pl.Series(str(at), cells, pl.String) for at, cells in enumerate(columns)]))
    cells = pl.concat(frames) if frames else pl.DataFrame(schema={str(at): pl.String for at in range(len(headings))})
    return _body(path, headings, cells.select(pl.all().replace("", None)), np.array(starts, np.int64), "line")


def _rows(path: Path, lines: list[str], start: int, separator: str, width: int) -> Iterator[tuple[int, list[str]]]:
    """Each row of cells from `lines[start]` on, with its line number."""
    csv.field_size_limit(1 << 30)
    split, skipped = partial(csv.reader, delimiter=separator, skipinitialspace=True), start
    reader = split(islice(lines, start, None))
    for row in reader:
        end = skipped + reader.line_num
        if end > start + 1 or (end == len(lines) and row and row[-1].endswith("\n")):
            try:  # a stray quote mark would otherwise take in the rows below it, unseen
                list(split(lines[start:end], strict=True))
            except csv.Error as error:
                raise InputError(
                    f"{path}, line {start + 1}: a quotation mark is not closed, or the file is cut off. "
                    'Put quotes around cells that hold the separator, and write a quote inside them as "".'
                ) from error
        if len(row) > width and any(map(str.strip, row[width:])):
            raise InputError(
                f"{path}, line {start + 1}: more cells than the {width} headings. "
                f"Put quotes around any cell that holds {separator!r}."
            )
        yield start + 1, row if len(row) == width else (row + [""] * width)[:width]
        start = end


def _header_rows(lines: Sequence[str]) -> Iterator[tuple[int, str, list[str]]]:
    """The lines near the top, split at each separator. One that lies within a quoted cell is no heading."""
    quotes = 0
    for at, line in enumerate(lines[:_HEADER_SEARCH_ROWS]):
        for separator in _SEPARATORS if quotes % 2 == 0 else ():
            yield at, separator, next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])
        quotes += line.count('"') if quotes % 2 or re.search(rf'(?:^|[{_SEPARATORS}]) *"', line) else 0


def _body(path: Path, headings: Sequence[str | None], cells: pl.DataFrame, lines: Any, unit: str) -> Table:
    """The cells under their headings, without empty rows, repeats of the header, a footer and unnamed columns."""
    named = {heading: cells[:, at] for at, heading in enumerate(headings) if heading and column_name(heading)}
    if len(named) < sum(bool(column_name(heading or "")) for heading in headings):
        twice = next(heading for heading in named if headings.count(heading) > 1)
        raise InputError(f"{path}: two columns are named {twice!r}. Rename or remove one.")
    frame = pl.DataFrame(named)
    if not named:
        return Table(path, frame, lines[:0], unit)
    trimmed = [column.str.strip_chars().fill_null("") for column in frame]
    blank = pl.all_horizontal(column == "" for column in trimmed)
    again = pl.all_horizontal(column == column.name.strip() for column in trimmed)
    keep = pl.select(~blank & ~again).to_series()
    kept = keep.arg_true()
    if len(kept) and _FOOTER.fullmatch(trimmed[0][kept[-1]]) and not _ends_in_a_record([one[kept] for one in trimmed]):
        keep[kept[-1]] = False
    return Table(path, frame.filter(keep), lines[keep.to_numpy()], unit)


def _ends_in_a_record(columns: Sequence[pl.Series]) -> bool:
    """Whether a last row that begins with "total" is about a case of that name. A row of totals has only numbers."""
    name, *others = (column[-1] for column in columns)
    has_gaps = any(column[-1] == "" and (column[:-1] != "").all() for column in columns)
    has_words = any(cell[:1].isalpha() for cell in others)
    return name in columns[0][:-1] or (not has_gaps and (has_words or name == _PLAIN_TOTAL))
