"""A store as a mapping from keys to scans."""

import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from volgrid.errors import InputError
from volgrid.store import catalog, groups
from volgrid.store.keys import MissingKeyError, is_key
from volgrid.store.records import ScanRecord, StoreRecord
from volgrid.store.scan import Scan
from volgrid.store.session import Session, session_order
from volgrid.store.storage import Storage, storage_at

_NEAR_CANDIDATES = 2000


class Store(Mapping[str, Any]):
    """`store["subject/session/sequence"]` is a `Scan`, and `store["subject/session"]` a `Session`.

    A look-up always sees the latest commit. The list of keys is read once, when first needed.
    """

    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    @property
    def url(self) -> str:
        return self._storage.url

    @property
    def subjects(self) -> list[str]:
        return sorted({key.partition("/")[0] for key in self._keys})

    def sessions(self, subject: str) -> list[Session]:
        """In date order. Those without a date come last, by name."""
        names = catalog.children(self._storage, subject) if is_key(subject, 1) else []
        sessions = [session for name in names if (session := Session(self._storage, f"{subject}/{name}"))]
        if not sessions:
            raise self._missing(subject, "subject", 1)
        return sorted(sessions, key=session_order)

    def __getitem__(self, key: str) -> Any:
        if is_key(key) and (record := groups.read(self._storage, key, ScanRecord)):
            return Scan(self._storage, key, record)
        if is_key(key, 2):
            if session := Session(self._storage, key):
                return session
            raise self._missing(key, "session", 2)
        raise self._missing(key, "scan", 3)

    def __contains__(self, key: object) -> bool:
        if is_key(key, 2):
            return bool(Session(self._storage, str(key)))
        return is_key(key) and self._storage.get(groups.group_file(str(key))) is not None

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401 - a miss must not pay for suggestions

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Store) and other.url == self.url

    def __hash__(self) -> int:
        return hash(self.url)

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self._storage,)

    def _repr_html_(self) -> str:
        from volgrid.report.previews import store_html

        return store_html(self)

    def __repr__(self) -> str:
        return f"Store({self.url!r})"

    @cached_property
    def _keys(self) -> list[str]:
        return catalog.listed_keys(self._storage)

    def _missing(self, key: object, what: str, parts: int) -> MissingKeyError:
        from difflib import get_close_matches

        subject = str(key).partition("/")[0]
        subjects = catalog.children(self._storage, "")
        near = [subject] if subject in subjects else get_close_matches(subject, subjects[:_NEAR_CANDIDATES], cutoff=0.4)
        folders = [folder for folder in catalog.scan_folders(self._storage, near)[:_NEAR_CANDIDATES] if folder != key]
        names = {"/".join(folder.split("/")[:parts]) for folder in folders} - {key}
        close = [name for name in sorted(names) if name.lower() == str(key).lower()]
        close = close or get_close_matches(str(key), sorted(names), cutoff=0.3)
        advice = f"Did you mean {' or '.join(close)}?" if close else "`volgrid ls` shows the keys."
        return MissingKeyError(f"{self.url} has no {what} {key!r}. {advice}")


def open(path_or_url: str | os.PathLike[str]) -> Store:
    """Open the store in a folder or at s3://bucket/prefix. This reads one small file, whatever the store's size."""
    storage = storage_at(path_or_url)
    if not is_store(storage):
        raise InputError(f"{storage.url} is not a volgrid store. Check the path, or make one with `volgrid ingest`.")
    return Store(storage)


def is_store(storage: Storage) -> bool:
    """Refuses a store of a newer format."""
    if (content := storage.get("zarr.json")) is None or (b'"volgrid"' not in content and b'"crc32c":' not in content):
        return False
    groups.decode(content, StoreRecord, f"{storage.url}/zarr.json")
    return True
