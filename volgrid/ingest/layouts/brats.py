"""BraTS: `BraTS2021_00000_flair.nii.gz`, and since 2023 `BraTS-GLI-00000-000-t2f.nii.gz`, which has a time point."""

import re
from pathlib import Path

from volgrid.ingest.plan import ONLY_SESSION, FoundScan, make_key

_SINCE_2023 = re.compile(r"(BraTS-[A-Z-]+-\d+)-(\d+)-(t1n|t1c|t2w|t2f|seg)", re.IGNORECASE)
_EARLIER = re.compile(r"(BraTS.+)()_(t1|t1ce|t2|flair|seg)", re.IGNORECASE)
_SEQUENCES = {"t1n": "T1", "t1": "T1", "t1c": "T1c", "t1ce": "T1c", "t2w": "T2", "t2": "T2", "t2f": "FLAIR"}


def name_brats(path: Path, stem: str, format_: str) -> FoundScan | None:
    """Sequences get the same names in every year: T1, T1c, T2, FLAIR and seg."""
    if not (match := _SINCE_2023.fullmatch(stem) or _EARLIER.fullmatch(stem)):
        return None
    subject, session, name = match[1], match[2] or ONLY_SESSION, match[3].lower()
    if name == "seg":
        return FoundScan(make_key(subject, session, "seg"), format_, (path,), "BraTS", "mask")
    return FoundScan(
        make_key(subject, session, _SEQUENCES.get(name, "FLAIR")), format_, (path,), "BraTS", modality="MR"
    )
