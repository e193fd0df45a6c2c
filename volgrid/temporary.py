"""Temporary folders. They hold patients' files, so none outlasts its process for long, however that ends."""

import shutil
import signal
import socket
import tempfile
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType

_FILES, _LOCK = "files", "lock"


class Terminated(BaseException):
    """SIGTERM arrived. Like `KeyboardInterrupt`, it passes every `except Exception`."""


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """It is removed at the end of the block. Meanwhile a lock tells other processes that it is in use."""
    from filelock import FileLock

    outer = Path(tempfile.mkdtemp(prefix=_prefix()))
    try:
        with FileLock(outer / _LOCK, thread_local=False):
            folder = outer / _FILES
            folder.mkdir()  # only now, so that no other process takes it for abandoned
            yield folder
    finally:
        shutil.rmtree(outer, ignore_errors=True)


def remove_abandoned_folders() -> None:
    """Those whose process was killed. Another user's cannot be entered, and so are not found."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_prefix()}*/{_FILES}"):
        from filelock import FileLock

        if folder.parent.is_symlink():
            continue
        with suppress(OSError), FileLock(folder.with_name(_LOCK), timeout=0):  # a lock that is held times out
            shutil.rmtree(folder.parent)


@contextmanager
def cleaning_up_on_sigterm() -> Iterator[None]:
    """SIGTERM, as a scheduler sends it, leaves the block as an exception would, and only then ends the process.

    A program that handles the signal itself is left to do so.
    """
    on_main_thread = threading.current_thread() is threading.main_thread()
    if not on_main_thread or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, _raise_terminated)
    try:
        yield
    except Terminated:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
        raise SystemExit(128 + signal.SIGTERM) from None  # a container's first process outlives the signal
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _raise_terminated(number: int, frame: FrameType | None) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a second one must not cut the clean-up short
    raise Terminated


def _prefix() -> str:
    """With a mark of the machine, since a lock on a shared file system may not be seen from another."""
    return f"volgrid-scratch-{zlib.crc32(socket.gethostname().encode()):08x}-"
