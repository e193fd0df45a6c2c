"""The job that aligns one subject's scans to its reference grid. Running it twice does no harm."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from volgrid.errors import InputError, VolgridError
from volgrid.formats.scans.itk import read_transform
from volgrid.formats.scans.volume import check_size
from volgrid.geometry import Grid
from volgrid.ingest import reference_choice as targets
from volgrid.ingest import rigid
from volgrid.ingest.options import Location
from volgrid.ingest.plan import FoundScan, Report
from volgrid.store import Scan, Store, alignment
from volgrid.store.alignment import after, lost_header_fault
from volgrid.store.fields import STILL, Registration
from volgrid.store.keys import checked_key, sequence_of, session_of, subject_of


class Given(NamedTuple):
    """A transform from the scan `fixed`, or from the reference if that is None."""

    transform: rigid.Transform
    fixed: str | None


def given_transforms(found: Sequence[FoundScan], files: Mapping[str, Location]) -> dict[str, Given]:
    given = {scan.key: Given(read_transform(scan.transform), scan.fixed) for scan in found if scan.transform}
    return given | {checked_key(key, "--transform"): Given(read_transform(Path(files[key])), None) for key in files}


def jobs(
    store: Store, subjects: Sequence[str], reference: str | None, given: Mapping[str, Given], *, again: bool
) -> dict[str, Callable[[], Report]]:
    """A whole key as `reference` counts only for its own subject.

    `again` finds transforms anew, except those that a user has accepted or undone.
    """
    by_subject: dict[str, dict[str, Given]] = {subject: {} for subject in subjects}
    for key, transform in given.items():
        by_subject.setdefault(subject_of(key), {})[key] = transform
    owner = None
    if reference and reference.count("/") == 2:
        owner = subject_of(store[reference].key)  # the look-up refuses a key that is not there
    return {
        subject: partial(align_subject, store, subject, reference if owner in (None, subject) else None, own, again)
        for subject, own in by_subject.items()
    }


def align_subject(store: Store, subject: str, asked: str | None, given: Mapping[str, Given], again: bool) -> Report:
    report = Report()
    alignment.settle(store, subject)
    scans = [scan for session in store.sessions(subject) for scan in session.values()]
    if unknown := sorted(given.keys() - {scan.key for scan in scans}):
        raise InputError(f"a transform is given for {unknown[0]}, which is not in the store. Check the key.")
    _report_unoriented(store, [scan for scan in scans if not scan.grid.oriented], report)
    scans = [scan for scan in scans if scan.grid.oriented]
    if not scans:
        return report
    chosen = targets.choose_reference(scans, asked, {key: entry.fixed for key, entry in given.items()})
    reference, grid = alignment.fix_reference(chosen)
    if asked and reference != chosen.key:
        raise InputError(f"its reference was fixed as {reference}. Use a new store for another.")
    _SubjectAligner(reference, grid, given, again, report).align(scans)
    report.registered += [key for key in alignment.settle(store, subject) if key not in report.registered]
    return report


def _report_unoriented(store: Store, scans: Sequence[Scan], report: Report) -> None:
    for mask in scans:
        image = store.get(mask.mask_of) if mask.mask_of else None
        if image is None:
            continue
        if fault := lost_header_fault(mask, image):
            report.failed.append(f"{mask.key}: not registered: {fault}")
    if scans:
        keys = ", ".join(scan.key for scan in scans[:3])
        report.notes.append(f"{keys}: without an orientation there is nothing to register by.")


class _SubjectAligner:
    def __init__(self, reference: str, grid: Grid, given: Mapping[str, Given], again: bool, report: Report) -> None:
        self._given, self._again, self._report = given, again, report
        self._reference, self._grid = reference, grid
        self._aligned: dict[str, Scan] = {}

    def align(self, scans: list[Scan]) -> None:
        """Each scan's transform is its target's, followed by its own from that target."""
        waiting = sorted(scans, key=self._turn)
        while waiting:
            keys = {scan.key for scan in waiting}
            scan = next((scan for scan in waiting if self._waits_for(scan) not in keys), waiting[0])
            waiting.remove(scan)
            try:
                registration = self._registration(scan)
                self._aligned[scan.key] = self._store(scan, registration)
            except (VolgridError, OSError) as error:
                self._report.failed.append(f"{scan.key}: not registered: {error}")
                continue
            if registration.doubt:
                self._report.doubtful[scan.key] = registration.doubt

    def _turn(self, scan: Scan) -> tuple[float, ...]:
        """What is settled goes first; then, in each visit, the reference's sequence; masks go last."""
        settled = scan.registration is not None and scan.registration.method != "follows"
        other_sequence = sequence_of(scan.key) != sequence_of(self._reference)
        is_mask = scan.kind == "mask" and scan.key not in self._given and scan.key != self._reference
        return is_mask, not settled, scan.key != self._reference, other_sequence, *targets.preference(scan)

    def _waits_for(self, scan: Scan) -> str | None:
        if scan.key in self._given:
            return self._given[scan.key].fixed
        through = scan.registration.fixed if scan.registration else None
        return scan.mask_of or (None if through == scan.key else through)

    def _registration(self, scan: Scan) -> Registration:
        aligned = list(self._aligned.values())
        old = scan.registration
        if scan.key in self._given:
            return self._from_given(scan, self._given[scan.key])
        if old and self._stands(old):
            target = self._aligned.get(old.fixed)
            return after(target, old) if target else old
        if scan.key == self._reference and (scan.kind == "mask" or not any(s.kind == "image" for s in aligned)):
            return Registration("reference", scan.key, STILL)
        if scan.kind == "mask":
            target, doubt = targets.mask_target(scan, aligned)
            if target is None:
                raise InputError("no aligned image is known to be its scan. Name one in a manifest's mask_of column.")
            if fault := lost_header_fault(scan, target):
                raise InputError(fault)
            return after(target, Registration("follows", target.key, STILL, doubt=doubt))
        target = targets.image_target(scan, aligned)
        if target is None:
            if scan.grid.matches(self._grid):
                return Registration("shared-grid", scan.key, STILL)
            raise InputError(f"the reference {self._reference} is no image to compare it with. Give it a transform.")
        return after(target, self._found(scan, target))

    def _stands(self, old: Registration) -> bool:
        """A mask is placed anew each time. A transform that was found is found again only on request."""
        if old.method == "follows":
            return False
        return old.decided or not self._again or old.method not in ("rigid", "headers")

    def _found(self, scan: Scan, target: Scan) -> Registration:
        """The headers stand unless a transform is shown to be better. Between visits, nothing vouches for headers."""
        shared = scan.grid.matches(target.grid)
        together = session_of(scan.key) == session_of(target.key)
        fixed, moving = rigid.ComparedVolume.of(target), rigid.ComparedVolume.of(scan)
        as_placed = rigid.judge(fixed, moving, np.eye(4))
        if shared and together:
            return Registration("shared-grid", target.key, STILL, as_placed.quality)
        one_modality = len({scan.modality, target.modality} - {None}) < 2
        verdict = rigid.improve(fixed, moving, as_placed, same_visit=together, same_modality=one_modality)
        found = verdict.transform.tolist()
        if verdict.objection is None:
            return Registration("rigid", target.key, STILL, verdict.quality, found=found)
        if verdict.agrees and shared:
            return Registration("shared-grid", target.key, STILL, as_placed.quality)
        vouched = verdict.agrees or as_placed.doubt is None or (together and as_placed.overlap > 0)
        if vouched:
            self._report.headers_kept[scan.key] = verdict.objection
        doubt = None if vouched else f"its headers are kept, since {verdict.objection}"
        return Registration("headers", target.key, STILL, as_placed.quality, doubt, found)

    def _from_given(self, scan: Scan, given: Given) -> Registration:
        fixed = given.fixed or self._reference
        target = self._aligned.get(fixed)
        if target is None:
            raise InputError(f"its transform starts from {fixed}, which is not aligned. Check the `fixed` column.")
        old = scan.registration
        if old and old.decided and old.found and np.allclose(old.found, given.transform):
            return after(target, old)
        quality = doubt = None
        if scan.kind == target.kind == "image":
            quality, *_, doubt = rigid.judge(
                rigid.ComparedVolume.of(target), rigid.ComparedVolume.of(scan), given.transform
            )
        return after(target, Registration("given", target.key, STILL, quality, doubt, given.transform.tolist()))

    def _store(self, scan: Scan, registration: Registration) -> Scan:
        if registration == scan.registration:
            return scan
        check_size(Path(scan.key), (*scan.shape[:-3], *self._grid.shape), scan.stored.dtype.itemsize)
        stored = alignment.set_registration(scan, registration, self._grid)
        self._report.registered.append(scan.key)
        lost = len(stored.boxes) - len(stored.aligned.boxes) if scan.reviewed else 0
        if lost:
            self._report.notes.append(
                f"{scan.key}: {lost} boxes lie outside the reference grid, and only on the native."
            )
        return stored
