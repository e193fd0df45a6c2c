"""The scans that a viewer lists and serves: all of a store's, or those that `--subjects` and `--where` choose."""

from collections.abc import Mapping

from volgrid.errors import DamageError, InputError
from volgrid.store import Scan, Store
from volgrid.store.fields import Value
from volgrid.store.keys import checked_key, natural_order, session_of
from volgrid.store.listing import listed_fields, refresh_keys
from volgrid.store.subset import Subset


class ServedScans:
    """The viewer reaches the store only through this."""

    def __init__(self, store: Store, subset: Subset) -> None:
        self._store = store
        self._subset = subset
        self._chosen = set(subset.require_keys(store)) if subset else None

    def __contains__(self, key: str) -> bool:
        return self.is_chosen(key) and key in self._store

    def __getitem__(self, key: str) -> Scan:
        key = checked_key(key, "KEY")
        if not self.is_chosen(key):
            raise InputError(f"{key} is not among the selected scans. Check it against --subjects and --where.")
        return self._store[key]

    def is_chosen(self, key: str) -> bool:
        return self._chosen is None or key in self._chosen

    def listing(self) -> list[tuple[str, Mapping[str, Value]]]:
        """Each key with its kind, modality and metadata. No scan's own record is read."""
        if self._subset:  # scans may have been written since they were last chosen
            refresh_keys(self._store)
            self._chosen = set(self._subset.keys(self._store))
        fields = listed_fields(self._store)
        keys = sorted(filter(self.is_chosen, fields), key=lambda key: list(map(natural_order, key.split("/"))))
        return [(key, fields[key]) for key in keys]

    def visit_of(self, scan: Scan) -> list[Scan]:
        """The scans of its session."""
        try:
            visit = list(self._store[session_of(scan.key)].values())
        except DamageError:  # another scan's damage is told when that one is opened
            return [scan]
        return [one for one in visit if self.is_chosen(one.key)]
