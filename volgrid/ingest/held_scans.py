"""Reads a scan's file as ingest does, and keeps it in memory."""

from volgrid.ingest.plan import FoundScan
from volgrid.ingest.scan_files import description_of, file_scan_of, read_found, storable_volume
from volgrid.store import Scan, importing


def hold_scan(found: FoundScan, name: str, notes: list[str], *, even_slices: bool) -> Scan:
    """Messages call it `name`. Its kind is the one that `found` states. What ingest would note is added to `notes`."""
    volume = read_found(found, even_slices=even_slices)
    volume = storable_volume(volume, found)
    notes += [f"{found.paths[0]}: {note}." for note in volume.notes]
    description = description_of(found, stamp="")._replace(key=name)
    return importing.hold_file(description, file_scan_of(volume, found))
