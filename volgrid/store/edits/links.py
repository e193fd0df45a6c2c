"""The keys that a record holds of other scans, and how they follow a rename or a removal."""

from collections.abc import Container, Mapping

from msgspec.structs import replace

from volgrid.store import catalog, commits
from volgrid.store.fields import THROUGH, Registration
from volgrid.store.keys import subject_of
from volgrid.store.records import Annotations, ScanRecord
from volgrid.store.storage import Storage

Moves = Mapping[str, str | None]  # None where a scan is removed, or goes beyond the reach of a link
FROM_MASK = "given findings by"


def links(record: ScanRecord) -> list[tuple[str, str]]:
    """Each relation, in words, with the key that it leads to."""
    found = [("drawn on", record.mask_of), ("registered to", record.registration and record.registration.fixed)]
    found += [(FROM_MASK, key) for key in (record.annotations.masks if record.annotations else ())]
    return [(relation, key) for relation, key in found if isinstance(key, str)]


def relinked(key: str, record: ScanRecord, moves: Moves) -> ScanRecord:
    """The record of the scan `key`, after those moves."""
    return replace(
        record,
        mask_of=moves.get(record.mask_of or "", record.mask_of),
        registration=record.registration and _registration(key, record.registration, moves),
        annotations=record.annotations and _annotations(record.annotations, moves),
    )


def relink(storage: Storage, moves: Moves, *, only: Container[str] | None = None) -> None:
    """Of the scans that stay, or `only` some of those."""
    for key, record in catalog.subject_records(storage, map(subject_of, moves)).items():
        if only is not None and key not in only:
            continue
        if key not in moves and relinked(key, record, moves) != record:
            commits.swap(storage, key, ScanRecord, lambda latest: latest and relinked(key, latest, moves))  # noqa: B023


def _registration(key: str, own: Registration, moves: Moves) -> Registration:
    """A transform starts from the reference grid, so it outlasts the scan that it was found with."""
    if own.fixed not in moves:
        return own
    if fixed := moves[own.fixed]:
        through = own.doubt and own.doubt.replace(f"{THROUGH} {own.fixed},", f"{THROUGH} {fixed},")
        return replace(own, fixed=fixed, doubt=through)
    if own.method in ("rigid", "given", "follows"):
        return replace(own, method="given" if own.method == "follows" else own.method, fixed=key, found=own.transform)
    return replace(own, fixed=key, found=None)


def _annotations(drawn: Annotations, moves: Moves) -> Annotations:
    """The boxes of a mask that is gone stay, as boxes of unknown source."""
    masks = {moved: values for key, values in drawn.masks.items() if (moved := moves.get(key, key))}
    return replace(drawn, masks=masks, box_sources=[moves.get(source, source) or "" for source in drawn.box_sources])
