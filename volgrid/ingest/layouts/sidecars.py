"""The JSON files that describe a data set or a scan."""

from contextlib import suppress
from pathlib import Path

from volgrid.errors import InputError
from volgrid.formats.records import read_object
from volgrid.formats.scans.volume import ACQUISITION_FIELDS


def acquisition_meta(path: Path) -> dict[str, str | float]:
    """From a BIDS sidecar, under the names and in the units that DICOM headers get. A broken one has none."""
    try:
        described = read_object(path)
    except InputError:
        return {}
    meta: dict[str, str | float] = {}
    for keyword, name in ACQUISITION_FIELDS.items():
        if isinstance(value := described.get(keyword), str):
            meta[name] = value
        elif isinstance(value, int | float) and abs(value) < 1e9:
            meta[name] = round(value * (1000.0 if name.endswith("_ms") else 1.0), 6)  # BIDS has seconds
    return meta


def stated_units(path: Path) -> str | None:
    """From a BIDS sidecar, as volgrid spells them. A broken one has none."""
    with suppress(InputError):
        if isinstance(units := read_object(path).get("Units"), str):
            return {"bq/ml": "Bq/ml", "arbitrary": None}.get(units.lower(), units)
    return None
