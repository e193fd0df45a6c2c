"""Lists the scan files below a path, looking into archives too."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from isal.igzip_lib import IsalError

from volgrid.errors import InputError
from volgrid.formats.scans import split_name
from volgrid.formats.scans.suffixes import DICOM_SUFFIXES, why_unread
from volgrid.formats.scans.volume import unpacked
from volgrid.ingest.archives import Scratch, archive_stem, is_visible
from volgrid.ingest.plan import Report

_DICOM_PREAMBLE = 128
_BAD_PACKING: tuple[Any, ...] = (OSError, EOFError, IsalError)  # isal types its error as an instance


@dataclass(slots=True)
class Tree:
    """`files` are scans that are known by their suffix. Their folders below `root` may name them."""

    root: Path
    files: list[Path] = field(default_factory=list)
    dicom: list[Path] = field(default_factory=list)


def walk(source: Path, store: Path | None, scratch: Scratch, report: Report) -> list[Tree]:
    """The source's own files, and then those of each archive. Hidden files and stores are passed over."""
    tree = Tree(source.parent)
    trees = [tree]
    waiting = [source]
    seen = set() if store is None else {store.resolve()}  # links may lead to one folder twice, or in a circle
    while waiting:
        path = waiting.pop()
        try:
            format_ = split_name(path)[1]
            if _is_folder(path, format_):
                real = path.resolve()
                if real not in seen and not _is_store(path):
                    seen.add(real)
                    tree.root = source
                    waiting += sorted(filter(is_visible, path.iterdir()), key=str, reverse=True)
            elif format_ and not _is_dicom_img(path):
                if path == source or not _has_header(path):
                    tree.files.append(path)
            elif path.is_symlink() and not path.exists() and _may_name_scans(path):
                report.failed.append(f"{path}: it links to {path.readlink()}, which is not there. Mend or remove it.")
            elif stem := archive_stem(path):
                if path != source and path.with_name(stem).is_dir():
                    note = f"{path}: passed over, since the folder {stem} beside it is taken as its content."
                    report.notes.append(note)
                else:
                    trees += walk(scratch.unpack(path, source), store, scratch, report)
            elif _is_dicom(path):
                tree.dicom.append(path)
            elif why := why_unread(path):
                report.notes.append(f"{path}: {why}.")
        except InputError as error:
            report.failed.append(str(error))
        except OSError as error:
            report.failed.append(f"{path}: cannot be opened ({error.strerror}). Check its permissions.")
    return trees


@contextmanager
def dicom_files(source: Path) -> Iterator[list[Path]]:
    """Those of a folder or an archive."""
    with Scratch() as scratch:
        report = Report()
        trees = walk(source, None, scratch, report)
        if report.failed:
            raise InputError(report.failed[0])
        yield [path for tree in trees for path in tree.dicom]


def _may_name_scans(path: Path) -> bool:
    """Whether a name could be that of a folder, an archive or a DICOM file. Those often have no real suffix."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    return suffix in DICOM_SUFFIXES or not suffix[1:].isalpha() or archive_stem(path) is not None


def _is_folder(path: Path, format_: str | None) -> bool:
    """An OME-Zarr folder is one scan. A store looks like one, and is not."""
    return path.is_dir() and (format_ != "ome-zarr" or _is_store(path))


def _is_store(folder: Path) -> bool:
    return (folder / "_volgrid").exists()


def _has_header(path: Path) -> bool:
    """Whether this is the data half of a pair, which is read through its header."""
    if ".img" not in path.name.lower():
        return False
    stem = split_name(path)[0]
    suffix = path.name[len(stem) :]
    if not suffix.lower().startswith(".img"):
        return False
    packing = suffix[len(".img") :]
    return any(path.with_name(stem + header + packing).exists() for header in (".hdr", ".HDR", ".mhd", ".nhdr"))


def _is_dicom_img(path: Path) -> bool:
    """Some scanners give DICOM files the suffix of Analyze."""
    return path.name.lower().endswith(".img") and _is_dicom(path)


def _is_dicom(path: Path) -> bool:
    if not path.is_file() or path.name.upper().partition(".")[0] == "DICOMDIR":
        return False
    is_packed = path.suffix.lower() in (".gz", ".bz2")
    suffix = Path(path.stem if is_packed else path.name).suffix.lower()
    if suffix in DICOM_SUFFIXES:
        return True
    try:
        with unpacked(path) as file:
            start = file.read(_DICOM_PREAMBLE + len(b"DICM"))
    except _BAD_PACKING:
        if is_packed:
            return False
        raise
    if start[_DICOM_PREAMBLE:] == b"DICM":
        return True
    # A file without the preamble starts with a tag of group 8, and soon has one of the standard's UIDs.
    starts_with_tag = start[:2] == b"\x08\x00" and start[3:4] == b"\x00"
    return starts_with_tag and b"1.2.840.10008" in start and not suffix.endswith("raw")
