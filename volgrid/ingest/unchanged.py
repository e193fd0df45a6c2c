"""Finds, by reading alone, what an ingest need not do again."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple

from volgrid.ingest.masks import are_tied
from volgrid.ingest.plan import FoundScan
from volgrid.ingest.storing import is_current
from volgrid.store import Store
from volgrid.store.keys import subject_of
from volgrid.store.listing import subject_scans


class Unchanged(NamedTuple):
    """The `keys` that need no storing, and the `subjects` whose masks need no tying either."""

    keys: set[str]
    subjects: set[str]


def find_unchanged(pool: Executor, store: Store, found: Sequence[FoundScan]) -> Unchanged:
    by_subject = defaultdict[str, list[FoundScan]](list)
    for scan in found:
        by_subject[subject_of(scan.key)].append(scan)
    if "://" in store.url:  # threads pay only where the store is remote
        parts = pool.map(partial(_of_subject, store), by_subject, by_subject.values())
    else:
        parts = (_of_subject(store, subject, scans) for subject, scans in by_subject.items())
    unchanged = Unchanged(set(), set())
    for part in parts:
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
