"""The list of a store's keys, as files that are only ever added. A look-up by key never comes here.

A writer announces its keys before it commits any, and confirms those that it stored. A key that is announced and not
confirmed is looked up, so the list is right even while a writer runs or after one is killed.
"""

import hashlib
from collections.abc import Iterable

from volgrid.errors import DamageError
from volgrid.store.groups import group_file
from volgrid.store.keys import is_part
from volgrid.store.storage import Storage

_FOLDER = "_volgrid/catalog"


def announce(storage: Storage, keys: Iterable[str]) -> None:
    _add(storage, keys, "announced")


def confirm(storage: Storage, keys: Iterable[str]) -> None:
    _add(storage, keys, "stored")


def listed_keys(storage: Storage) -> list[str]:
    while True:
        names = storage.files(_FOLDER)
        stored = {name for name in names if name.endswith(".stored")}
        announced = [name for name in names if name.endswith(".announced") and f"{name[:-10]}.stored" not in stored]
        if not stored and not announced:
            return walk_keys(storage)
        try:
            keys = {key for name in stored for key in _read(storage, name)}
            unsure = {key for name in announced for key in _read(storage, name)} - keys
        except FileNotFoundError:  # a rebuild has merged it into a new file
            continue
        return sorted(keys | {key for key in unsure if storage.get(group_file(key)) is not None})


def children(storage: Storage, folder: str) -> list[str]:
    return sorted(filter(is_part, storage.folders(folder)))


def scan_folders(storage: Storage, subjects: Iterable[str]) -> list[str]:
    """Where scans may be. A folder without a zarr.json holds one that was never committed."""
    sessions = [f"{subject}/{session}" for subject in subjects for session in children(storage, subject)]
    return [f"{session}/{sequence}" for session in sessions for sequence in children(storage, session)]


def walk_keys(storage: Storage) -> list[str]:
    """The keys, from the scans themselves."""
    folders = scan_folders(storage, children(storage, ""))
    return sorted(key for key in folders if storage.get(group_file(key)) is not None)


def rebuild(storage: Storage) -> None:
    """Merge the files into one. An announcement of a key that is absent stays: its writer may still be running."""
    old, present = storage.files(_FOLDER), set(walk_keys(storage))
    new = _add(storage, present, "stored")
    for name in old.keys() - {new}:
        if name.endswith(".stored") or (name.endswith(".announced") and not _awaited(storage, name, present)):
            storage.delete(f"{_FOLDER}/{name}")


def _add(storage: Storage, keys: Iterable[str], state: str) -> str:
    content = "".join(f"{key}\n" for key in sorted(keys)).encode()
    name = f"{_digest(content)}.{state}"
    if content and storage.get(f"{_FOLDER}/{name}") != content:
        storage.put(f"{_FOLDER}/{name}", content)
    return name


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _awaited(storage: Storage, name: str, present: set[str]) -> bool:
    try:
        return not present.issuperset(_read(storage, name))
    except (DamageError, FileNotFoundError):
        return False


def _read(storage: Storage, name: str) -> list[str]:
    if (content := storage.get(f"{_FOLDER}/{name}")) is None:
        raise FileNotFoundError(name)
    if not name.startswith(_digest(content)):
        raise DamageError(f"{storage.url}/{_FOLDER}/{name} is damaged. Run `volgrid check --repair` on the store.")
    return content.decode().split()
