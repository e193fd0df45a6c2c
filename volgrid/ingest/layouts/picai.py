"""PI-CAI: `10000_1000000_t2w.mha` is a patient's scan in a study, and `READER/10000_1000000.nii.gz` is its mask."""

import re
from pathlib import Path

from volgrid.ingest.plan import FoundScan, make_key

_NAME = re.compile(r"(1\d{4})_(100\d{4})(?:_(t2w|adc|hbv|cor|sag))?")


def name_picai(path: Path, stem: str, format_: str) -> FoundScan | None:
    """A mask is called after its folder, since every reader's files have the same names."""
    if format_ == "picture" or not (match := _NAME.fullmatch(stem)):
        return None
    patient, study, sequence = match.groups()
    if sequence:
        return FoundScan(make_key(patient, study, sequence), format_, (path,), "PI-CAI", modality="MR")
    return FoundScan(make_key(patient, study, path.parent.name), format_, (path,), "PI-CAI", "mask", guessed=True)
