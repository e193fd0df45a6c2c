"""Finds, by reading alone, what an ingest need not do again."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any, NamedTuple

from volgrid.ingest.masks import are_tied
from volgrid.ingest.plan import FoundScan
from volgrid.ingest.storing import is_current
from volgrid.store import catalog
from volgrid.store.keys import subject_of
from volgrid.store.storage import Storage


class Unchanged(NamedTuple):
    """The `keys` that need no storing, and the `subjects` whose masks need no tying either."""

    keys: set[str]
    subjects: set[str]


def find_unchanged(pool: Executor, storage: Storage, found: Sequence[FoundScan]) -> Unchanged:
    """Threads pay only where the store is remote."""
    by_subject, unchanged = defaultdict[str, list[FoundScan]](list), Unchanged(set(), set())
    for scan in found:
        by_subject[subject_of(scan.key)].append(scan)
    each: Any = pool.map if "://" in storage.url else map
    for keys, subjects in each(partial(_of_subject, storage), by_subject, by_subject.values()):
        unchanged.keys.update(keys)
        unchanged.subjects.update(subjects)
    return unchanged


def _of_subject(storage: Storage, subject: str, found: list[FoundScan]) -> Unchanged:
    """A mask that is not linked to the scan that it names is not current: that scan may be stored by this ingest."""
    records = catalog.subject_records(storage, [subject])
    keys = {
        scan.key
        for scan in found
        if (old := records.get(scan.key)) and scan.mask_of in (None, old.mask_of) and is_current(storage, scan, old)
    }
    return Unchanged(keys, {subject} if len(keys) == len(found) and are_tied(records) else set())
