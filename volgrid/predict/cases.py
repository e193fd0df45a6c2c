"""A case is one session under one name, in a store or in files."""

import re
from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from volgrid.errors import InputError
from volgrid.formats.scans import scan_files, split_name
from volgrid.geometry import Grid
from volgrid.ingest.held_scans import hold_scan
from volgrid.ingest.plan import FoundScan, session_file_name
from volgrid.ingest.scan_files import files_stamp
from volgrid.store import Scan, Session, Store
from volgrid.store.fast_reads import StoredArray
from volgrid.store.keys import sequence_of, subject_of
from volgrid.store.training_scans import has_any_scan, is_among


class CaseScans(NamedTuple):
    """A case's scans by the model's names for them, in its order. `grid` is the case's own, as `Session.placed` has it.

    `in_file_order` says that a file such as a NIfTI gave the order of their axes, as it would to any other program.
    `numbered` files are named CASE_0000 and on. `notes` are what ingest would say of the files.
    """

    name: str
    by_sequence: Mapping[str, Scan]
    grid: Grid
    in_file_order: bool = False
    numbered: bool = False
    notes: tuple[str, ...] = ()

    @property
    def first(self) -> Scan:
        """The one whose voxels the result lies on."""
        return next(iter(self.by_sequence.values()))


@dataclass(frozen=True)
class StoredCase:
    """The session `name`. `patterns` choose the scans of those `sequences` that the session calls otherwise.

    Those that it `may_lack` are left out if they are absent.
    """

    store: Store
    name: str
    sequences: tuple[str, ...]
    patterns: Mapping[str, str] = field(default_factory=dict)
    may_lack: Set[str] = frozenset()

    @property
    def file_name(self) -> str:
        return session_file_name(*self.name.split("/"))

    @property
    def subject(self) -> str:
        return subject_of(self.name)

    def fingerprint(self) -> Any:
        """Changes whenever what `read` gives may have. It reads no voxel."""
        scans = self.read()
        return scans.grid.to_dict(), {sequence: _facts(scan) for sequence, scan in scans.by_sequence.items()}

    def marks(self) -> list[str]:
        """Two cases that share one of these are the same: by their place, or by their content if that has moved."""
        return [f"{self.store.url}/{self.name}", self.read().first.checksum]

    def read(self) -> CaseScans:
        session = self.store[self.name]
        scans = {sequence: scan for sequence in self.sequences if (scan := self._scan(session, sequence)) is not None}
        if not scans:
            raise InputError(f"It has none of the model's sequences, which are {', '.join(self.sequences)}.")
        return CaseScans(self.name, scans, session.placed([sequence_of(scan.key) for scan in scans.values()]))

    def has_any(self, checksums: Set[str], scans: CaseScans) -> bool:
        return has_any_scan(self.store, self.subject, checksums)

    def _scan(self, session: Session, sequence: str) -> Scan | None:
        pattern = self.patterns.get(sequence, sequence)
        names = [pattern] if pattern in session else []
        if not names and sequence in self.patterns:
            names = [name for name in session if fnmatch(name.lower(), pattern.lower())]
        if len(names) == 1:
            return session[names[0]]
        if sequence in self.may_lack and not names:
            return None
        cause = f"{len(names)} scans could be" if names else "It lacks"
        raise InputError(
            f"{cause} the model's {sequence}, among {', '.join(session)}. Choose with --sequence {sequence}=PATTERN."
        )


@dataclass(frozen=True)
class FileCase:
    """`files` has what ingest found for each of the model's sequences, within the `input` that the user named.

    Those that came out of an archive were unpacked for this run alone, so `archives` has what tells them from one run
    to the next.
    """

    name: str
    files: Mapping[str, FoundScan]
    input: Path = Path()
    even_slices: bool = False
    archives: Mapping[str, Path] = field(default_factory=dict)

    @property
    def file_name(self) -> str:
        return self.name

    @property
    def subject(self) -> str:
        """Nothing ties two cases of files to one patient."""
        return self.name

    @property
    def first(self) -> FoundScan:
        return next(iter(self.files.values()))

    def fingerprint(self) -> Any:
        """Changes whenever what `read` gives may have. It reads no voxel."""
        options = [one.options for one in self.files.values()]
        if self.archives:
            return self.even_slices, [(member, files_stamp([path])) for member, path in self.archives.items()], options
        return (
            self.even_slices,
            [files_stamp(scan_files(one.format, one.paths)) for one in self.files.values()],
            options,
        )

    def marks(self) -> list[str]:
        """Two cases that share one of these are the same: by their place, or by their file if that has moved."""
        state = next(iter(self.archives.values()), self.first.paths[0]).stat()
        return [str(self.input.resolve() / self.name), f"{state.st_size} {state.st_mtime_ns}"]

    def read(self) -> CaseScans:
        notes = list[str]()
        scans: dict[str, Scan] = {
            sequence: hold_scan(found, _label(sequence, found), notes, even_slices=self.even_slices)
            for sequence, found in self.files.items()
        }
        in_file_order = all(found.format != "dicom" for found in self.files.values())
        numbered = all(re.search(r"_\d{4}$", split_name(found.paths[0])[0]) for found in self.files.values())
        grid = next(iter(scans.values())).grid
        return CaseScans(self.name, scans, grid, in_file_order, numbered and in_file_order, tuple(notes))

    def has_any(self, checksums: Set[str], scans: CaseScans) -> bool:
        return any(is_among(scan, checksums) for scan in scans.by_sequence.values())


def _label(sequence: str, found: FoundScan) -> str:
    """What messages call a file's scan. It has no slash, since it stands where a key would."""
    path = found.paths[0]
    return f"{sequence} ({path.parent.name if found.format == 'dicom' else path.name})"


def _facts(scan: Scan) -> list[Any]:
    """All that its voxels' meaning depends on. Ingest can change some of it, such as the SUV, and leave the voxels."""
    scale = [scan.slope, scan.intercept, np.asarray(scan.suv).tolist(), scan.background]
    return [StoredArray.of(scan).identity, scan.placed.to_dict(), scan.fourth_axis, scale]


class CaseTask(NamedTuple):
    """One result to make: of a case or, for a model that takes sentences, of the case's sentence of that `number`."""

    case: StoredCase | FileCase
    sentence: str | None = None
    number: int = 1

    def numbered(self, name: str) -> str:
        return name if self.sentence is None else f"{name}_{self.number}"
