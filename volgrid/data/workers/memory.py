"""How much memory this process may use."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

MEMBERSHIPS, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def memory_limit() -> int:
    """In bytes: the machine's memory, or less where a container or a scheduler such as Slurm has set a cgroup's."""
    machine = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limits = [path.read_text().strip() for path in _limit_files() if os.access(path, os.R_OK)]
    return min([machine, *(int(limit) for limit in limits if limit != "max")])


def _limit_files() -> Iterator[Path]:
    """Of this process's cgroup and of those above it, whose limits hold for it too."""
    if not MEMBERSHIPS.exists():
        return
    for line in MEMBERSHIPS.read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers:  # version 2
            root, file = CGROUPS, "memory.max"
        elif "memory" in controllers.split(","):
            root, file = CGROUPS / "memory", "memory.limit_in_bytes"
        else:
            continue
        own = PurePosixPath(name.lstrip("/"))
        for group in (own, *own.parents):
            yield root / group / file
