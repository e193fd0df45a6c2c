"""One ingest from start to end."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from volgrid import cluster as clusters
from volgrid.errors import InputError
from volgrid.formats.scans import LABEL_FORMATS
from volgrid.ingest.archives import Scratch
from volgrid.ingest.columns import MetadataColumns
from volgrid.ingest.discovery import Finder, is_table, moved
from volgrid.ingest.masks import annotate_from_masks, tie_masks
from volgrid.ingest.options import Labelling, Location, Placing, ReadingKeywords
from volgrid.ingest.patients import describe_from_table_beside, describe_patients, read_patients
from volgrid.ingest.plan import FoundScan, Report, completed_key
from volgrid.ingest.storing import Outcome, store_scan
from volgrid.ingest.unchanged import find_unchanged
from volgrid.store import catalog, commits, naming
from volgrid.store.edits import sequences as renaming
from volgrid.store.keys import subject_of
from volgrid.store.layout import is_store
from volgrid.store.mapping import Store
from volgrid.store.records import checked_kind
from volgrid.store.storage import Storage, storage_at
from volgrid.store.values import checked_names
from volgrid_kernels.threads import thread_count

T = TypeVar("T")
Progress = Callable[[int, int], None]


def ingest(
    sources: Location | Sequence[Location],
    store: Location,
    *,
    key: str | None = None,
    sequences: naming.Rules | None = None,
    keep_columns: str | Sequence[str] = (),
    force: bool = False,
    dry_run: bool = False,
    workers: int | None = None,
    cluster: str | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Report:
    """Bring scan files, folders, manifests and tables about patients into a store, as `volgrid ingest` does.

    A scan that cannot be read is listed in the report's `failed`, and the rest go on. A fault in the arguments, a
    manifest or an annotation file raises `InputError`. `progress` is called with (done, total). The `options` are
    the fields of `Labelling`, `Reading` and `Placing`.
    """
    storage, report = storage_at(store), Report()
    placing = Placing(**{one.name: options.pop(one.name) for one in fields(Placing) if one.name in options})
    reading = ReadingKeywords(
        **{one.name: options.pop(one.name) for one in fields(ReadingKeywords) if one.name in options}
    )
    labelling, transforms, copy_grid = Labelling(**options), placing.transforms or {}, placing.copy_grid
    paths, tables, patterns = (
        absolute_paths(sources),
        absolute_paths(labelling.annotations),
        _texts(labelling.boxes_from),
    )
    register = placing.register or bool(placing.reference or transforms)
    columns = MetadataColumns(_texts(keep_columns), report.notes)
    patients = {path: rows for path in paths if is_table(path) and (rows := read_patients(path, columns))}
    amending = bool(tables or patterns or register or copy_grid or patients or sequences)
    if not (paths := [path for path in paths if path not in patients]) and not (amending and is_store(storage)):
        raise InputError(
            "Give scans to ingest, or a table about patients, --annotations, --boxes-from or --register with a store "
            "that exists."
        )
    naming.plan({}, sequences or {})  # a bad rule is refused before anything is made
    if tables:
        from volgrid.ingest import annotating

        findings = annotating.read_files(tables, labelling)
    elif labelling.box_set or labelling.coco:
        raise InputError("--box-set and --coco say what the files of --annotations are. Give those too.")
    with _scratch(report) as scratch:
        finder = Finder(storage, report, scratch, columns, dry_run, reading)
        report.found = [_as_told(found, labelling) for found in finder.find(paths, key)]
        if register := register or any(found.transform for found in report.found):
            from volgrid.ingest import aligning

            aligning.given_transforms(report.found, transforms)  # a bad file is refused before anything is made
        report.found = finder.identify(report.found)
        opened, beside = Store(storage), [path for path in finder.tables if path not in (*patients, *tables)]
        if dry_run:
            if not is_store(storage) and any(found.layout == "DICOM" for found in report.found):
                report.notes.append("Unless VOLGRID_SALT is set, the hashes in DICOM keys will differ in the store.")
            _name_sequences(opened, report, sequences, whole=not paths, dry_run=True)
            for path in beside:
                describe_from_table_beside(opened, path, columns, report, dry_run=True)
            for path, rows in patients.items():
                describe_patients(opened, path, rows, report, dry_run=True)
            return report

        with _executor(workers, cluster) as pool:
            if report.found or amending:
                commits.create_store(storage)
            unchanged = find_unchanged(pool, storage, [] if force else report.found)
            report.unchanged += sorted(unchanged.keys)
            _store_scans(pool, storage, report, placing.even_slices, force, progress)
            subjects = sorted(set(map(subject_of, report.stored))) if paths else opened.subjects
            untied = [subject for subject in subjects if subject not in unchanged.subjects]
            _tie_masks(pool, storage, report, untied if paths or copy_grid else [], copy_grid)
            _name_sequences(opened, report, sequences, whole=not paths, dry_run=False)
            for path in beside:
                describe_from_table_beside(Store(storage), path, columns, report, dry_run=False)
            for path, rows in patients.items():
                describe_patients(Store(storage), path, rows, report, dry_run=False)
            if tables:
                annotating.annotate(
                    opened, findings, report.renamed.get(key or "", key), report, labelling.box_set, force=force
                )
            if any(found.format == "findings" and found.key in report.stored for found in report.found):
                patterns += ["finding", "finding_layer*"]
            if patterns and subjects:
                masks = opened.select(kind="mask", subject=subjects)
                annotate_from_masks(opened, masks, patterns, labelling.mask_of, report)
            if register:
                given = aligning.given_transforms(report.found, transforms)
                jobs = aligning.jobs(storage, subjects, placing.reference, given, again=force)
                for subject, result in _run(pool, jobs, progress).items():
                    _add_alignment(report, subject, result)
    return report


def store_found(storage: Storage, found: Sequence[FoundScan], notes: list[str], *, even_slices: bool) -> dict[str, str]:
    """Stores scans that a `Finder` has identified, and nothing else. Gives the reason by key for each that failed."""
    with _executor(None, None) as pool:
        outcomes = _store_batch(pool, storage, found, even_slices, False, None)
    notes += [note for outcome in outcomes if outcome.status != "failed" for note in outcome.messages]
    return {outcome.key: outcome.messages[0] for outcome in outcomes if outcome.status == "failed"}


def _store_batch(
    pool: Executor,
    storage: Storage,
    batch: Sequence[FoundScan],
    even_slices: bool,
    force: bool,
    progress: Progress | None,
) -> list[Outcome]:
    jobs = {found.key: partial(store_scan, storage, found, even_slices=even_slices, force=force) for found in batch}
    with catalog.changing(storage, jobs):
        results = _run(pool, jobs, progress)
    outcomes = list[Outcome]()
    for key, result in results.items():
        if isinstance(result, BaseException):
            outcomes.append(Outcome(key, "failed", (f"{key}: not stored ({result!r}). Run this again.",)))
        else:
            outcomes += result
    return outcomes


def _as_told(found: FoundScan, labelling: Labelling) -> FoundScan:
    """The arguments prevail over a layout. `mask_of` and `names` speak only of masks, and make one of a single scan."""
    mask_of, names = labelling.mask_of, labelling.names
    kind = labelling.kind or ("mask" if (mask_of or names) and found.layout == "--key" else None)
    if kind and found.format not in LABEL_FORMATS:
        told = checked_kind(kind, "--kind")
        found = replace(found, kind=told, guessed=False, modality=None if told == "mask" else found.modality)
    if found.kind == "mask" and mask_of:
        found = replace(found, mask_of=completed_key(mask_of, found.key, "--mask-of"))
    if found.kind == "mask" and names:
        found = replace(found, names=checked_names(names, "--names"))
    return found


def _store_scans(
    pool: Executor, storage: Storage, report: Report, even_slices: bool, force: bool, progress: Progress | None
) -> None:
    """Masks come after their images, and files of labels last, since they take their image's grid."""
    skipped = set(report.unchanged)
    done, total, wanted = len(skipped), len(report.found), [one for one in report.found if one.key not in skipped]
    for turn in ((False, "image"), (False, "mask"), (True, "mask")):
        batch = [found for found in wanted if (found.format in LABEL_FORMATS, found.kind) == turn]
        advance = progress and (lambda count, _: progress(done + count, total))  # noqa: B023
        for outcome in _store_batch(pool, storage, batch, even_slices, force, advance):
            if outcome.status == "failed":
                report.failed += outcome.messages
                continue
            getattr(report, outcome.status).append(outcome.key)
            report.notes += outcome.messages
        done += len(batch)


def _name_sequences(store: Store, report: Report, rules: naming.Rules | None, *, whole: bool, dry_run: bool) -> None:
    """Of the `whole` store, or else of this ingest's subjects. The report then has the new keys."""
    if not rules:
        return
    found = {scan.key: scan for scan in report.found}
    planned = naming.plan(
        renaming.nameable(store._storage, store if whole else found, found if dry_run else None), rules
    )
    if not dry_run:
        renaming.apply(store._storage, planned)
    report.renamed, report.ambiguous = planned.renamed, planned.ambiguous
    report.found = [moved(scan, planned.renamed) for scan in report.found]
    for keys in (report.added, report.replaced, report.unchanged):
        keys[:] = [planned.renamed.get(key, key) for key in keys]


def _tie_masks(pool: Executor, storage: Storage, report: Report, subjects: Sequence[str], copy_grid: bool) -> None:
    drawn_on, stored = (
        {found.key: found.mask_of for found in report.found},
        {name: dict[str, str | None]() for name in subjects},
    )
    for key in report.stored:
        stored.get(subject_of(key), {})[key] = drawn_on.get(key)
    jobs = {subject: partial(tie_masks, storage, subject, stored[subject], copy_grid=copy_grid) for subject in subjects}
    for subject, result in _run(pool, jobs, None).items():
        if isinstance(result, BaseException):
            report.failed.append(f"{subject}: its masks were not tied to their scans ({result}). Run this again.")
        else:
            report.notes += result


@contextmanager
def _scratch(report: Report) -> Iterator[Scratch]:
    """Afterwards, the report and any error name the archives, and not the folder that they were unpacked in."""
    with Scratch() as scratch:
        name = scratch.restore_names
        try:
            yield scratch
        except InputError as error:
            error.args = (name(str(error)),)
            raise
        finally:
            report.failed, report.notes = list(map(name, report.failed)), list(map(name, report.notes))
            report.found = list(map(scratch.with_restored_paths, report.found))


def _add_alignment(report: Report, subject: str, result: Report | BaseException) -> None:
    if isinstance(result, BaseException):
        report.failed.append(f"{subject}: not registered: {result}")
        return
    report.registered += result.registered
    report.headers_kept |= result.headers_kept
    report.doubtful |= result.doubtful
    report.failed += result.failed
    report.notes += result.notes


def _run(
    pool: Executor, jobs: Mapping[str, Callable[[], T]], progress: Progress | None
) -> dict[str, T | BaseException]:
    """Each job's result or what it raised, in the order given."""
    futures = {name: pool.submit(job) for name, job in jobs.items()}
    try:
        for done, _ in enumerate(as_completed(futures.values()), start=1):
            if progress:
                progress(done, len(futures))
    except BaseException:
        for future in futures.values():
            future.cancel()
        raise
    return {name: future.exception() or future.result() for name, future in futures.items()}


@contextmanager
def _executor(workers: int | None, cluster: str | None) -> Iterator[Executor]:
    """Threads do here: decompressing, compressing, hashing and registering all release the GIL."""
    if workers is not None and workers < 1:
        raise InputError(f"The number of workers must be 1 or more, not {workers}.")
    with clusters.executor(cluster) if cluster else ThreadPoolExecutor(workers or thread_count()) as pool:
        yield pool


def _texts(given: str | Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def absolute_paths(given: Any) -> list[Path]:
    listed = [] if given is None else [given] if isinstance(given, str | os.PathLike) else given
    return [Path(os.path.abspath(Path(path).expanduser())) for path in listed]  # noqa: PTH100 - links keep their names
