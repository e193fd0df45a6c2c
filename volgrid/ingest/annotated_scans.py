"""Finds the stored scans that an annotation file speaks of."""

from collections import defaultdict
from collections.abc import Iterable

from volgrid.errors import InputError
from volgrid.formats.findings import AnnotationFile
from volgrid.formats.scans import split_name
from volgrid.ingest.layouts.plain import fastmri_key
from volgrid.ingest.plan import Report
from volgrid.store import Scan, Store
from volgrid.store.keys import MissingKeyError, checked_key


def annotated_scans(store: Store, findings: AnnotationFile, key: str | None, report: Report) -> dict[str, Scan]:
    """By the file's name for each. A public table's other scans are counted, and any other wrong name is an error."""
    failed, scans = {found.key for found in report.found} - set(report.stored), dict[str, Scan]()
    keys = _public_keys(store, findings, report) if findings.public else {}
    for name, place in findings.reviewed.items():
        if findings.public:
            if keys.get(name) not in store:
                continue
        elif name in findings.grids:
            keys[name] = _rendered_key(store, findings, name, key, report)
        else:
            keys[name] = checked_key(name, place) if name else key or _key_beside(findings, report)
        try:
            scans |= {} if keys[name] in failed else {name: store[keys[name]]}
        except MissingKeyError as error:
            raise InputError(f"{place}: {error} No annotation was stored.") from None
    if absent := len(findings.reviewed) - len(scans):
        report.notes.append(
            f"{findings.path}: {absent:,} of the {len(findings.reviewed):,} scans named are not stored."
        )
    return scans


def _public_keys(store: Store, findings: AnnotationFile, report: Report) -> dict[str, str]:
    """By the name of the scan's file, in this ingest or as a part of a stored key."""
    by_file = {split_name(found.paths[0])[0]: found.key for found in report.found if found.kind == "image"}
    if findings.public == "fastMRI+":
        return {name: fastmri_key(name) for name in findings.reviewed} | by_file
    by_part = defaultdict[str, list[str]](list)
    for key in store.select(kind="image"):
        for part in set(key.split("/")) & findings.reviewed.keys():
            by_part[part].append(key)
    return {
        name: _only(keys, findings.reviewed[name]) for name, keys in by_part.items() if name not in by_file
    } | by_file


def _key_beside(findings: AnnotationFile, report: Report) -> str:
    """This ingest's only image in the file's folder, or its only image."""
    images = [found for found in report.found if found.kind == "image"]
    beside = [found for found in images if findings.path.parent in found.paths[0].parents]
    return _only((found.key for found in beside or images), str(findings.path))


def _rendered_key(store: Store, findings: AnnotationFile, name: str, key: str | None, report: Report) -> str:
    """The scan that frames show, which must have the grid of their view."""
    grid, place = findings.grids[name], findings.reviewed[name]
    if name in store or key:
        key = name if name in store else key
    else:
        images = [found.key for found in report.found if found.kind == "image"] or store.select(kind="image")
        key = _only((image for image in images if image in store and store[image].grid.matches(grid)), place)
    assert key is not None
    if key in store and not store[key].grid.matches(grid):
        raise InputError(
            f"{place}: its frames show {grid}, but {key} is {store[key].grid}. Annotate frames of the native scan, "
            "rendered without --aligned."
        )
    return key


def _only(keys: Iterable[str], place: str) -> str:
    if len(found := list(keys)) != 1:
        could = f"It could be {' or '.join(found[:3])}. " if found else ""
        raise InputError(f"{place}: it does not say which scan it is of. {could}Name the scan with --key.")
    return found[0]
