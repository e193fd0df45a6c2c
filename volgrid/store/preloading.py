"""A slow store's records in memory, for a job that looks up many scans and changes none."""

from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from typing import Any, NoReturn

from volgrid.background import overlapped
from volgrid.store import catalog, layout
from volgrid.store.keys import subject_of
from volgrid.store.storage import RangeReader, Storage
from volgrid.store.storage.costs import ReadCosts


class PreloadedStorage:
    """Answers as `storage` did when it was first asked. Another process gets `storage` itself."""

    def __init__(self, storage: Storage) -> None:
        self.url = storage.url
        self.real_url = storage.real_url
        self._storage = storage
        self._contents: dict[str, bytes | None] = {}
        self._folders: dict[str, list[str]] = {}
        self._files: dict[str, dict[str, float]] = {}

    def load(self, is_wanted: Callable[[str], bool]) -> None:
        """The catalog, and the records of the subjects that are wanted, in a few rounds of requests."""
        keys = [key for key in catalog.listed_keys(self) if is_wanted(subject_of(key))]
        subjects = set(map(subject_of, keys))
        self._know_folders(keys)
        packed = catalog.settled_records(self, subjects)
        names = [*keys, *subjects]
        self._contents |= {layout.group_file(name): packed[name] for name in names if name in packed}
        others = [layout.group_file(name) for name in names if name not in packed]
        self._contents |= zip(others, overlapped(self._storage.get, others, self.costs.at_once), strict=True)

    def _know_folders(self, keys: Collection[str]) -> None:
        inside = defaultdict[str, dict[str, None]](dict)
        for key in keys:
            subject, session, sequence = key.split("/")
            inside[subject][session] = None
            inside[f"{subject}/{session}"][sequence] = None
        self._folders |= {folder: list(names) for folder, names in inside.items()}

    @property
    def costs(self) -> ReadCosts:
        return self._storage.costs

    def get(self, name: str) -> bytes | None:
        if name in self._contents:
            return self._contents[name]
        content = self._storage.get(name)
        if name.startswith(catalog.FOLDER):
            self._contents[name] = content
            if content is None:  # a writer has replaced it, so the catalog's files must be listed again
                self._files.pop(catalog.FOLDER, None)
        return content

    def ranges(self, name: str) -> AbstractContextManager[RangeReader]:
        return self._storage.ranges(name)

    def folders(self, folder: str) -> list[str]:
        if folder in self._folders:
            return self._folders[folder]
        return self._storage.folders(folder)

    def files(self, folder: str) -> dict[str, float]:
        if folder not in self._files:
            self._files[folder] = self._storage.files(folder)
        return self._files[folder]

    def _refuse(self, name: str, *_: object) -> NoReturn:
        raise RuntimeError(f"{self.url}/{name}: a preloaded store is only for reading.")

    put = copy = update = delete = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return _itself, (self._storage,)


def _itself(storage: Storage) -> Storage:
    return storage
