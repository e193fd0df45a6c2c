"""Carries a naming of sequences out."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from volgrid.store import catalog
from volgrid.store.edits import removal
from volgrid.store.keys import subject_of
from volgrid.store.naming import Nameable, Naming
from volgrid.store.storage import Storage


def nameable(storage: Storage, keys: Iterable[str], coming: Mapping[str, Any] | None = None) -> dict[str, Nameable]:
    """All scans of those keys' subjects, and any that are `coming`, which have a kind, a modality and a mask_of too."""
    scans: dict[str, Any] = {**(coming or {}), **catalog.subject_records(storage, map(subject_of, keys))}
    for key, new_key in removal.leaving(storage).items():
        if key in scans and new_key:  # an interrupted rename's copy is not in the way of finishing it
            scans.pop(new_key, None)
    return {key: Nameable(scan.kind, scans.get(scan.mask_of, scan).modality) for key, scan in scans.items()}


def apply(storage: Storage, naming: Naming) -> None:
    by_subject = defaultdict[str, dict[str, str]](dict)
    for key, new_key in naming.renamed.items():
        by_subject[subject_of(key)][key] = new_key
    for moves in by_subject.values():
        removal.move(storage, moves)
