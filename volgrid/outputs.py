"""Puts a command's files in place. It replaces only those that the same command wrote, and that are unchanged since.

The record of a folder is in `.volgrid`. It has one hash for each file, of the command, the file's name and its bytes
together. So it names no patient, and it stays true when the folder is moved or copied. It is split into pages by the
files' names, so that writing one file stays quick in a folder of many.

- A file that already has the new bytes is no conflict, whoever wrote it. It then counts as the command's own.
- Some files belong together: a render's frames and view, a saved model, a run, and `sft`'s record files. If one of them
  is kept, none is replaced.
- A run has no such folder, because its `summary.json` has checksums of its files. A damaged run needs `--force` too.
- A file appears whole or not at all, and several processes may write to one folder. The next command that writes to a
  folder removes the unfinished files that a killed one left in `.volgrid`.
"""

import hashlib
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from volgrid.disk import PARTIAL_SUFFIX
from volgrid.errors import InputError

HIDDEN_FOLDER = ".volgrid"
_RECORD, _LOCK = "written", "lock"
_PAGES = 64


class KeptFileError(InputError):
    """A file is in the way, and may hold somebody's work."""

    def __init__(self, path: Path, command: str) -> None:
        super().__init__(path, command)
        self.path, self.command = path, command

    def __str__(self) -> str:
        return (
            f"{self.path} is not as volgrid {self.command} wrote it, so it is kept. Move it, write elsewhere, or "
            "replace it with --force (force=True)."
        )


class Draft:
    """New files for one `folder`, and old ones to remove from it. If one file has to be kept, nothing is changed."""

    def __init__(self, folder: Path, scratch: Path, command: str, force: bool) -> None:
        self.folder = folder
        self._scratch, self._command, self._force = scratch, command, force
        self._new: dict[str, Path] = {}
        self._removed: list[str] = []
        self._vouched: set[str] = set()

    def file(self, name: str) -> Path:
        """Where to write the new file of that name. The files take their places in the order of these calls."""
        return self._new.setdefault(name, self._scratch / name)

    def remove(self, name: str) -> None:
        """If there is such a file, it goes before any new one comes."""
        self._removed.append(name)

    def vouch_for(self, name: str) -> None:
        """The command knows by other means that it wrote this file as it is now."""
        self._vouched.add(_hash_of(self.folder / name, self._command))

    def check(self) -> None:
        """Refuses now what would be refused at the end."""
        new_hashes = self._new_hashes()
        with _locked(self.folder):
            self._replaceable_hashes(new_hashes, self._read_record())

    def commit(self) -> None:
        new_hashes = self._new_hashes()
        with _locked(self.folder):
            recorded = self._read_record()
            old_hashes = self._replaceable_hashes(new_hashes, recorded)
            # The record comes first, and has the old files and the new ones, whichever a kill leaves.
            both = recorded | set(new_hashes.values())
            if both != recorded:
                self._write_record(both, recorded)
            for name in self._removed:
                (self.folder / name).unlink(missing_ok=True)
            for name, path in self._new.items():
                path.replace(self.folder / name)
            if outdated := old_hashes - set(new_hashes.values()):
                self._write_record(both - outdated, both)

    def _read_record(self) -> set[str]:
        """The pages that this draft's files are on."""
        hashes = set[str]()
        for page in {_page_of(name) for name in (*self._new, *self._removed)}:
            with suppress(FileNotFoundError, PermissionError):
                hashes.update(self._page_file(page).read_text("ascii", "ignore").split())
        return hashes

    def _write_record(self, hashes: set[str], before: set[str]) -> None:
        """The pages that change. One that a power cut loses costs only a --force, so they are not synced."""
        drafted = self._scratch.with_name(_RECORD)  # where the next run clears what a kill leaves
        for page in {one.partition("-")[0] for one in hashes ^ before}:
            drafted.write_text("\n".join(one for one in hashes if one.startswith(f"{page}-")))
            drafted.replace(self._page_file(page))

    def _page_file(self, page: str) -> Path:
        return self.folder / HIDDEN_FOLDER / f"{_RECORD}-{page}"

    def _new_hashes(self) -> dict[str, str]:
        return {name: _hash_of(path, self._command) for name, path in self._new.items()}

    def _replaceable_hashes(self, new_hashes: dict[str, str], recorded: set[str]) -> set[str]:
        """Of the files that would be replaced or removed. Raises if one of them has to be kept."""
        hashes = set()
        for name in dict.fromkeys([*self._new, *self._removed]):
            path = self.folder / name
            if path.is_file():
                present = _hash_of(path, self._command)
                hashes.add(present)
                must_keep = not (present in recorded or present in self._vouched or present == new_hashes.get(name))
            elif path.exists():
                raise InputError(f"{path} is a folder or a device, and a file was to go there. Write elsewhere.")
            else:
                must_keep = path.is_symlink()  # whose target is away, as on a disk that is not mounted
            if must_keep and not self._force:
                raise KeptFileError(path, self._command)
        return hashes


@contextmanager
def replacing_files(folder: Path, command: str, *, force: bool) -> Iterator[Draft]:
    """The draft's files take their places if the block ends without an error."""
    with _scratch_folder(folder) as scratch:
        draft = Draft(folder, scratch, command, force)
        yield draft
        draft.commit()


@contextmanager
def replacing_file(path: Path, command: str, *, force: bool) -> Iterator[Path]:
    """A path of the same name to write to, which becomes `path` if the block ends without an error."""
    with replacing_files(path.parent, command, force=force) as draft:
        yield draft.file(path.name)


def _hash_of(path: Path, command: str) -> str:
    digest = hashlib.sha256(os.fsencode(f"{command}/{path.name}/"))
    with path.open("rb") as file:
        return f"{_page_of(path.name)}-{hashlib.file_digest(file, lambda: digest).hexdigest()[:32]}"


def _page_of(name: str) -> str:
    return f"{zlib.crc32(os.fsencode(name)) % _PAGES:02}"


def _locked(folder: Path) -> AbstractContextManager[object]:
    from filelock import FileLock

    return FileLock(folder / HIDDEN_FOLDER / _LOCK, mode=folder.stat().st_mode & 0o666)


@contextmanager
def _scratch_folder(folder: Path) -> Iterator[Path]:
    """Hidden within `folder`. A lock tells other processes that it is in use, and they remove one that a kill left."""
    from filelock import FileLock

    hidden = _hidden_folder(folder)
    outer = hidden / f"{os.urandom(8).hex()}{PARTIAL_SUFFIX}"
    in_use = FileLock(outer / _LOCK)
    try:
        with _locked(folder):  # so that no other process finds the new folder before it is locked
            for left in hidden.glob(f"*{PARTIAL_SUFFIX}/"):
                with suppress(OSError), FileLock(left / _LOCK, timeout=0):  # a lock that is held times out
                    shutil.rmtree(left)
            (outer / "files").mkdir(parents=True)
            in_use.acquire()
        yield outer / "files"
    finally:
        in_use.release()
        shutil.rmtree(outer, ignore_errors=True)


def _hidden_folder(folder: Path) -> Path:
    """Whoever may write to a shared folder may write to its record."""
    hidden = folder / HIDDEN_FOLDER
    folder.mkdir(parents=True, exist_ok=True)
    if not hidden.is_dir():
        hidden.mkdir(exist_ok=True)
        with suppress(OSError):  # some file systems have no permissions
            hidden.chmod(folder.stat().st_mode & 0o2777)
    return hidden
