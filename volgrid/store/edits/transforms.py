"""Gives scans their registrations, and carries a change of one on to the scans that are aligned through it."""

from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from volgrid.errors import InputError
from volgrid.geometry.grid import Grid
from volgrid.store import catalog, commits, layout
from volgrid.store.edits.copies import write_aligned
from volgrid.store.fields import STILL, THROUGH, PlainGrid, Registration
from volgrid.store.keys import session_of, subject_of
from volgrid.store.misplacement import REGISTER, lost_header
from volgrid.store.records import ScanRecord, SubjectRecord, Voxels
from volgrid.store.scan import Scan
from volgrid.store.storage import Storage


def reference_grid(storage: Storage, subject: str) -> Grid | None:
    record = layout.read(storage, subject, SubjectRecord)
    return record.reference.grid.build() if record and record.reference else None


def after(target: Scan, registration: Registration) -> Registration:
    """With the whole transform: that of `target`, and then its own step unless the headers stand."""
    before, doubt = target.registration, registration.doubt
    assert before is not None
    step = registration.found if registration.method in ("rigid", "given") and registration.found else STILL
    own = None if doubt and doubt.startswith(THROUGH) else doubt
    through = None if before.sure else f"{THROUGH} {target.key}, which is doubtful"
    # A given transform is sure despite its own doubt, so that must not hide the doubt of its target.
    doubt = (through or own) if registration.method == "given" else (own or through)
    transform = (np.array(step) @ before.transform).tolist()
    return replace(registration, fixed=target.key, transform=transform, doubt=doubt, withheld=before.withheld)


def aligned_copy(scan: Scan, registration: Registration, grid: Grid) -> Voxels | None:
    """Written for the caller to commit. None if the scan lies on the reference `grid` as it is."""
    transform = np.array(registration.transform)
    if grid.matches(scan.grid) and Grid(grid.shape, transform @ grid.affine).matches(scan.grid):
        return None
    return write_aligned(scan, transform, grid)


def set_registration(scan: Scan, registration: Registration | None, grid: Grid) -> Scan:
    """Its aligned copy is made again only if the scan moves."""
    if registration == (old := scan.registration):
        return scan

    def attempt() -> Scan:
        aligned = scan._record.aligned if registration else None
        if registration and not (old and np.allclose(old.transform, registration.transform, rtol=0, atol=1e-9)):
            aligned = aligned_copy(scan, registration, grid)

        def change(latest: ScanRecord) -> ScanRecord:
            commits.require_link(scan._storage, scan.key, registration.fixed if registration else None)
            return replace(latest, registration=registration, aligned=aligned)

        return Scan(scan._storage, scan.key, commits.amend(scan._storage, scan.key, scan._record.origin.digest, change))

    return commits.retried(attempt)


def follow(mask: Scan, scans: Mapping[str, Scan], grid: Grid) -> Scan:
    """A mask goes where its scan has gone: the one that it names, or else an image of its session on its grid."""
    own = mask.registration
    if own and own.method != "follows":
        return mask
    beside = (one for one in scans.values() if one.kind == "image" and session_of(one.key) == session_of(mask.key))
    leader = scans.get(mask.mask_of or (own.fixed if own else ""))
    leader = leader or next((one for one in beside if one.registration and one.grid.matches(mask.grid)), None)
    if leader is None or not mask.grid.oriented:
        return mask
    if leader.registration is None or (mask.kind == "mask" and lost_header(mask.grid, leader.grid)):
        return set_registration(mask, None, grid)
    doubt = own.doubt if own and not mask.mask_of else None
    return set_registration(mask, after(leader, Registration("follows", leader.key, STILL, doubt=doubt)), grid)


def settle(storage: Storage, subject: str, *, followers_only: bool = False) -> list[str]:
    """Brings each transform of a subject into step with the one that it starts from. Returns the keys that changed."""
    if (grid := reference_grid(storage, subject)) is None:
        return []
    scans = _scans(storage, subject) if followers_only else _with_steps(_scans(storage, subject), grid)
    before, seen = dict(scans), set[str]()

    def visit(key: str | None) -> None:
        if key is None or key in seen or key not in scans:
            return
        seen.add(key)
        scan, own = scans[key], scans[key].registration
        visit(scan.mask_of)
        visit(own.fixed if own else None)
        if (own is None and scan.kind == "mask") or (own and own.method == "follows"):
            scans[key] = follow(scan, scans, grid)
        elif own and not followers_only:
            own = replace(own, method="headers") if own.withheld and _is_doubted(own) else own
            if (target := scans.get(own.fixed)) and target.key != key and target.registration:
                scans[key] = set_registration(scan, after(target, own), grid)
            elif own.found:
                transform = own.transform
                if own.method in ("rigid", "given"):
                    transform = own.found
                elif own.method == "headers":
                    transform = STILL
                scans[key] = set_registration(scan, replace(own, transform=transform, withheld=False), grid)

    for key in sorted(scans, key=lambda key: scans[key].kind == "mask"):
        visit(key)
    return [key for key in scans if scans[key] is not before[key]]


def decide(scan: Scan, *, accept: bool) -> list[str]:
    """Uses the transform that was found or given for a scan, or else its header. Returns the keys that changed."""
    storage, subject = scan._storage, subject_of(scan.key)
    if scan.registration is None or (grid := reference_grid(storage, subject)) is None:
        raise InputError(f"{scan.key} has no transform. {REGISTER}")
    if scan.registration.method == "follows":
        raise InputError(
            f"{scan.key} has no transform of its own: it follows {scan.registration.fixed}. Name that scan."
        )
    scans = _with_steps(_scans(storage, subject), grid)
    own = scans[scan.key].registration
    assert own is not None
    if np.allclose(own.found or STILL, STILL):
        decided = replace(own, doubt=None, decided=True)
    else:
        method = own.method
        if not accept:
            method = "headers"
        elif method == "headers":
            method = "rigid"
        decided = replace(own, method=method, doubt=None, decided=True)
    set_registration(scans[scan.key], decided, grid)
    return sorted({scan.key, *settle(storage, subject)})


def copy_grid(mask: Scan, image: Scan) -> None:
    """Gives a mask whose header was lost the grid of its scan. Its copies on other grids are dropped."""

    def change(latest: ScanRecord) -> ScanRecord:
        native = replace(latest.native, grid=PlainGrid.of(image.grid))
        drawn = latest.annotations and replace(latest.annotations, grid=native.grid)
        source = image._record.origin
        origin = replace(latest.origin, unit_mm=source.unit_mm, space=source.space, forms=source.forms)
        latest = replace(latest, native=native, origin=origin, annotations=drawn)
        return replace(latest, registration=None, aligned=None, coarse=None)

    commits.amend(mask._storage, mask.key, mask._record.origin.digest, change)


def _scans(storage: Storage, subject: str) -> dict[str, Scan]:
    return {key: Scan(storage, key, record) for key, record in catalog.subject_records(storage, [subject]).items()}


def _is_doubted(registration: Registration) -> bool:
    return registration.method == "rigid" and not (registration.doubt or THROUGH).startswith(THROUGH)


def _with_steps(scans: dict[str, Scan], grid: Grid) -> dict[str, Scan]:
    """Formats 1 and 2 kept only whole transforms. Each scan's own step is stored before any of those changes."""
    for key, scan in scans.items():
        if (own := scan.registration) and own.method in ("rigid", "given") and own.found is None:
            target = scans[own.fixed].registration if own.fixed != key and own.fixed in scans else None
            step = np.array(own.transform) @ np.linalg.inv(target.transform if target else STILL)
            scans[key] = set_registration(
                scan, replace(own, fixed=own.fixed if target else key, found=step.tolist()), grid
            )
    return scans
