"""Carries a naming of sequences out."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping

from volgrid.store import catalog
from volgrid.store.edits import removal
from volgrid.store.keys import subject_of
from volgrid.store.naming_rules import Nameable, Naming, Rules, plan
from volgrid.store.storage import Storage


def name_sequences(
    storage: Storage,
    subjects: Iterable[str],
    rules: Rules,
    *,
    dry_run: bool,
    chosen: Container[str] | None = None,
    coming: Mapping[str, Nameable] | None = None,
) -> Naming:
    """Of the `chosen` scans of those subjects, or of all. A dry run may count on scans that are still `coming`."""
    naming = plan(_nameable(storage, subjects, coming or {}), rules, chosen)
    if dry_run:
        return naming
    by_subject = defaultdict[str, dict[str, str]](dict)
    for key, new_key in naming.renamed.items():
        by_subject[subject_of(key)][key] = new_key
    for moves in by_subject.values():
        removal.move(storage, moves)
    return naming


def _nameable(storage: Storage, subjects: Iterable[str], coming: Mapping[str, Nameable]) -> dict[str, Nameable]:
    scans = dict(coming)
    for key, record in catalog.subject_records(storage, subjects).items():
        scans[key] = Nameable(record.kind, record.modality, record.mask_of)
    for key, new_key in removal.leaving(storage).items():
        if key in scans and new_key:  # an interrupted rename's copy is not in the way of finishing it
            scans.pop(new_key, None)
    return {key: scan._replace(modality=scans.get(scan.mask_of or "", scan).modality) for key, scan in scans.items()}
