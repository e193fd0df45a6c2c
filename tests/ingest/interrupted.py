"""`python -m tests.ingest.interrupted FAULT FOLDER`: ingests FOLDER/in into copies of FOLDER/store named 1, 2, 3, …

Ingest n is a process of its own, and meets the fault at its n-th call that makes a write durable or visible. The last
is the first to make fewer calls than that.
"""

import errno
import os
import shutil
import signal
import sys
from importlib import import_module
from itertools import count
from pathlib import Path

from volgrid.cli import main

PRELOADED = ["rich.progress", "volgrid.formats.scans.nifti", "volgrid.ingest.aligning", "volgrid.store.arrays"]


def ingest_with_fault(fault, folder, at):
    calls = count(1)

    def faulty(function):
        def call(*arguments):
            if next(calls) >= at:
                (folder / f"{at}.hit").touch()
                if fault == "kill":
                    os.kill(os.getpid(), signal.SIGKILL)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return function(*arguments)

        return call

    os.fsync, os.replace = faulty(os.fsync), faulty(os.replace)
    main(["ingest", f"{folder}/in", "--store", f"{folder}/{at}", f"--transform=a/2/x={folder}/t.tfm", "--workers=1"])


if __name__ == "__main__":
    fault, folder = sys.argv[1], Path(sys.argv[2])
    for module in PRELOADED:
        import_module(module)
    for at in count(1):
        shutil.copytree(folder / "store", folder / str(at))
        if not os.fork():
            ingest_with_fault(fault, folder, at)
        print("status", os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
        if not (folder / f"{at}.hit").exists():
            break
