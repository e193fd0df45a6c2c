"""Keeps apart the patients who have one name in different folders, such as those of splits or of sites."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from volgrid.ingest.layouts.splits import folders_of, names_a_site, split_of
from volgrid.ingest.plan import FoundScan, Report, make_key
from volgrid.store.keys import subject_of

Place = TypeVar("Place")
Sources = tuple[str, ...]


def with_splits_apart(root: Path, found: list[FoundScan]) -> list[FoundScan]:
    """Where several splits use one name for a subject, each gets its split in front, as `train_1` and `test_1` do."""
    splits = [split_of(folders_of(root, scan.paths[0]).groups) for scan in found]
    by_subject = _places_by_subject(found, splits)
    named = []
    for scan, split in zip(found, splits, strict=True):
        is_shared = len(by_subject[subject_of(scan.key)]) > 1
        named.append(replace(scan, key=f"{split}_{scan.key}") if split and is_shared else scan)
    return named


def with_sources_apart(root: Path, found: list[FoundScan], report: Report) -> list[FoundScan]:
    """Where several sites use one name for a subject, each gets its site in front.

    Under other folders, such as those of scanners or of visits, it may be one patient or several. Its scans then fail.
    """
    sources = [folders_of(root, scan.paths[0]).sources for scan in found]
    by_subject = _places_by_subject(found, sources)
    named = []
    for scan, own in zip(found, sources, strict=True):
        subject, session, sequence = scan.key.split("/")
        places = by_subject[subject]
        if len(places) == 1:
            named.append(scan)
        elif len(set(map(_sites, places))) == len(places):
            named.append(replace(scan, key=make_key("_".join([*own, subject]), session, sequence)))
        else:
            _refuse(scan, places, report)
    return named


def of_one_site(root: Path, found: list[FoundScan], report: Report) -> list[FoundScan]:
    """Refuses a name that several sites use. In layouts such as BIDS, tables refer to it, so it cannot be changed."""
    by_subject = _places_by_subject(found, [_sites(folders_of(root, scan.paths[0]).sources) for scan in found])
    kept = []
    for scan in found:
        sites = by_subject[subject_of(scan.key)] - {()}
        if len(sites) > 1:
            _refuse(scan, sites, report)
        else:
            kept.append(scan)
    return kept


def _places_by_subject(found: Sequence[FoundScan], places: Sequence[Place]) -> dict[str, set[Place]]:
    """`places` has one for each scan."""
    by_subject = defaultdict[str, set[Place]](set)
    for scan, place in zip(found, places, strict=True):
        by_subject[subject_of(scan.key)].add(place)
    return by_subject


def _sites(sources: Sources) -> Sources:
    return tuple(filter(names_a_site, sources))


def _refuse(scan: FoundScan, places: set[Sources], report: Report) -> None:
    folders = " and ".join(sorted("/".join(place) or "." for place in places))
    report.failed.append(
        f"{scan.paths[0]}: not stored, since {subject_of(scan.key)} is in {folders}, and may be one patient or "
        "several. List the files in a manifest, with their subjects and sessions."
    )
