"""Lists the scan files below a path, looking into archives too."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from isal.igzip_lib import IsalError

from volgrid.errors import InputError
from volgrid.formats.scans import split_name
from volgrid.formats.scans.suffixes import why_unread
from volgrid.formats.scans.volume import unpacked
from volgrid.ingest.archives import Scratch, archive_stem, is_visible
from volgrid.ingest.plan import Report

_DICOM_SUFFIXES = {".dcm", ".dicom", ".ima"}
_BAD_PACKING = (OSError, EOFError, IsalError)


@dataclass(slots=True)
class Tree:
    """`files` are scans that are known by their suffix. Their folders below `root` may name them."""

    root: Path
    files: list[Path] = field(default_factory=list)
    dicom: list[Path] = field(default_factory=list)


def walk(source: Path, store: Path | None, scratch: Scratch, report: Report) -> list[Tree]:
    """The source's own files, and then those of each archive. Hidden files and stores are passed over."""
    trees, waiting, seen = [tree := Tree(source.parent)], [source], {store and store.resolve()}
    while waiting:
        path = waiting.pop()
        try:
            format_ = split_name(path)[1]
            if path.is_dir() and (format_ != "ome-zarr" or (path / "_volgrid").exists()):
                if (real := path.resolve()) not in seen and not (path / "_volgrid").exists():
                    seen.add(real)
                    tree.root = source
                    waiting += sorted(filter(is_visible, path.iterdir()), key=str, reverse=True)
            elif format_ and not (path.name.lower().endswith(".img") and _is_dicom(path)):
                if not (".img" in path.name.lower() and path != source and _has_header(path)):
                    tree.files.append(path)
            elif path.is_symlink() and not path.exists() and _may_name_scans(path):
                report.failed.append(f"{path}: it links to {path.readlink()}, which is not there. Mend or remove it.")
            elif (stem := archive_stem(path)) and path != source and path.with_name(stem).is_dir():
                report.notes.append(f"{path}: passed over, since the folder {stem} beside it is taken as its content.")
            elif stem:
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
        trees = walk(source, None, scratch, report := Report())
        if report.failed:
            raise InputError(report.failed[0])
        yield [path for tree in trees for path in tree.dicom]


def _may_name_scans(path: Path) -> bool:
    """Whether a name could be that of a folder, an archive or a DICOM file. Those often have no real suffix."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    return suffix in _DICOM_SUFFIXES or not suffix[1:].isalpha() or archive_stem(path) is not None


def _has_header(path: Path) -> bool:
    """Whether this is the data half of a pair, which is read through its header."""
    stem = split_name(path)[0]
    suffix = path.name[len(stem) :]
    headers = (stem + kind + suffix[4:] for kind in (".hdr", ".HDR", ".mhd", ".nhdr"))
    return suffix.lower().startswith(".img") and any(path.with_name(name).exists() for name in headers)


def _is_dicom(path: Path) -> bool:
    if not path.is_file() or path.name.upper().partition(".")[0] == "DICOMDIR":
        return False
    packed = path.suffix.lower() in (".gz", ".bz2")
    if (suffix := Path(path.stem if packed else path.name).suffix.lower()) in _DICOM_SUFFIXES:
        return True
    with suppress(*(_BAD_PACKING if packed else ())), unpacked(path) as file:
        start = file.read(132)
        bare = start[:2] == b"\x08\x00" and start[3:4] == b"\x00" and not suffix.endswith("raw")
        return start[128:] == b"DICM" or (bare and b"1.2.840.10008" in start)
    return False
