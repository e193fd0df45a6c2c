"""`python -m tests.ingest.interrupted FAULT FOLDER ARGUMENT...`: runs volgrid on copies of FOLDER/store named 1, 2, …

The argument STORE stands for the copy. Run n is a process of its own, and meets the fault at its n-th call that makes
a change durable or visible. The last is the first to make fewer calls than that. `write STORE KEY` writes `noise(9)`.
"""

import errno
import os
import shutil
import signal
import sys
from importlib import import_module
from itertools import count
from pathlib import Path

import numpy as np

import volgrid
from tests.ingest.files import noise
from volgrid.cli import main
from volgrid.geometry.resampling import resample_indices

PRELOADED = ["rich.progress", "volgrid.formats.scans.nifti", "volgrid.ingest.aligning", "volgrid.store.edits.removal"]


def run_with_fault(fault, folder, at, arguments):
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
    arguments = [f"{folder}/{at}" if argument == "STORE" else argument for argument in arguments]
    if arguments[0] != "ingest":
        os.unlink = faulty(os.unlink)
    if arguments[0] != "write":
        main(arguments)
    volgrid.open(arguments[1]).write(arguments[2], noise(9), like=arguments[2], meta={"site": "B"})
    sys.exit(0)


if __name__ == "__main__":
    fault, folder = sys.argv[1], Path(sys.argv[2])
    for module in PRELOADED:
        import_module(module)
    resample_indices(noise(), np.eye(4), (1, 1, 1), "linear")  # each run would load the kernel again
    for at in count(1):
        shutil.copytree(folder / "store", folder / str(at))
        if not os.fork():
            run_with_fault(fault, folder, at, sys.argv[3:])
        print("status", os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
        if not (folder / f"{at}.hit").exists():
            break
