"""Reads a scan's file as ingest does, and keeps it in memory."""

from volgrid.ingest.plan import Found
from volgrid.ingest.storing import fields_from_file, prepared, read_found
from volgrid.store.held import HeldScan


def hold_scan(found: Found, name: str, *, resample: bool) -> HeldScan:
    """Messages call it `name`. Its kind is the one that `found` states."""
    volume = read_found(found, resample=resample)
    volume = prepared(volume, found)
    fields = fields_from_file(volume, found, stamp="", digest="")
    fields["units"] = found.units or volume.units
    fields["modality"] = volume.modality or found.modality
    return HeldScan.of(
        name, volume.voxels, volume.grid, kind=found.kind, slope=volume.slope, intercept=volume.intercept, **fields
    )
