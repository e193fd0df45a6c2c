"""Unpacks zip and tar archives into a scratch folder, where they are read like the folders that they stand for.

An archive may be given on the command line, lie inside a folder or another archive, or be listed in a manifest. Links
are not unpacked, and an archive with `..` in a member's path is refused. An archive is skipped if a folder of the same
name lies beside it. What a killed command unpacked is removed by the next.
"""

import lzma
import shutil
import stat
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from volgrid.errors import InputError
from volgrid.formats.scans.suffixes import ARCHIVE_SUFFIXES
from volgrid.ingest.plan import FoundScan
from volgrid.store.keys import salted
from volgrid.temporary import cleaning_up_on_sigterm, remove_abandoned_folders, temporary_folder

MAX_UNPACKED_BYTES = 256 << 30
MAX_MEMBERS = 2_000_000
MAX_DEPTH = 3
_READ_ERRORS = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError)

Member = tuple[str, int, Callable[[], IO[bytes] | None]]  # a regular file's name, its size, and how to open it


def archive_stem(path: Path) -> str | None:
    """The name without its suffix, if that is an archive's."""
    return next((path.name[: -len(suffix)] for suffix in ARCHIVE_SUFFIXES if path.name.lower().endswith(suffix)), None)


class Scratch:
    """The archives of one ingest, which share the limits. The folder is made on first use, and removed on exit."""

    def __init__(self) -> None:
        self._exits = ExitStack()
        self._folder: Path | None = None
        self._archives: dict[Path, Path] = {}
        self._bytes = self._members = 0

    def __enter__(self) -> "Scratch":
        remove_abandoned_folders()
        self._exits.enter_context(cleaning_up_on_sigterm())
        return self

    def __exit__(self, *error: Any) -> None:
        self._exits.__exit__(*error)

    def unpack(self, archive: Path, root: Path) -> Path:
        """Returns a stand-in for the source `root`, in which the archive is a folder of its name."""
        if len(self._nesting(archive)) >= MAX_DEPTH:
            raise InputError(f"{archive}: archives lie more than {MAX_DEPTH} deep in each other. Unpack it yourself.")
        self._folder = self._folder or self._exits.enter_context(temporary_folder())
        stem, base = archive_stem(archive) or "", Path(tempfile.mkdtemp(dir=self._folder))
        stand_in = base / (stem if root == archive else root.name)
        folder = stand_in if root == archive else stand_in / archive.parent.relative_to(root) / stem
        self._archives[folder] = archive
        try:
            self._extract(archive, folder)
        except BaseException as error:
            shutil.rmtree(base)
            if isinstance(error, _READ_ERRORS):
                raise InputError(
                    f"{archive}: cannot be unpacked ({str(error)[:200]}). Copy it again, or unpack it yourself."
                ) from error
            raise
        if (inner := folder / stem).is_dir() and [inner] == list(filter(is_visible, folder.iterdir())):
            inner.rename(moved := base / ".inner")  # cohort.zip holds cohort/, which is one level and not two
            shutil.rmtree(folder)
            moved.rename(folder)
        return stand_in

    def path_hash(self, salt: bytes, path: Path) -> str:
        """What identifies a file from one ingest to the next, inside an archive too."""
        return salted(salt, self.restore_names(str(path)))[:32]

    def restore_names(self, text: str) -> str:
        """A message with each scratch path as a path inside its archive."""
        if self._folder and str(self._folder) in text:
            for folder, archive in reversed(self._archives.items()):
                text = text.replace(str(folder), str(archive))
        return text

    def with_restored_paths(self, found: FoundScan) -> FoundScan:
        if self._folder is None:
            return found
        return replace(found, paths=tuple(Path(self.restore_names(str(path))) for path in found.paths))

    def origin_of(self, path: Path) -> Path:
        """The user's own file that a path comes from: the outermost archive round it, or else itself."""
        return [path, *self._nesting(path)][-1]

    def _nesting(self, path: Path) -> list[Path]:
        outer = next((self._archives[folder] for folder in path.parents if folder in self._archives), None)
        return [outer, *self._nesting(outer)] if outer else []

    def _extract(self, archive: Path, folder: Path) -> None:
        """Only regular files are written, so no link can lead a later member out of the folder."""
        folder.mkdir(parents=True)
        room = shutil.disk_usage(folder).free
        for name, size, opened in _members(archive):
            parts = PurePosixPath(name.replace("\\", "/").lstrip("/")).parts
            if ".." in parts or not parts:
                raise InputError(f"{archive}: its member {name[:200]!r} points out of the archive. Pack it again.")
            self._bytes, self._members, room = self._bytes + size, self._members + 1, room - size
            if self._bytes > MAX_UNPACKED_BYTES or self._members > MAX_MEMBERS:
                self._bytes -= size
                raise InputError(
                    f"{archive}: one ingest unpacks at most {MAX_UNPACKED_BYTES >> 30} GiB and {MAX_MEMBERS:,} files. "
                    "Give fewer archives at a time, or unpack it yourself."
                )
            if room < 0:
                raise InputError(f"{archive}: {tempfile.gettempdir()} has no room for it. Set TMPDIR to a larger disk.")
            (path := folder.joinpath(*parts)).parent.mkdir(parents=True, exist_ok=True)
            if content := opened():
                with content, path.open("xb") as file:  # a repeated name is an error, since one would be lost
                    shutil.copyfileobj(content, file)


def is_visible(path: Path) -> bool:
    return not path.name.startswith(".") and path.name != "__MACOSX"


def _members(archive: Path) -> Iterator[Member]:
    """Neither library reads past a member's stated size."""
    if archive.suffix.lower() == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            for info in zipped.infolist():
                if not (info.filename.endswith(("/", "\\")) or stat.S_ISLNK(info.external_attr >> 16)):
                    yield info.filename, info.file_size, partial(zipped.open, info)
        return
    with tarfile.open(archive) as tarred:
        for member in tarred:
            if member.isfile():
                yield member.name, member.size, partial(tarred.extractfile, member)
        while tarred.fileobj and tarred.fileobj.read(1 << 20):  # the checksum is verified only on reaching the end
            pass
