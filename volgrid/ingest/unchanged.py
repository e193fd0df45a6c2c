"""Finds, by reading alone, what an ingest need not do again."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from volgrid.ingest.masks import are_tied
from volgrid.ingest.plan import FoundScan
from volgrid.ingest.storing import is_current
from volgrid.store import Store
from volgrid.store.keys import subject_of
from volgrid.store.listing import preloaded, subject_scans


class Unchanged(NamedTuple):
    """The `keys` that need no storing, and the `subjects` whose masks need no tying either."""

    keys: set[str]
    subjects: set[str]


def find_unchanged(store: Store, found: Sequence[FoundScan]) -> Unchanged:
    by_subject = defaultdict[str, list[FoundScan]](list)
    for scan in found:
        by_subject[subject_of(scan.key)].append(scan)
    known = preloaded(store, by_subject) if by_subject else store
    unchanged = Unchanged(set(), set())
    for subject, scans in by_subject.items():
        part = _of_subject(known, subject, scans)
        unchanged.keys.update(part.keys)
        unchanged.subjects.update(part.subjects)
    return unchanged


def _of_subject(store: Store, subject: str, found: list[FoundScan]) -> Unchanged:
    stored = subject_scans(store, subject)
    keys = set()
    for scan in found:
        present = stored.get(scan.key)
        # A mask that is not linked to the scan that it names is not current: this ingest may store that scan.
        if present is not None and scan.mask_of in (None, present.mask_of) and is_current(scan, present):
            keys.add(scan.key)
    is_settled = len(keys) == len(found) and are_tied(stored)
    return Unchanged(keys, {subject} if is_settled else set())
