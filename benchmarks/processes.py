"""Whole processes, with their peak memory."""

import subprocess
import sys

_MEASURED = """
import atexit, re, sys
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], file=sys.stderr))
"""
VOLGRID = "from volgrid.cli import main; main()"
JSON_LOAD = "import json; json.load(open(sys.argv[1]))"


class Process:
    """Calling it runs Python code in a new interpreter. `megabytes` is then its peak resident memory."""

    def __init__(self, code, *arguments):
        self.command, self.megabytes = [sys.executable, "-c", _MEASURED + code, *map(str, arguments)], 0

    def __call__(self):
        done = subprocess.run(self.command, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        self.megabytes = int(done.stderr.split()[-1]) / 1024
