"""From the paths that a user gave to a list of named scans."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from volgrid.errors import InputError
from volgrid.formats.scans import split_name
from volgrid.ingest.layouts import name_files
from volgrid.ingest.plan import Found, Report
from volgrid.store.keys import checked_key
from volgrid.store.storage import Storage

_TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods", ".parquet", ".json", ".jsonl"}
_DICOM_SUFFIXES = {".dcm", ".dicom", ".ima"}


def find(sources: Sequence[Path], storage: Storage, report: Report, *, key: str | None, dry_run: bool) -> list[Found]:
    """Inputs that cannot be named go to the report's `failed`."""
    for source in sources:
        if not source.exists():
            raise InputError(f"{source}: no such file or folder. Check the path.")
    if key is not None:
        checked_key(key, "--key")
        if any(map(_is_table, sources)):
            raise InputError("A manifest names its own scans. Leave out --key.")
        return _one_scan(sources, storage, key, report) if sources else []
    found, dicom = [], []
    for source in sources:
        if _is_table(source):
            found += _from_manifest(source, storage, report)
            continue
        files, others = _walk(source, storage, report)
        if not files and not others:
            advice = "Give NIfTI, DICOM, NRRD, MHA, Analyze, OME-Zarr, fastMRI, PNG or JPEG files, or a manifest."
            if len(sources) == 1:
                raise InputError(f"{source}: no scan found. {advice}")
            report.notes.append(f"{source}: no scan found, so it was passed over.")
        found += name_files(source if source.is_dir() and files != [source] else source.parent, files, report)
        dicom += others
    if dicom:
        from volgrid.ingest.dicom_names import name_series

        found += name_series(dicom, storage, report, dry_run=dry_run)
    return _distinct(found, report)


def _is_table(path: Path) -> bool:
    return path.is_file() and Path(path.name.lower().removesuffix(".gz")).suffix in _TABLE_SUFFIXES


def _walk(source: Path, storage: Storage, report: Report) -> tuple[list[Path], list[Path]]:
    """The scans that are known by their suffix, and the DICOM files. Hidden files and stores are passed over."""
    files, dicom, waiting, seen = [], [], [source], {Path(storage.url).resolve()}
    while waiting:
        path = waiting.pop()
        try:
            format_ = split_name(path)[1]
            if path.is_dir() and (format_ != "ome-zarr" or (path / "_volgrid").exists()):
                if (real := path.resolve()) not in seen and not (path / "_volgrid").exists():
                    seen.add(real)
                    names = sorted(os.listdir(path), reverse=True)  # noqa: PTH208
                    waiting += [path / name for name in names if not name.startswith(".")]
            elif format_ and not (path.name.lower().endswith(".img") and _is_dicom(path)):
                if path == source or not _has_header(path):
                    files.append(path)
            elif _is_dicom(path):
                dicom.append(path)
        except OSError as error:
            report.failed.append(f"{path}: cannot be opened ({error.strerror}). Check its permissions.")
    return files, dicom


def _has_header(path: Path) -> bool:
    """Whether this is the data half of a pair, which is read through its header."""
    stem = split_name(path)[0]
    suffix = path.name[len(stem) :]
    headers = (stem + kind + suffix[4:] for kind in (".hdr", ".HDR", ".mhd", ".nhdr"))
    return suffix.lower().startswith(".img") and any(path.with_name(name).exists() for name in headers)


def _is_dicom(path: Path) -> bool:
    if not path.is_file() or path.name.upper() == "DICOMDIR":
        return False
    with path.open("rb") as file:
        start = file.read(132)
    bare = start[:2] == b"\x08\x00" and start[3:4] == b"\x00" and not path.suffix.lower().endswith("raw")
    return start[128:] == b"DICM" or path.suffix.lower() in _DICOM_SUFFIXES or (bare and b"1.2.840.10008" in start)


def _one_scan(sources: Sequence[Path], storage: Storage, key: str, report: Report) -> list[Found]:
    """The one scan in those paths, under a given key."""
    walked, failures = [_walk(source, storage, report) for source in sources], len(report.failed)
    files, dicom = ([path for lists in walked for path in lists[which]] for which in (0, 1))
    scans = [named for file in files for named in name_files(file.parent, [file], Report(), alone=True)]
    if dicom:
        from volgrid.formats.scans.dicom_series import group_series

        series = group_series(dicom, report.failed, report.notes)
        if len(report.failed) > failures:
            return []
        scans += [Found(key, "dicom", one.paths, "DICOM") for one in series]
    if len(scans) != 1:
        raise InputError(
            f"{sources[0]}: a key names one scan, but this holds {len(scans)}. "
            "Give one file or one DICOM series; --dry-run without a key shows what is there."
        )
    return [replace(scans[0], key=key, layout="--key", mask_of=None)]


def _from_manifest(path: Path, storage: Storage, report: Report) -> list[Found]:
    from volgrid.ingest.manifest import read_manifest

    found = []
    for place, row in read_manifest(path):
        try:
            if not row.paths[0].exists():
                raise InputError(f"{row.paths[0]} does not exist. Paths count from the manifest's folder.")
            scans = _one_scan(row.paths, storage, row.key, report)
        except InputError as error:
            report.failed.append(f"{place}: {error}")
        else:
            found += [replace(row, format=scan.format, paths=scan.paths) for scan in scans]
    return found


def _distinct(found: list[Found], report: Report) -> list[Found]:
    """Where two inputs would get one key, neither is stored: one would silently replace the other."""
    by_key = defaultdict[str, dict[tuple[Path, ...], Found]](dict)
    for scan in found:
        by_key[scan.key].setdefault(scan.paths, scan)
    for key, rivals in by_key.items():
        if len(rivals) > 1:
            files = " and ".join(str(paths[0]) for paths in list(rivals)[:3])
            report.failed.append(f"{files} would both be {key}. Rename one, or name them in a manifest.")
    return [scan for _, rivals in sorted(by_key.items()) if len(rivals) == 1 for scan in rivals.values()]
