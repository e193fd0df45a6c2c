"""The job that aligns one subject's scans to its reference grid. Running it twice does no harm."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from volgrid.errors import InputError, VolgridError
from volgrid.formats.scans.itk import read_transform
from volgrid.formats.scans.volume import check_size
from volgrid.geometry import Grid
from volgrid.ingest import rigid, targets
from volgrid.ingest.plan import Found, Report
from volgrid.store import Scan, Store, commits
from volgrid.store.edits.amendments import set_registration
from volgrid.store.edits.copies import write_aligned
from volgrid.store.keys import checked_key
from volgrid.store.records import GridRecord, Reference, Registration
from volgrid.store.storage import Storage

_STILL_VOXELS = 0.5


class Given(NamedTuple):
    """A transform from the scan `fixed`, or from the reference if that is None."""

    transform: rigid.Transform
    fixed: str | None


def given_transforms(found: Sequence[Found], files: Mapping[str, Any]) -> dict[str, Given]:
    given = {scan.key: Given(read_transform(scan.transform), scan.fixed) for scan in found if scan.transform}
    return given | {checked_key(key, "--transform"): Given(read_transform(Path(files[key])), None) for key in files}


def jobs(
    storage: Storage, subjects: Sequence[str], reference: str | None, given: Mapping[str, Given]
) -> dict[str, Callable[[], Report]]:
    """A whole key as `reference` counts only for its own subject."""
    by_subject: dict[str, dict[str, Given]] = {subject: {} for subject in subjects}
    for key, transform in given.items():
        by_subject.setdefault(key.partition("/")[0], {})[key] = transform
    owner = Store(storage)[reference].key.partition("/")[0] if reference and reference.count("/") == 2 else None
    return {
        subject: partial(align_subject, storage, subject, reference if owner in (None, subject) else None, transforms)
        for subject, transforms in by_subject.items()
    }


def align_subject(storage: Storage, subject: str, asked: str | None, given: Mapping[str, Given]) -> Report:
    store, report = Store(storage), Report()
    scans = [scan for session in store.sessions(subject) for scan in session.values()]
    if unknown := sorted(given.keys() - {scan.key for scan in scans}):
        raise InputError(f"a transform is given for {unknown[0]}, which is not in the store. Check the key.")
    if flat := [scan.key for scan in scans if not scan.grid.oriented]:
        report.notes.append(f"{', '.join(flat[:3])}: without an orientation there is nothing to register by.")
    if not (scans := [scan for scan in scans if scan.grid.oriented]):
        return report
    chosen = targets.choose_reference(scans, asked, {key: entry.fixed for key, entry in given.items()})
    first = Reference(chosen.key, GridRecord.of(chosen.grid))
    record = commits.update_subject(storage, subject, lambda old: replace(old, reference=old.reference or first))
    reference = record.reference or first
    if asked and reference.key != chosen.key:
        raise InputError(f"its reference was fixed as {reference.key}. Use a new store for another.")
    _Subject(reference, given, report).align(scans)
    return report


class _Subject:
    def __init__(self, reference: Reference, given: Mapping[str, Given], report: Report) -> None:
        self._given, self._report = given, report
        self._reference, self._grid = reference.key, reference.grid.build()
        self._aligned: dict[str, Scan] = {}
        self._moved: set[str] = set()  # those whose earlier transform this run has corrected

    def align(self, scans: list[Scan]) -> None:
        """Each scan's transform is its target's, followed by its own from that target."""
        waiting = sorted(scans, key=self._turn)
        while waiting:
            keys = {scan.key for scan in waiting}
            scan = next((scan for scan in waiting if self._waits_for(scan) not in keys), waiting[0])
            waiting.remove(scan)
            try:
                self._aligned[scan.key] = self._store(scan, registration := self._registration(scan))
            except (VolgridError, OSError) as error:
                self._report.failed.append(f"{scan.key}: not registered: {error}")
                continue
            if registration.doubt:
                self._report.doubtful[scan.key] = registration.doubt

    def _turn(self, scan: Scan) -> tuple[Any, ...]:
        """What is settled goes first; then, in each visit, the reference's sequence; masks go last."""
        settled = scan.registration is not None and scan.registration.method != "follows"
        other_sequence = targets.sequence_of(scan) != self._reference.rpartition("/")[2]
        is_mask = scan.kind == "mask" and scan.key not in self._given and scan.key != self._reference
        return is_mask, not settled, scan.key != self._reference, other_sequence, *targets.preference(scan)

    def _waits_for(self, scan: Scan) -> str | None:
        if scan.key in self._given:
            return self._given[scan.key].fixed
        through = scan.registration.fixed if scan.registration else None
        return scan.mask_of or (through if through in self._given else None)

    def _registration(self, scan: Scan) -> Registration:
        aligned, old = list(self._aligned.values()), scan.registration
        if scan.key in self._given:
            return self._from_given(scan, self._given[scan.key])
        if old and old.method != "follows" and old.fixed not in self._moved:
            return old
        if scan.key == self._reference and (scan.kind == "mask" or not any(s.kind == "image" for s in aligned)):
            return Registration("reference", scan.key, np.eye(4).tolist())
        if scan.kind == "mask":
            target, doubt = targets.mask_target(scan, aligned)
            if target is None:
                raise InputError("no aligned image is known to be its scan. Name one in a manifest's mask_of column.")
            return self._after(target, "follows", np.eye(4), None, doubt)
        if (target := targets.image_target(scan, aligned)) is None:
            if scan.grid.matches(self._grid):
                return Registration("shared-grid", self._reference, np.eye(4).tolist())
            raise InputError(f"the reference {self._reference} is no image to compare it with. Give it a transform.")
        return self._found(scan, target)

    def _found(self, scan: Scan, target: Scan) -> Registration:
        """Scans on one grid count as aligned, unless they are of different visits and the patient has clearly moved."""
        shared = scan.grid.matches(target.grid)
        fixed, moving = rigid.Picture.of(target), rigid.Picture.of(scan)
        as_placed = rigid.judge(fixed, moving, np.eye(4))
        if shared and targets.session_of(scan) == targets.session_of(target):
            return self._after(target, "shared-grid", np.eye(4), as_placed.quality, None)
        try:
            transform = rigid.register(fixed, moving)
            quality, doubt = rigid.judge(fixed, moving, transform)
        except RuntimeError as error:
            transform, quality = np.eye(4), as_placed.quality
            doubt = f"ITK could not register it, so its header's placement is kept ({str(error).split(': ')[-1][:120]})"
        moved_mm = Grid(target.grid.shape, transform @ target.grid.affine).offset_mm(target.grid)
        if shared and (doubt or quality <= as_placed.quality or moved_mm < _STILL_VOXELS * scan.grid.spacing_mm.min()):
            return self._after(target, "shared-grid", np.eye(4), as_placed.quality, doubt and as_placed.doubt)
        return self._after(target, "rigid", transform, quality, doubt)

    def _from_given(self, scan: Scan, given: Given) -> Registration:
        if (target := self._aligned.get(fixed := given.fixed or self._reference)) is None:
            raise InputError(f"its transform starts from {fixed}, which is not aligned. Check the `fixed` column.")
        quality = doubt = None
        if scan.kind == target.kind == "image":
            quality, doubt = rigid.judge(rigid.Picture.of(target), rigid.Picture.of(scan), given.transform)
        return self._after(target, "given", given.transform, quality, doubt)

    def _after(
        self, target: Scan, method: Any, transform: rigid.Transform, quality: float | None, doubt: str | None
    ) -> Registration:
        before = target.registration
        assert before is not None
        if before.doubt and not doubt:
            doubt = f"it is aligned through {target.key}, which is doubtful"
        return Registration(method, target.key, (transform @ before.transform).tolist(), quality, doubt)

    def _store(self, scan: Scan, registration: Registration) -> Scan:
        if registration == scan.registration:
            return scan
        transform, voxels = np.array(registration.transform), None
        sampled = Grid(self._grid.shape, transform @ self._grid.affine)
        if not (sampled.matches(scan.grid) and self._grid.matches(scan.grid)):
            check_size(Path(scan.key), (*scan.shape[:-3], *self._grid.shape), scan.stored.dtype.itemsize)
            voxels = write_aligned(scan, transform, self._grid)
        stored = set_registration(scan, registration, voxels)
        self._report.registered.append(scan.key)
        if scan.registration:
            self._moved.add(scan.key)
        if scan.reviewed and (lost := len(stored.boxes) - len(stored.aligned.boxes)):
            self._report.notes.append(
                f"{scan.key}: {lost} boxes lie outside the reference grid, and only on the native."
            )
        return stored
