"""Removes arrays that nothing points to: those of replaced scans, and those that a killed writer left."""

import re
import time

from volgrid.errors import DamageError
from volgrid.files import PARTIAL_SUFFIX
from volgrid.store import groups
from volgrid.store.records import ScanRecord
from volgrid.store.storage import Storage

GRACE_HOURS = 24.0
_LEFTOVER = re.compile(r"[0-9a-f]{16}/.*")


def sweep_scan(storage: Storage, key: str, grace_hours: float = GRACE_HOURS) -> int:
    """How many files were removed from a scan's folder.

    Nothing goes until the whole folder has been still for `grace_hours`: a writer may be about to commit an array, and
    a reader may still hold the scan that the last commit replaced.
    """
    files = storage.files(key)
    if max(files.values(), default=0) > time.time() - grace_hours * 3600:
        return 0
    try:
        record = groups.read(storage, key, ScanRecord)
    except DamageError:
        return 0
    used = {voxels.layout.path for voxels in record.arrays} if record else set()
    unused = [name for name in files if _LEFTOVER.fullmatch(name) and name.partition("/")[0] not in used]
    for name in unused:
        storage.delete(f"{key}/{name}")
    return len(unused)


def sweep_partials(storage: Storage, folder: str, grace_hours: float) -> int:
    """How many old files that a killed writer had begun were removed from anywhere below a folder."""
    limit = time.time() - grace_hours * 3600
    begun = [name for name, when in storage.files(folder).items() if name.endswith(PARTIAL_SUFFIX) and when <= limit]
    for name in begun:
        storage.delete(f"{folder}/{name}")
    return len(begun)
