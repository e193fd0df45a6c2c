"""The part of a store that a check reads, and that a repair may change.

With `--subjects` or `--where`, `check` reads only those scans, and the records of their sessions and subjects.
`--repair` then mends and removes nothing of any other scan. `--where` needs the list of keys, so if that is damaged,
repair the whole store.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from volgrid.errors import DamageError, InputError
from volgrid.store import catalog
from volgrid.store.keys import subject_of
from volgrid.store.mapping import Store
from volgrid.store.storage import Storage
from volgrid.store.subset import Subset, matching_subjects


@dataclass(frozen=True, slots=True)
class CheckScope:
    """Some `subjects`, with all that their folders hold or only some `keys`. Without either, the whole store."""

    subjects: frozenset[str] | None = None
    keys: frozenset[str] | None = None

    @classmethod
    def of(cls, store: Store, subset: Subset) -> "CheckScope":
        if subset.where:
            keys = subset.require_keys(store)
            return cls(frozenset(map(subject_of, keys)), frozenset(keys))
        if subset.subjects is None:
            return cls()
        # A subject counts if its folder or the catalog has it, since either may be what is damaged.
        known = set(catalog.children(store._storage, ""))
        with suppress(DamageError):
            known.update(store.subjects)
        subjects = matching_subjects(subset.subjects, known, store.url)
        if not subjects:
            raise InputError(f"{store.url}: no subject is selected. Check --subjects against `volgrid ls`.")
        return cls(frozenset(subjects))

    @property
    def is_whole(self) -> bool:
        return self.subjects is None

    def subjects_in(self, storage: Storage) -> list[str]:
        return catalog.children(storage, "") if self.subjects is None else sorted(self.subjects)

    def among(self, keys: Iterable[str]) -> list[str]:
        return [key for key in keys if key in self]

    def __contains__(self, key: object) -> bool:
        if self.keys is not None:
            return key in self.keys
        return self.subjects is None or subject_of(str(key)) in self.subjects
