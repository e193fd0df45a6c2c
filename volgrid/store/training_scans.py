"""The checksums of a model's training scans, kept in the store that has its masks or boxes.

They tell a training patient who has no mask from a patient whom the model missed. A scan has up to two: its own
`checksum`, which is exact, and that of its likeness, which it keeps in another format.
"""

import hashlib
import re
from collections.abc import Iterable, Set

from volgrid.errors import DamageError
from volgrid.store.likeness import Likeness, checksum_of, likeness_of, possible_checksums
from volgrid.store.mapping import Store
from volgrid.store.scan import Scan

FIELD = "training_scans"  # a predicted mask's metadata, with the name of the list
_FOLDER = "_volgrid/training"


def telling_checksums(scans: Iterable[Scan]) -> tuple[str, ...]:
    """Of the scans that tell a patient. A mask, or an image of one value, may be the same for another."""
    checksums = set[str]()
    for scan in scans:
        if scan.kind == "image" and scan.stats.min < scan.stats.max:
            checksums.add(scan.checksum)
            if likeness := _likeness(scan):
                checksums.add(checksum_of(likeness, _native_shape(scan)))
    return tuple(sorted(checksums))


def is_among(scan: Scan, checksums: Set[str]) -> bool:
    """Whether it is one of the scans with those `telling_checksums`, in this format or another."""
    if scan.checksum in checksums:
        return True
    likeness = _likeness(scan)
    return bool(likeness) and not checksums.isdisjoint(possible_checksums(likeness, _native_shape(scan)))


def keep_checksums(store: Store, checksums: Set[str]) -> str:
    """Gives the name of the list, which is a hash of it."""
    content = "\n".join(sorted(checksums)).encode()
    name = hashlib.sha256(content).hexdigest()[:16]
    if store._storage.get(f"{_FOLDER}/{name}") != content:
        store._storage.put(f"{_FOLDER}/{name}", content)
    return name


def kept_checksums(store: Store, name: str) -> set[str]:
    """Empty if the store has no such list."""
    content = store._storage.get(f"{_FOLDER}/{name}") if re.fullmatch("[0-9a-f]{16}", name) else None
    return set(content.decode(errors="replace").split()) if content else set()


def has_any_scan(store: Store, subject: str, checksums: Set[str]) -> bool:
    """In any of the subject's sessions."""
    return any(is_among(scan, checksums) for session in store.sessions(subject) for scan in session.values())


def _likeness(scan: Scan) -> Likeness:
    """From its record. A scan in memory, or of an earlier format, has none there, so its voxels are read."""
    if scan.kind != "image":
        return []
    record = scan._record
    if record.native.likeness is not None:
        return record.native.likeness
    native = Scan(scan._storage, scan.key, record) if scan._resampled else scan
    try:
        return likeness_of(native.stored, (scan.slope, scan.intercept))
    except DamageError:  # whoever needs those voxels reports it
        return []


def _native_shape(scan: Scan) -> tuple[int, ...]:
    return scan._record.native.layout.shape
