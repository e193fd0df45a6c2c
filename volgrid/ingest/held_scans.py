"""Reads a scan's file as ingest does, and keeps it in memory."""

from volgrid.ingest.plan import FoundScan
from volgrid.ingest.storing import fields_from_file, prepared, read_found
from volgrid.store.held import HeldScan


def hold_scan(found: FoundScan, name: str, notes: list[str], *, even_slices: bool) -> HeldScan:
    """Messages call it `name`. Its kind is the one that `found` states. What ingest would note is added to `notes`."""
    volume = read_found(found, even_slices=even_slices)
    volume = prepared(volume, found)
    notes += [f"{found.paths[0]}: {note}." for note in volume.notes]
    fields = fields_from_file(volume, found, stamp="", digest="")
    fields["units"] = found.units or volume.units
    fields["modality"] = volume.modality or found.modality
    return HeldScan.of(
        name, volume.voxels, volume.grid, kind=found.kind, slope=volume.slope, intercept=volume.intercept, **fields
    )
