"""The JSON files that describe a data set or a scan."""

from pathlib import Path
from typing import Any

from volgrid.formats import records

_MODALITY_BY_START = {"CT": "CT", "PET": "PT", "PT": "PT", **dict.fromkeys(("MR", "T1", "T2", "FLAIR", "ADC"), "MR")}


def read_object(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    return records.decode(records.read_bytes(path), dict[str, Any], path) if path.is_file() else {}


def modality_of(name: str) -> str | None:
    """The DICOM code for a channel's name, such as "MR" for "T2"."""
    return next((code for start, code in _MODALITY_BY_START.items() if name.upper().startswith(start)), None)
