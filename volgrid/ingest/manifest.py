"""A table that names each scan."""

from pathlib import Path
from typing import NamedTuple

from volgrid.errors import InputError
from volgrid.formats.tables import read_table
from volgrid.ingest.columns import MetadataColumns
from volgrid.ingest.plan import FoundScan, completed_key
from volgrid.store.fields import checked_kind
from volgrid.store.keys import checked_key
from volgrid.store.values import parsed_names

_ALIASES = {
    **dict.fromkeys(("subject_id", "patient", "patient_id", "participant_id"), "subject"),
    **dict.fromkeys(("session_id", "visit"), "session"),
    **dict.fromkeys(("file", "filename", "file_path", "filepath"), "path"),
}
_OPTIONAL = ("kind", "modality", "mask_of", "transform", "fixed", "label_names")


class ManifestRow(NamedTuple):
    """The scan's format is left empty, and its one path may be a folder."""

    place: str
    found: FoundScan


def read_manifest(path: Path, columns: MetadataColumns) -> list[ManifestRow]:
    table = read_table(path, ["subject", "session", "sequence", "path"], _ALIASES)
    names = zip(*(table.text(column) for column in ("subject", "session", "sequence")), strict=True)
    files, dates = table.text("path"), table.dates("date")
    optional = [table.text(name, optional=True) for name in _OPTIONAL]
    meta = columns.read(table, ("path", "date", *_OPTIONAL))
    units = table.text("units", optional=True)
    rows, seen = [], dict[str, int]()
    for at, (parts, kind, modality, mask_of, transform, fixed, labels) in enumerate(zip(names, *optional, strict=True)):
        key = checked_key("/".join(parts), place := table.place(at))
        if seen.setdefault(key, at) != at:
            raise InputError(
                f"{place}: {key} repeats {table.unit} {table.lines[seen[key]]}. Give each scan its own key."
            )
        found = FoundScan(
            key,
            "",
            (_beside(path, files[at]),),
            "manifest",
            checked_kind(kind or ("mask" if mask_of or labels else "image"), place),
            dates[at],
            modality and modality.upper(),
            mask_of and completed_key(mask_of, key, place),
            _beside(path, transform) if transform else None,
            fixed and completed_key(fixed, key, place),
            meta[at],
            parsed_names(labels, place) if labels else {},
            units=units[at],
        )
        rows.append(ManifestRow(place, found))
    if not rows:
        raise InputError(f"{path}: the manifest has no rows. Add one for each scan.")
    return rows


def _beside(manifest: Path, cell: str) -> Path:
    return manifest.parent / Path(cell.replace("\\", "/")).expanduser()
