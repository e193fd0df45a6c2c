"""A table that names each scan."""

from pathlib import Path
from typing import NamedTuple

from volgrid.errors import InputError
from volgrid.formats.tables import read_table
from volgrid.ingest.plan import Found
from volgrid.store.keys import checked_key
from volgrid.store.records import Kind

_ALIASES = {
    **dict.fromkeys(("subject_id", "patient", "patient_id", "participant_id"), "subject"),
    **dict.fromkeys(("session_id", "visit"), "session"),
    **dict.fromkeys(("file", "filename", "file_path", "filepath"), "path"),
}
_KINDS: dict[str, Kind] = {"image": "image", "mask": "mask"}


class Row(NamedTuple):
    """The scan's format is left empty, and its one path may be a folder."""

    place: str
    found: Found


def read_manifest(path: Path) -> list[Row]:
    table = read_table(path, ["subject", "session", "sequence", "path"], _ALIASES)
    names = zip(*(table.text(column) for column in ("subject", "session", "sequence")), strict=True)
    files, dates = table.text("path"), table.dates("date")
    optional = [table.text(name, optional=True) for name in ("kind", "modality", "mask_of", "transform", "fixed")]
    rows, seen = [], dict[str, int]()
    for at, (parts, kind, modality, mask_of, transform, fixed) in enumerate(zip(names, *optional, strict=True)):
        key = checked_key("/".join(parts), place := table.place(at))
        if seen.setdefault(key, at) != at:
            raise InputError(
                f"{place}: {key} repeats {table.unit} {table.lines[seen[key]]}. Give each scan its own key."
            )
        if (kind := (kind or ("mask" if mask_of else "image")).lower()) not in _KINDS:
            raise InputError(f"{place}: kind {kind!r} is neither image nor mask. Correct the cell.")
        found = Found(
            key,
            "",
            (_beside(path, files[at]),),
            "manifest",
            _KINDS[kind],
            dates[at],
            modality and modality.upper(),
            mask_of and _completed(mask_of, key, place),
            _beside(path, transform) if transform else None,
            fixed and _completed(fixed, key, place),
        )
        rows.append(Row(place, found))
    if not rows:
        raise InputError(f"{path}: the manifest has no rows. Add one for each scan.")
    return rows


def _beside(manifest: Path, cell: str) -> Path:
    return manifest.parent / Path(cell.replace("\\", "/")).expanduser()


def _completed(name: str, key: str, place: str) -> str:
    """`T1` and `visit1/T1` stand for scans of the row's own session and subject."""
    parts = name.split("/")
    other = checked_key("/".join([*key.split("/")[: max(0, 3 - len(parts))], *parts]), place)
    if other == key or other.partition("/")[0] != key.partition("/")[0]:
        raise InputError(f"{place}: {name!r} must be another scan of the same subject as {key}. Correct the cell.")
    return other
