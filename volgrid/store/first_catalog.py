"""Reads the catalog of a format 1 store: files of keys, each named by its SHA-256 and by how sure its keys are."""

import hashlib
from collections.abc import Iterable

from volgrid.errors import DamageError
from volgrid.store.groups import REPAIR
from volgrid.store.storage import Storage


def files(names: Iterable[str]) -> list[str]:
    return [name for name in names if name.endswith((".stored", ".announced"))]


def read(storage: Storage, folder: str, names: Iterable[str]) -> tuple[set[str], set[str]]:
    """The keys that were stored, and those that were only announced."""
    stored, announced = set[str](), set[str]()
    for name in files(names):
        if (content := storage.get(f"{folder}/{name}")) is None:
            raise FileNotFoundError(name)
        if not name.startswith(hashlib.sha256(content).hexdigest()[:32]):
            raise DamageError(f"{storage.url}/{folder}/{name} is damaged. {REPAIR}")
        (stored if name.endswith(".stored") else announced).update(content.decode().split())
    return stored, announced - stored
