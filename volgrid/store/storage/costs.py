"""What a read costs on each kind of storage. That decides how reads are joined, and how many run at once."""

import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

CACHE_FOLDER_SETTING = "VOLGRID_CACHE_DIR"
_NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "lustre", "gpfs", "beegfs", "ceph", "wekafs", "panfs", "9p", "fuse.")


class ReadCosts(NamedTuple):
    """Reading across a gap of `gap_bytes` is cheaper than another read. A read is split at `read_bytes`."""

    gap_bytes: int
    read_bytes: int
    at_once: int

    @property
    def is_slow(self) -> bool:
        """Whether a read mostly waits, so that it pays to make it early."""
        return self.at_once > 1


# A read is a copy from the page cache. A short one is still in the processor's cache when it is decompressed.
LOCAL_DISK = ReadCosts(gap_bytes=128 << 10, read_bytes=512 << 10, at_once=1)
NETWORK_FOLDER = ReadCosts(gap_bytes=256 << 10, read_bytes=4 << 20, at_once=16)
# A request takes about as much CPU time as receiving a megabyte does, and its wait as long as several take to arrive.
S3 = ReadCosts(gap_bytes=512 << 10, read_bytes=6 << 20, at_once=64)


def folder_costs(folder: str) -> ReadCosts:
    """A folder is slow if it is mounted from a network, or if the user has asked for a cache."""
    if os.environ.get(CACHE_FOLDER_SETTING) or _is_on_a_network(folder):
        return NETWORK_FOLDER
    return LOCAL_DISK


@cache
def _is_on_a_network(folder: str) -> bool:
    mounts = Path("/proc/self/mounts")  # only Linux has it
    if not mounts.exists():
        return False
    kind = file_system_of(Path(folder).resolve(), mounts.read_text(errors="surrogateescape"))
    return kind.startswith(_NETWORK_FILE_SYSTEMS)


def file_system_of(folder: Path, mounts: str) -> str:
    """The type of the innermost mount that holds the folder. `mounts` has a line for each, as in fstab."""
    kinds = {}
    for line in mounts.splitlines():
        _, place, kind, *_ = line.split(" ")
        kinds[place.replace("\\040", " ")] = kind  # a later mount hides an earlier one
    return next((kinds[str(place)] for place in (folder, *folder.parents) if str(place) in kinds), "")
