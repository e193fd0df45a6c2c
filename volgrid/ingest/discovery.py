"""From the paths that a user gave to a list of named scans."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from volgrid.errors import DamageError, InputError
from volgrid.formats.scans import LABEL_FORMATS
from volgrid.formats.scans.suffixes import READ_FORMATS
from volgrid.ingest.archives import Scratch
from volgrid.ingest.columns import MetadataColumns
from volgrid.ingest.file_tree import Tree, walk
from volgrid.ingest.layouts import name_files
from volgrid.ingest.layouts.plain import CASE_FILES
from volgrid.ingest.layouts.slices import LAYOUT as SLICES
from volgrid.ingest.options import ReadingKeywords
from volgrid.ingest.plan import FoundScan, Report, key_part
from volgrid.store import catalog, commits, layout, salts
from volgrid.store.keys import checked_key, sequence_of, subject_of
from volgrid.store.records import ScanRecord
from volgrid.store.storage import Storage

if TYPE_CHECKING:
    from volgrid.ingest.dicom_names import DicomNames

_TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods", ".parquet", ".json", ".jsonl"}
_SHEETS = (".csv", ".tsv", ".xlsx", ".xls", ".ods")


@dataclass
class Finder:
    """Inputs that cannot be named go to the report's `failed`. `tables` gets those beside folders of slices.

    `find_cases` is off for a caller that tells the cases of a plain folder itself.
    """

    storage: Storage
    report: Report
    scratch: Scratch
    columns: MetadataColumns
    dry_run: bool
    reading: ReadingKeywords
    find_cases: bool = True
    tables: list[Path] = field(default_factory=list)

    def find(self, sources: Sequence[Path], key: str | None) -> list[FoundScan]:
        for source in sources:
            if not source.exists():
                raise InputError(f"{source}: no such file or folder. Check the path.")
        if key is None:
            found = self._all_scans(sources)
        elif any(map(is_table, sources)):
            raise InputError("A manifest names its own scans. Leave out --key.")
        else:
            checked_key(key, "--key")
            found = self._one_scan(sources, key) if sources else []
        found = [replace(scan, kind="mask") if scan.format in LABEL_FORMATS else scan for scan in found]
        if self.reading.channels and not self.report.failed and not any(scan.format == "picture" for scan in found):
            raise InputError("--channels is for PNG, JPEG and TIFF files, and none was found. Leave it out.")
        spacing, trust = self.reading.spacing, self.reading.trust
        if spacing or trust:
            found = [replace(scan, options=scan.options._replace(spacing=spacing, trust=trust)) for scan in found]
        return _distinct(found, self.report)

    def identify(self, found: Sequence[FoundScan]) -> list[FoundScan]:
        """Each with its source. One that its layout named keeps any other key that it has in the store."""
        if not found:
            return []
        if not self.dry_run:
            commits.create_store(self.storage)
        secret = salts.source_salt(self.storage, create=not self.dry_run)
        found = [replace(one, source=one.source or self.scratch.path_hash(secret, _source_path(one))) for one in found]
        by_layout = [scan for scan in found if _is_named_by_layout(scan)]
        renamed = catalog.renamed_sources(self.storage) if by_layout else {}
        moves = self._earlier_keys(by_layout)
        moves |= {scan.key: renamed[scan.source] for scan in by_layout if scan.source in renamed}
        return _distinct([moved(scan, moves) for scan in found], self.report) if moves else found

    def _earlier_keys(self, found: Sequence[FoundScan]) -> dict[str, str]:
        """By a new key, the one that its file is stored under. Some keys depend on what other files there are."""
        unsteady = [scan for scan in found if "folder" in scan.meta or scan.layout in (CASE_FILES, "PI-CAI")]
        stored = set(catalog.listed_keys(self.storage)) if unsteady and layout.is_store(self.storage) else set()
        new_keys = {scan.source: scan.key for scan in unsteady if scan.key not in stored}
        moves = dict[str, str]()
        for key in sorted(stored - {scan.key for scan in found}) if new_keys else ():
            with suppress(DamageError):
                record = layout.read(self.storage, key, ScanRecord)
                if record and record.origin.source in new_keys:
                    moves.setdefault(new_keys[record.origin.source], key)  # a file of labels has further layers
        return moves

    @cached_property
    def _dicom(self) -> "DicomNames":
        from volgrid.ingest.dicom_names import DicomNames

        return DicomNames(self.storage, self.report, self.scratch, dry_run=self.dry_run)

    def _walk(self, source: Path) -> list[Tree]:
        return walk(source, Path(self.storage.url), self.scratch, self.report)

    def _all_scans(self, sources: Sequence[Path]) -> list[FoundScan]:
        found, dicom = list[FoundScan](), []
        for source in sources:
            if is_table(source):
                found += self._from_manifest(source)
                continue
            failures, notes = len(self.report.failed), len(self.report.notes)
            trees = self._walk(source)
            if not any(tree.files or tree.dicom for tree in trees) and len(self.report.failed) == failures:
                if len(sources) == 1:
                    advice = self.report.notes[notes:][:1] or [f"Give {READ_FORMATS} files, or a manifest."]
                    raise InputError(f"{source}: no scan found. {advice[0]}")
                self.report.notes.append(f"{source}: no scan found, so it was passed over.")
            for tree in trees:
                named = name_files(
                    tree.root, tree.files, self.report, self.columns, self.reading, find_cases=self.find_cases
                )
                if any(scan.layout == SLICES for scan in named):
                    self.tables += [path for path in sorted(tree.root.glob("[!.~]*")) if path.suffix.lower() in _SHEETS]
                found += named
                dicom += tree.dicom
        return found + (self._dicom.name_all(dicom) if dicom else [])

    def _one_scan(self, sources: Sequence[Path], key: str) -> list[FoundScan]:
        """The one scan in those paths, under a given key, and then any DICOM labels that lie beside it."""
        failures = len(self.report.failed)
        trees = [tree for source in sources for tree in self._walk(source)]
        naming = Report()  # its notes are about keys, which these files do not get from their names
        root = Path(os.path.commonpath([tree.root for tree in trees]))
        scans = name_files(
            root, [file for tree in trees for file in tree.files], naming, None, self.reading, find_cases=False
        )
        self.report.failed += naming.failed
        arrays = [scan.options.array for scan in scans if scan.options.array]
        if len(scans) > 1 and len(arrays) == len(set(arrays)) == len(scans):
            scans = [_array_named_by(key, scans)]
        scans, labels = [replace(scan, key=key, mask_of=None) for scan in scans], list[FoundScan]()
        if dicom := [path for tree in trees for path in tree.dicom]:
            series, labels = self._dicom.name_one(dicom, key)
            scans += series
        if len(self.report.failed) > failures:
            return []
        if len(scans) != 1:
            raise InputError(
                f"{sources[0]}: a key names one scan, but this holds {len(scans)}. "
                "Give one file or one DICOM series; --dry-run without a key shows what is there."
            )
        return [replace(scans[0], layout="--key"), *labels]

    def _from_manifest(self, path: Path) -> Iterator[FoundScan]:
        from volgrid.ingest.manifest import read_manifest

        rows = read_manifest(path, self.columns)
        listed = {row.paths[0] for _, row in rows}
        for place, row in rows:
            try:
                if not row.paths[0].exists():
                    raise InputError(f"{row.paths[0]} does not exist. Paths count from the manifest's folder.")
                scans = self._one_scan(row.paths, row.key)
            except InputError as error:
                self.report.failed.append(f"{place}: {error}")
                continue
            for one in scans[:1]:
                modality = row.modality or (one.modality if one.format == "dicom" else None)
                yield replace(
                    row,
                    format=one.format,
                    paths=one.paths,
                    series=one.series,
                    source=one.source,
                    path=one.path,
                    options=one.options,
                    modality=modality,
                )
            yield from (replace(one, meta=row.meta, date=row.date) for one in scans[1:] if one.paths[0] not in listed)


def _array_named_by(key: str, scans: Sequence[FoundScan]) -> FoundScan:
    """Of the arrays of one file, the one that is called like the key's sequence."""
    by_name = {key_part(scan.options.array or ""): scan for scan in scans}
    if (scan := by_name.get(sequence_of(key))) is None:
        raise InputError(f"{scans[0].paths[0]} holds {', '.join(by_name)}. End the key {key} in one of those names.")
    return scan


def _source_path(scan: FoundScan) -> Path:
    """A stack of slices is another source than its first, and each channel or array is a source of its own."""
    path, channel = scan.paths[0], scan.options.channel
    if scan.format in ("picture", "arrays") and len(scan.paths) > 1:
        path /= "slices"
    if scan.options.array:
        path /= f"array {scan.options.array}"
    return path / f"channel {channel.number}" if channel and channel.of > 1 else path


def _is_named_by_layout(scan: FoundScan) -> bool:
    return scan.layout not in ("--key", "manifest")


def moved(scan: FoundScan, moves: Mapping[str, str]) -> FoundScan:
    """With the new keys of itself and of the scans that it names."""
    key, mask_of, fixed = (name and moves.get(name, name) for name in (scan.key, scan.mask_of, scan.fixed))
    assert key is not None
    mask_of = mask_of if mask_of and subject_of(mask_of) == subject_of(key) else None
    return replace(scan, key=key, mask_of=mask_of, fixed=fixed, renamed=scan.renamed or key != scan.key)


def is_table(path: Path) -> bool:
    return path.is_file() and Path(path.name.lower().removesuffix(".gz")).suffix in _TABLE_SUFFIXES


def _distinct(found: list[FoundScan], report: Report) -> list[FoundScan]:
    """Where two inputs would get one key, neither is stored: one would silently replace the other."""
    by_key = defaultdict[str, dict[tuple[tuple[Path, ...], str | None], FoundScan]](dict)
    for scan in found:
        by_key[scan.key].setdefault((scan.paths, scan.options.array), scan)
    for key, rivals in by_key.items():
        if len(rivals) > 1:
            files = " and ".join(str(paths[0]) for paths, _ in list(rivals)[:3])
            report.failed.append(f"{files} would both be {key}. Rename one, or name them in a manifest.")
    return [scan for _, rivals in sorted(by_key.items()) if len(rivals) == 1 for scan in rivals.values()]
