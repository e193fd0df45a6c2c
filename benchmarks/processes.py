"""Whole processes, with their peak memory."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

_MEASURED = """
import atexit, re, sys
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], file=sys.stderr))
"""
_SPARE_BYTES = 1 << 30
VOLGRID = "from volgrid.cli import main; main()"
JSON_LOAD = """
import json, time
start = time.perf_counter()
content = json.load(open(sys.argv[1]))
print(time.perf_counter() - start)
"""


class Process:
    """A call runs Python code in a new interpreter. `megabytes` is then its peak memory, and `printed` its output."""

    def __init__(self, code, *arguments, **how):
        self.command, self.megabytes = [sys.executable, "-c", _MEASURED + code, *map(str, arguments)], 0
        self.printed, self.how = [], how

    def __call__(self):
        done = subprocess.run(self.command, capture_output=True, text=True, check=False, **self.how)
        assert done.returncode == 0, done.stderr
        self.printed.append(done.stdout)
        self.megabytes = int(done.stderr.split()[-1]) / 1024


def with_children():
    """A clock of the CPU time of this process and of those that it has waited for."""
    return sum(os.times()[:4])


class Command:
    """A call runs an installed program. `seconds` and `cpu_seconds` are then its times, and `megabytes` the peak of its
    processes' resident memory, added up. It is `stopped` if it leaves the machine less than 1 GiB."""

    def __init__(self, name, *arguments, **environment):
        self.command, self.environment = [Path(sys.executable).with_name(name), *map(str, arguments)], environment

    def __call__(self):
        start, before, self.megabytes, self.stopped = time.perf_counter(), sum(os.times()[2:4]), 0, False
        process = psutil.Popen(self.command, env=os.environ | self.environment, stdout=subprocess.DEVNULL)
        while process.poll() is None:
            with suppress(psutil.Error):  # a child may end meanwhile
                family = [*process.children(recursive=True), process]
                self.megabytes = max(self.megabytes, sum(one.memory_info().rss for one in family) / 2**20)
                self.stopped |= psutil.virtual_memory().available < _SPARE_BYTES
                for one in family * self.stopped:
                    one.kill()
            time.sleep(0.05)
        self.seconds, self.cpu_seconds = time.perf_counter() - start, sum(os.times()[2:4]) - before
        assert self.stopped or process.returncode == 0
