"""Whole processes, with their peak memory."""

import subprocess
import sys

_MEASURED = """
import atexit, re, sys
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], file=sys.stderr))
"""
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
