"""BIDS: `sub-01/ses-1/anat/sub-01_ses-1_T1w.nii.gz`, with dates from its `_sessions.tsv` and `_scans.tsv` tables."""

import re
from datetime import date
from functools import cache
from pathlib import Path

from volgrid.ingest.layouts.plain import kind_by_name
from volgrid.ingest.plan import ONLY_SESSION, Found, make_key

_NAME = re.compile(r"(sub-[A-Za-z0-9+]+)(?:_(ses-[A-Za-z0-9+]+))?_(.+)")
_MODALITIES = {"pet": "PT", "ct": "CT", **dict.fromkeys(("anat", "func", "dwi", "fmap", "perf"), "MR")}


class Bids:
    def __init__(self) -> None:
        self._dates = cache(_dates)

    def __call__(self, path: Path, stem: str, format_: str) -> Found | None:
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
        return Found(
            make_key(subject, session or ONLY_SESSION, f"{pipeline}_{sequence}" if pipeline else sequence),
            format_,
            (path,),
            "BIDS",
            kind,
            self._date(raw, session),
            _MODALITIES.get(path.parent.name) if kind == "image" else None,
            make_key(subject, session or ONLY_SESSION, source) if source and linked else None,
        )

    def _date(self, folder: Path, session: str | None) -> date | None:
        if session is None:
            scans = folder / f"{folder.name}_scans.tsv"
        elif listed := self._dates(folder / f"{folder.name}_sessions.tsv", "session_id").get(session):
            return listed
        else:
            scans = folder / session / f"{folder.name}_{session}_scans.tsv"
        return min(self._dates(scans, "filename").values(), default=None)


def _dates(path: Path, column: str) -> dict[str, date]:
    if not path.is_file():
        return {}
    from volgrid.formats.tables import read_table

    table = read_table(path, [], {"session": "session_id"})
    rows = zip(table.text(column, optional=True), table.dates("acq_time"), strict=True)
    return {name: when for name, when in rows if when}
