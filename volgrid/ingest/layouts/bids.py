"""BIDS: `sub-01/ses-1/anat/sub-01_ses-1_T1w.nii.gz`, with dates, metadata and label names from its other files."""

import re
from datetime import date
from functools import cache
from pathlib import Path

from volgrid.ingest.columns import MetadataColumns
from volgrid.ingest.layouts.sidecars import acquisition_meta, stated_units
from volgrid.ingest.layouts.words import kind_by_name
from volgrid.ingest.plan import ONLY_SESSION, FoundScan, make_key
from volgrid.store.fields import Value

_NAME = re.compile(r"(sub-[A-Za-z0-9+]+)(?:_(ses-[A-Za-z0-9+]+))?_(.+)")
_MASK_SUFFIXES = ("mask", "dseg")  # the standard's own. Pipelines and people make up others
_MODALITIES = {"pet": "PT", "ct": "CT", **dict.fromkeys(("anat", "func", "dwi", "fmap", "perf"), "MR")}


class Bids:
    def __init__(self, columns: MetadataColumns) -> None:
        self._columns, self._dates = columns, cache(_dates)
        self._participants = cache(self._read_participants)

    def __call__(self, path: Path, stem: str, format_: str) -> FoundScan | None:
        if format_ == "picture" or not (match := _NAME.fullmatch(stem)):
            return None
        subject, session, sequence = match.groups()
        folder = next((parent for parent in path.parents[:3] if parent.name == subject), path.parent)
        raw, pipeline = folder, ""
        for depth, parent in enumerate(folder.parents[:2]):
            if parent.name == "derivatives":
                raw, pipeline = parent.parent / subject, folder.parent.name if depth else parent.name
        kind = kind_by_name(sequence.rpartition("_")[2])
        source = sequence.partition("_")[0] if kind == "mask" else ""  # as in sub-01_T1w_seg
        drawn_on = "_".join(filter(None, (subject, session, source)))
        linked = source != sequence and any((raw / (session or "")).glob(f"*/{drawn_on}.nii*"))
        return FoundScan(
            make_key(subject, session or ONLY_SESSION, f"{pipeline}_{sequence}" if pipeline else sequence),
            format_,
            (path,),
            "BIDS",
            kind,
            self._date(raw, session),
            _MODALITIES.get(path.parent.name) if kind == "image" else None,
            make_key(subject, session or ONLY_SESSION, source) if source and linked else None,
            meta={
                **self._participants(raw.parent).get(subject, {}),
                **acquisition_meta(path.with_name(f"{stem}.json")),
            },
            names=_label_names(path.with_name(f"{stem}.tsv"), folder.parent / "dseg.tsv") if kind == "mask" else {},
            guessed=bool(pipeline) and sequence.rpartition("_")[2] not in _MASK_SUFFIXES,
            channels=path.parent.name == "dwi",
            units=stated_units(path.with_name(f"{stem}.json")),
        )

    def _read_participants(self, root: Path) -> dict[str, dict[str, Value | None]]:
        if not (path := root / "participants.tsv").is_file():
            return {}
        from volgrid.formats.tables import read_table

        table = read_table(path, ["participant_id"])
        subjects = [f"sub-{name.removeprefix('sub-')}" for name in table.ids("participant_id")]
        if absent := sorted({folder.name for folder in root.glob("sub-*/")} - set(subjects)):
            self._columns.note(f"{path}: {len(absent)} subjects, such as {absent[0]}, have no row and so no metadata.")
        return dict(zip(subjects, self._columns.read(table, ["participant_id"]), strict=True))

    def _date(self, folder: Path, session: str | None) -> date | None:
        if session is None:
            scans = folder / f"{folder.name}_scans.tsv"
        elif listed := self._dates(folder / f"{folder.name}_sessions.tsv", "session_id").get(session):
            return listed
        else:
            scans = folder / session / f"{folder.name}_{session}_scans.tsv"
        return min(self._dates(scans, "filename").values(), default=None)


def _label_names(*paths: Path) -> dict[int, str]:
    """From the first of those look-up tables that exists."""
    if not (path := next(filter(Path.is_file, paths), None)):
        return {}
    from volgrid.formats.tables import read_table

    table = read_table(path, ["index", "name"])
    rows = zip(table.integers("index").tolist(), table.text("name", optional=True), strict=True)
    return {value: name for value, name in rows if value and name}


def _dates(path: Path, column: str) -> dict[str, date]:
    if not path.is_file():
        return {}
    from volgrid.formats.tables import read_table

    table = read_table(path, [], {"session": "session_id"})
    rows = zip(table.text(column, optional=True), table.dates("acq_time"), strict=True)
    return {name: when for name, when in rows if when}
