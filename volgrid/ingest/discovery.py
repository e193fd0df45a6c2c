"""From the paths that a user gave to a list of named scans."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from volgrid.errors import InputError
from volgrid.formats.scans import LABEL_FORMATS
from volgrid.formats.scans.suffixes import TABLE_SUFFIXES, readable_formats
from volgrid.ingest.archives import Scratch
from volgrid.ingest.columns import MetadataColumns
from volgrid.ingest.file_tree import Tree, walk
from volgrid.ingest.layouts import name_files
from volgrid.ingest.layouts.plain import CASE_FILES
from volgrid.ingest.layouts.slices import LAYOUT as SLICES
from volgrid.ingest.options import ReadingKeywords
from volgrid.ingest.plan import FoundScan, Report, key_part
from volgrid.store import Store, importing, patients
from volgrid.store.keys import checked_key, sequence_of, subject_of
from volgrid.store.listing import read_scans

if TYPE_CHECKING:
    from volgrid.ingest.dicom_names import DicomNames

_SHEETS = (".csv", ".tsv", ".xlsx", ".xls", ".ods")


@dataclass
class Discovery:
    """Finds scans and gives them keys. Inputs that cannot be named go to the report's `failed`.

    `tables` gets those beside folders of slices. `find_cases` is off for a caller that tells the cases of a plain
    folder itself.
    """

    store: Store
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
            importing.prepare(self.store)
        salt = patients.path_salt(self.store, create=not self.dry_run)
        found = [replace(one, source=one.source or self.scratch.path_hash(salt, _source_path(one))) for one in found]
        by_layout = [scan for scan in found if _is_named_by_layout(scan)]
        if not by_layout:
            return found
        renamed = importing.renamed_sources(self.store)
        moves = self._earlier_keys(by_layout)
        moves |= {scan.key: renamed[scan.source] for scan in by_layout if scan.source in renamed}
        if not moves:
            return found
        return _distinct([moved(scan, moves) for scan in found], self.report)

    def _earlier_keys(self, found: Sequence[FoundScan]) -> dict[str, str]:
        """By a new key, the one that its file is stored under. Some keys depend on what other files there are."""
        unsteady = [scan for scan in found if "folder" in scan.meta or scan.layout in (CASE_FILES, "PI-CAI")]
        if not unsteady or not importing.exists(self.store):
            return {}
        stored = set(self.store)
        new_keys = {scan.source: scan.key for scan in unsteady if scan.key not in stored}
        if not new_keys:
            return {}
        others, _ = read_scans(self.store, sorted(stored - {scan.key for scan in found}))
        moves: dict[str, str] = {}
        for key, scan in others.items():
            source = importing.source_of(scan).source
            if source in new_keys:
                moves.setdefault(new_keys[source], key)  # a file of labels has further layers
        return moves

    @cached_property
    def _dicom(self) -> "DicomNames":
        from volgrid.ingest.dicom_names import DicomNames

        return DicomNames(self.store, self.report, self.scratch, dry_run=self.dry_run)

    def _walk(self, source: Path) -> list[Tree]:
        return walk(source, Path(self.store.url), self.scratch, self.report)

    def _all_scans(self, sources: Sequence[Path]) -> list[FoundScan]:
        found: list[FoundScan] = []
        dicom: list[Path] = []
        for source in sources:
            if is_table(source):
                found += self._from_manifest(source)
                continue
            for tree in self._walk_for_scans(source, is_only_source=len(sources) == 1):
                found += self._name_files(tree)
                dicom += tree.dicom
        if dicom:  # named together, since a series may be spread over several sources
            found += self._dicom.name_all(dicom)
        return found

    def _walk_for_scans(self, source: Path, *, is_only_source: bool) -> list[Tree]:
        """A source without a scan is an error if it is the only one, and otherwise gets a note."""
        failures_before = len(self.report.failed)
        notes_before = len(self.report.notes)
        trees = self._walk(source)
        if any(tree.files or tree.dicom for tree in trees) or len(self.report.failed) > failures_before:
            return trees
        if is_only_source:
            new_notes = self.report.notes[notes_before:]
            advice = new_notes[0] if new_notes else f"Give a manifest, {readable_formats()}."
            raise InputError(f"{source}: no scan found. {advice}")
        self.report.notes.append(f"{source}: no scan found, so it was passed over.")
        return trees

    def _name_files(self, tree: Tree) -> list[FoundScan]:
        named = name_files(tree.root, tree.files, self.report, self.columns, self.reading, find_cases=self.find_cases)
        if any(scan.layout == SLICES for scan in named):
            visible = sorted(tree.root.glob("[!.~]*"))  # Office's lock files start with ~
            self.tables += [path for path in visible if path.suffix.lower() in _SHEETS]
        return named

    def _one_scan(self, sources: Sequence[Path], key: str) -> list[FoundScan]:
        """The one scan in those paths, under a given key, and then any DICOM labels that lie beside it."""
        failures_before = len(self.report.failed)
        trees = [tree for source in sources for tree in self._walk(source)]
        scans = self._files_under_key(trees, key)
        labels: list[FoundScan] = []
        if dicom := [path for tree in trees for path in tree.dicom]:
            series, labels = self._dicom.name_one(dicom, key)
            scans += series
        if len(self.report.failed) > failures_before:
            return []
        if len(scans) != 1:
            raise InputError(
                f"{sources[0]}: a key names one scan, but this holds {len(scans)}. "
                "Give one file or one DICOM series; --dry-run without a key shows what is there."
            )
        return [replace(scans[0], layout="--key"), *labels]

    def _files_under_key(self, trees: Sequence[Tree], key: str) -> list[FoundScan]:
        naming = Report()  # its notes are about keys, which these files do not get from their names
        root = Path(os.path.commonpath([tree.root for tree in trees]))
        files = [file for tree in trees for file in tree.files]
        scans = name_files(root, files, naming, None, self.reading, find_cases=False)
        self.report.failed += naming.failed
        array_names = {scan.options.array for scan in scans if scan.options.array}
        if len(scans) > 1 and len(array_names) == len(scans):
            scans = [_array_named_by(key, scans)]
        return [replace(scan, key=key, mask_of=None) for scan in scans]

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
            if not scans:
                continue
            scan, *labels = scans
            yield _row_with_files(row, scan)
            for mask in labels:
                if mask.paths[0] not in listed:  # otherwise it has a row of its own
                    yield replace(mask, meta=row.meta, date=row.date)


def _row_with_files(row: FoundScan, scan: FoundScan) -> FoundScan:
    """A manifest's row with the files that were found for it. Only DICOM gives a modality that is no guess."""
    modality = row.modality
    if not modality and scan.format == "dicom":
        modality = scan.modality
    return replace(
        row,
        format=scan.format,
        paths=scan.paths,
        series=scan.series,
        source=scan.source,
        path=scan.path,
        options=scan.options,
        modality=modality or None,
    )


def _array_named_by(key: str, scans: Sequence[FoundScan]) -> FoundScan:
    """Of the arrays of one file, the one that is called like the key's sequence."""
    by_name = {key_part(scan.options.array or ""): scan for scan in scans}
    if sequence_of(key) not in by_name:
        raise InputError(f"{scans[0].paths[0]} holds {', '.join(by_name)}. End the key {key} in one of those names.")
    return by_name[sequence_of(key)]


def _source_path(scan: FoundScan) -> Path:
    """A stack of slices is another source than its first, and each channel or array is a source of its own."""
    path = scan.paths[0]
    if scan.format in ("picture", "arrays") and len(scan.paths) > 1:
        path /= "slices"
    if scan.options.array:
        path /= f"array {scan.options.array}"
    channel = scan.options.channel
    if channel and channel.of > 1:
        path /= f"channel {channel.number}"
    return path


def _is_named_by_layout(scan: FoundScan) -> bool:
    return scan.layout not in ("--key", "manifest")


def moved(scan: FoundScan, moves: Mapping[str, str]) -> FoundScan:
    """With the new keys of itself and of the scans that it names."""
    key = moves.get(scan.key, scan.key)
    fixed = moves.get(scan.fixed, scan.fixed) if scan.fixed else None
    mask_of = moves.get(scan.mask_of, scan.mask_of) if scan.mask_of else None
    if mask_of and subject_of(mask_of) != subject_of(key):
        mask_of = None
    return replace(scan, key=key, mask_of=mask_of, fixed=fixed, renamed=scan.renamed or key != scan.key)


def is_table(path: Path) -> bool:
    return path.is_file() and Path(path.name.lower().removesuffix(".gz")).suffix in TABLE_SUFFIXES


def _distinct(found: list[FoundScan], report: Report) -> list[FoundScan]:
    """Where two inputs would get one key, neither is stored: one would silently replace the other."""
    by_key = defaultdict[str, dict[object, FoundScan]](dict)
    for scan in found:
        identity = (scan.paths, scan.options.array)  # a file that was given twice is no rival of itself
        by_key[scan.key].setdefault(identity, scan)
    for key, rivals in by_key.items():
        if len(rivals) > 1:
            files = " and ".join(str(scan.paths[0]) for scan in list(rivals.values())[:3])
            report.failed.append(f"{files} would both be {key}. Rename one, or name them in a manifest.")
    distinct = [scan for rivals in by_key.values() if len(rivals) == 1 for scan in rivals.values()]
    return sorted(distinct, key=lambda scan: scan.key)
