"""One ingest from start to end."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from volgrid.errors import InputError
from volgrid.formats.scans import LABEL_FORMATS
from volgrid.formats.scans.volume import Trust
from volgrid.ingest.archives import Scratch
from volgrid.ingest.columns import MetadataColumns
from volgrid.ingest.discovery import Discovery, is_table, moved
from volgrid.ingest.masks import annotate_from_masks, tie_masks
from volgrid.ingest.options import Location, ReadingKeywords, absolute_paths
from volgrid.ingest.patients import PatientRow, describe_from_table_beside, describe_patients, read_patients
from volgrid.ingest.plan import FoundScan, Report, completed_key
from volgrid.ingest.scheduling import executor, run_jobs, store_batch
from volgrid.ingest.storing import FailedKey, KeyOutcome
from volgrid.ingest.unchanged import find_unchanged
from volgrid.progress import Advance, Progress, reporting
from volgrid.store import Store, StoreLike, importing, naming
from volgrid.store.fields import checked_kind
from volgrid.store.importing import KeyChange
from volgrid.store.keys import subject_of
from volgrid.store.listing import refresh_keys
from volgrid.store.values import checked_names


def ingest(
    sources: Location | Sequence[Location],
    store: StoreLike,
    *,
    key: str | None = None,
    sequences: naming.Rules | None = None,
    keep_columns: str | Sequence[str] = (),
    force: bool = False,
    dry_run: bool = False,
    workers: int | None = None,
    cluster: str | None = None,
    progress: Progress = None,
    kind: str | None = None,
    mask_of: str | None = None,
    names: Mapping[int, str] | None = None,
    annotations: Location | Sequence[Location] | None = None,
    coordinates: str | None = None,
    box_set: str | None = None,
    coco: Location | None = None,
    boxes_from: str | Sequence[str] = (),
    register: bool = False,
    reference: str | None = None,
    transforms: Mapping[str, Location] | None = None,
    even_slices: bool = False,
    copy_grid: bool = False,
    spacing: tuple[float, ...] | None = None,
    trust: Trust | None = None,
    channels: Sequence[str] = (),
    separate_pictures: bool = False,
) -> Report:
    """Bring scan files, folders, manifests and tables about patients into a store, as `volgrid ingest` does.

    Each keyword is the command's option of that name. A `Store` object lists the new scans afterwards. A scan that
    cannot be read is listed in the report's `failed`, and the rest go on. A fault in the arguments, a manifest or an
    annotation file raises `InputError`. `progress=True` shows a bar, and a function is called with (done, total).
    """
    store = importing.destination(store)
    refresh_keys(store)  # others may have changed the store since the object listed it
    report = Report()
    reading = ReadingKeywords(spacing=spacing, trust=trust, channels=channels, separate_pictures=separate_pictures)
    columns = MetadataColumns(_texts(keep_columns), report.notes)
    paths, patient_tables = _split_sources(absolute_paths(sources), columns)
    annotation_paths = absolute_paths(annotations)
    mask_patterns = _texts(boxes_from)
    register = register or bool(reference or transforms)

    # Every fault in the arguments is refused before anything is made.
    amending = bool(annotation_paths or mask_patterns or register or copy_grid or patient_tables or sequences)
    if not paths and not (amending and importing.exists(store)):
        raise InputError(
            "Give scans to ingest, or a table about patients, --annotations, --boxes-from or --register with a store "
            "that exists."
        )
    naming.check_rules(sequences or {})
    if annotation_paths:
        from volgrid.ingest import annotating

        findings = annotating.read_files(annotation_paths, coordinates=coordinates, box_set=box_set, coco=coco)
    elif box_set or coco:
        raise InputError("--box-set and --coco say what the files of --annotations are. Give those too.")

    with _scratch(report) as scratch, reporting(progress, "Ingesting") as advance:
        discovery = Discovery(store, report, scratch, columns, dry_run, reading)
        report.found = [_with_arguments(found, kind, mask_of, names) for found in discovery.find(paths, key)]
        register = register or any(found.transform for found in report.found)
        if register:
            from volgrid.ingest import aligning

            aligning.given_transforms(report.found, transforms or {})  # refuses a bad file
        report.found = discovery.identify(report.found)
        tables_beside = [path for path in discovery.tables if path not in (*patient_tables, *annotation_paths)]
        steps = _IngestSteps(store, report, advance, has_scans=bool(paths), dry_run=dry_run, force=force)

        if dry_run:
            if not importing.exists(store) and any(found.layout == "DICOM" for found in report.found):
                report.notes.append("Unless VOLGRID_SALT is set, the hashes in DICOM keys will differ in the store.")
            steps.name_sequences(sequences)
            steps.describe_patients(patient_tables, tables_beside, columns)
            return report

        with executor(workers, cluster) as pool:
            if report.found or amending:
                importing.prepare(store)
            settled_subjects = steps.store_scans(pool, even_slices=even_slices)
            subjects = steps.subjects()
            if paths or copy_grid:
                untied = [subject for subject in subjects if subject not in settled_subjects]
                steps.tie_masks(pool, untied, copy_grid=copy_grid)
            steps.name_sequences(sequences)
            steps.describe_patients(patient_tables, tables_beside, columns)
            if annotation_paths:
                annotating.annotate(store, findings, report.renamed.get(key or "", key), report, box_set, force=force)
            steps.annotate_from_masks(subjects, mask_patterns, mask_of)
            if register:
                steps.register(pool, subjects, reference, transforms or {})
    return report


@dataclass(frozen=True)
class _IngestSteps:
    """What an ingest does once its scans are found. Each step adds to the `report`.

    One that `has_scans` is about their subjects, and any other about the whole store.
    """

    store: Store
    report: Report
    advance: Advance
    has_scans: bool
    dry_run: bool
    force: bool

    def subjects(self) -> list[str]:
        if self.has_scans:
            return sorted(set(map(subject_of, self.report.stored)))
        return self.store.subjects

    def store_scans(self, pool: Executor, *, even_slices: bool) -> set[str]:
        """Returns the subjects that were up to date, whose masks need no tying."""
        found = self.report.found
        unchanged = find_unchanged(self.store, [] if self.force else found)
        self.report.unchanged += sorted(unchanged.keys)
        waiting = [scan for scan in found if scan.key not in unchanged.keys]
        # Masks come after their images, and files of labels last, since they take their image's grid.
        images = [scan for scan in waiting if scan.kind == "image"]
        masks = [scan for scan in waiting if scan.kind == "mask" and scan.format not in LABEL_FORMATS]
        label_files = [scan for scan in waiting if scan.format in LABEL_FORMATS]
        done = len(unchanged.keys)
        for batch in (images, masks, label_files):
            advance = partial(self._advance_within_batch, done)
            outcomes = store_batch(pool, self.store, batch, even_slices=even_slices, force=self.force, advance=advance)
            for outcome in outcomes:
                self._report_outcome(outcome)
            done += len(batch)
        return unchanged.subjects

    def _advance_within_batch(self, done_before: int, done: int, _batch_size: int) -> None:
        self.advance(done_before + done, len(self.report.found))

    def _report_outcome(self, outcome: KeyOutcome) -> None:
        report = self.report
        if isinstance(outcome, FailedKey):
            report.failed.append(outcome.message)
            return
        keys = {
            KeyChange.ADDED: report.added,
            KeyChange.REPLACED: report.replaced,
            KeyChange.UNCHANGED: report.unchanged,
        }
        keys[outcome.change].append(outcome.key)
        report.notes += outcome.notes

    def tie_masks(self, pool: Executor, subjects: Sequence[str], *, copy_grid: bool) -> None:
        drawn_on = {found.key: found.mask_of for found in self.report.found}
        stored: dict[str, dict[str, str | None]] = {subject: {} for subject in subjects}
        for key in self.report.stored:
            if subject_of(key) in stored:
                stored[subject_of(key)][key] = drawn_on.get(key)
        jobs = {
            subject: partial(tie_masks, self.store, subject, keys, copy_grid=copy_grid)
            for subject, keys in stored.items()
        }
        for subject, result in run_jobs(pool, jobs).items():
            if isinstance(result, BaseException):
                message = f"{subject}: its masks were not tied to their scans ({result}). Run this again."
                self.report.failed.append(message)
            else:
                self.report.notes += result

    def name_sequences(self, rules: naming.Rules | None) -> None:
        """The report then has the new keys."""
        if not rules:
            return
        report = self.report
        subjects = [subject_of(scan.key) for scan in report.found] if self.has_scans else self.store.subjects
        coming = None
        if self.dry_run:
            coming = {scan.key: naming.Nameable(scan.kind, scan.modality, scan.mask_of) for scan in report.found}
        named = naming.name_subjects(self.store, subjects, rules, dry_run=self.dry_run, coming=coming)
        report.renamed = named.renamed
        report.ambiguous = named.ambiguous
        report.found = [moved(scan, named.renamed) for scan in report.found]
        for keys in (report.added, report.replaced, report.unchanged):
            keys[:] = [named.renamed.get(key, key) for key in keys]

    def describe_patients(
        self, tables: Mapping[Path, list[PatientRow]], tables_beside: Sequence[Path], columns: MetadataColumns
    ) -> None:
        """The tables that the user named come last, so they prevail."""
        for path in tables_beside:
            describe_from_table_beside(self.store, path, columns, self.report, dry_run=self.dry_run)
        for path, rows in tables.items():
            describe_patients(self.store, path, rows, self.report, dry_run=self.dry_run)

    def annotate_from_masks(self, subjects: Sequence[str], patterns: Sequence[str], mask_of: str | None) -> None:
        """A file of findings gives them to its scan unasked."""
        report = self.report
        if any(found.format == "findings" and found.key in report.stored for found in report.found):
            patterns = [*patterns, "finding", "finding_layer*"]
        if patterns and subjects:
            masks = self.store.select(kind="mask", subject=subjects)
            annotate_from_masks(self.store, masks, patterns, mask_of, report)

    def register(
        self, pool: Executor, subjects: Sequence[str], reference: str | None, transforms: Mapping[str, Location]
    ) -> None:
        from volgrid.ingest import aligning

        report = self.report
        given = aligning.given_transforms(report.found, transforms)
        jobs = aligning.jobs(self.store, subjects, reference, given, again=self.force)
        for subject, result in run_jobs(pool, jobs, self.advance).items():
            if isinstance(result, BaseException):
                report.failed.append(f"{subject}: not registered: {result}")
                continue
            report.registered += result.registered
            report.headers_kept |= result.headers_kept
            report.doubtful |= result.doubtful
            report.failed += result.failed
            report.notes += result.notes


def _split_sources(
    sources: Sequence[Path], columns: MetadataColumns
) -> tuple[list[Path], dict[Path, list[PatientRow]]]:
    """The sources that hold or list scans, and the rows of those that are tables about patients."""
    paths = []
    patient_tables = {}
    for path in sources:
        rows = read_patients(path, columns) if is_table(path) else None
        if rows:
            patient_tables[path] = rows
        else:
            paths.append(path)
    return paths, patient_tables


def _with_arguments(
    found: FoundScan, kind: str | None, mask_of: str | None, names: Mapping[int, str] | None
) -> FoundScan:
    """The arguments prevail over a layout. `mask_of` and `names` speak only of masks, and make one of a single scan."""
    if not kind and (mask_of or names) and found.layout == "--key":
        kind = "mask"
    if kind and found.format not in LABEL_FORMATS:
        found = replace(found, kind=checked_kind(kind, "--kind"), guessed=False)
        if found.kind == "mask":
            found = replace(found, modality=None)
    if found.kind == "mask" and mask_of:
        found = replace(found, mask_of=completed_key(mask_of, found.key, "--mask-of"))
    if found.kind == "mask" and names:
        found = replace(found, names=checked_names(names, "--names"))
    return found


@contextmanager
def _scratch(report: Report) -> Iterator[Scratch]:
    """Afterwards, the report and any error name the archives, and not the folder that they were unpacked in."""
    with Scratch() as scratch:
        try:
            yield scratch
        except InputError as error:
            error.args = (scratch.restore_names(str(error)),)
            raise
        finally:
            report.failed = list(map(scratch.restore_names, report.failed))
            report.notes = list(map(scratch.restore_names, report.notes))
            report.found = list(map(scratch.with_restored_paths, report.found))


def _texts(given: str | Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)
