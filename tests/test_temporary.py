import os
import signal
import subprocess
import sys
import tempfile

import pytest

from volgrid.temporary import cleaning_up_on_sigterm, remove_abandoned_folders

HOLDER = """
import time
from volgrid.temporary import cleaning_up_on_sigterm, temporary_folder
with cleaning_up_on_sigterm(), temporary_folder() as folder:
    (folder / "patient").touch()
    print(flush=True)
    time.sleep(60)
"""


@pytest.fixture
def holder(tmp_path, monkeypatch):
    """Another process, with a file in a temporary folder."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", HOLDER], env=environment, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process
        process.kill()


def test_sigterm_leaves_nothing_and_still_ends_the_process(holder, tmp_path):
    holder.terminate()
    assert holder.wait() == -signal.SIGTERM and not list(tmp_path.iterdir())


def test_only_a_killed_processs_folder_is_removed(holder, tmp_path):
    (tmp_path / "volgrid-demo/files").mkdir(parents=True)
    remove_abandoned_folders()
    assert len(list(tmp_path.rglob("patient"))) == 1
    holder.kill()
    holder.wait()
    remove_abandoned_folders()
    assert [path.name for path in tmp_path.iterdir()] == ["volgrid-demo"]


def test_a_programs_own_handler_stays():
    before = signal.signal(signal.SIGTERM, print)
    try:
        with cleaning_up_on_sigterm():
            assert signal.getsignal(signal.SIGTERM) is print
    finally:
        signal.signal(signal.SIGTERM, before)
