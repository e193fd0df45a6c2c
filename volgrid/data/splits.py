"""Splits by subject, so that no patient is on both sides."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from volgrid.errors import InputError
from volgrid.failures import Failures
from volgrid.store import Scan, Store, StoreLike
from volgrid.store import open as open_store
from volgrid.store.keys import is_part, subject_of
from volgrid.store.listing import listed_fields, subject_values

_FIELD, _SHARES = "split", {"train": 0.7, "val": 0.1, "test": 0.2}


def split_subjects(
    store: StoreLike,
    shares: Mapping[str, float] | int,
    seed: int = 0,
    *,
    stratify: str | Sequence[str] = (),
) -> dict[str, list[str]]:
    """The store's subjects, divided in proportion to `shares`, such as {"train": 0.8, "test": 0.2}.

    A number k gives k equal folds, "fold0" onward. `stratify` names metadata whose values each split gets in
    proportion. Subjects are ranked by a hash of the seed and their name, so the result is the same on any machine.
    Subjects whose scans have the same set of values, or none, form one stratum.
    """
    store = open_store(store)
    return _split(store, store.subjects, shares, seed, stratify)


def splits_for_export(
    store: Store, scans: Sequence[Scan], field: str | None, failures: Failures
) -> tuple[dict[str, str], str]:
    """Each subject's split, and a sentence that says how it was chosen. A split that the store has goes first.

    A subject that lacks one while others have theirs is among the `failures`.
    """
    subjects = sorted({subject_of(scan.key) for scan in scans})
    if field is None and not any(_FIELD in fields for fields in listed_fields(store).values()):
        splits = _split(store, subjects, _SHARES, 0, ())
        how = f"The patients were split at random. To choose the splits, give them the metadata {_FIELD}."
        return {subject: name for name, members in splits.items() for subject in members}, how
    field = field or _FIELD
    values, chosen = subject_values(store, [field]), {}
    for subject in subjects:
        own = sorted(map(str, values[subject][0]))
        with failures.case(subject):
            if len(own) != 1 or not is_part(own[0]):
                has = f"the {field} {' and '.join(map(repr, own))}" if own else f"no {field}"
                raise InputError(
                    f"{subject} has {has}. Give each patient one, such as train, or leave the patient out."
                )
            chosen[subject] = own[0]
    return chosen, f"The splits are the patients' metadata {field}."


def _split(
    store: Store, names: Sequence[str], shares: Mapping[str, float] | int, seed: int, stratify: str | Sequence[str]
) -> dict[str, list[str]]:
    subjects = sorted(names, key=lambda subject: hashlib.sha256(f"{seed}/{subject}".encode()).digest())
    if len(subjects) < (splits := len(shares) if isinstance(shares, Mapping) else shares):
        raise InputError(f"{len(subjects)} subjects cannot fill {splits} splits. Ask for fewer.")
    named = shares if isinstance(shares, Mapping) else {f"fold{fold}": 1.0 for fold in range(shares)}
    if not named or not all(0 < share < math.inf for share in named.values()):
        raise InputError(f'Give each split a share above 0, as in {{"train": 0.8, "test": 0.2}}, not {shares!r}.')
    due = {name: share / sum(named.values()) * len(subjects) for name, share in named.items()}
    counts = dict.fromkeys(named, 1)
    for _ in range(len(subjects) - len(named)):
        counts[max(counts, key=lambda name: due[name] - counts[name])] += 1
    if stratify:
        return _stratified(
            subjects, counts, subject_values(store, [stratify] if isinstance(stratify, str) else stratify)
        )
    ranked = iter(subjects)
    return {name: sorted(next(ranked) for _ in range(count)) for name, count in counts.items()}


def _stratified(subjects: list[str], counts: dict[str, int], values: Mapping[str, list[set]]) -> dict[str, list[str]]:
    """Lines the strata up, and spreads each split's places evenly along that line."""
    strata = defaultdict(list)
    for subject in subjects:
        strata[repr([sorted(map(str, seen)) for seen in values[subject]])].append(subject)
    places = sorted(((at + 0.5) / count, name) for name, count in counts.items() for at in range(count))
    splits: dict[str, list[str]] = {name: [] for name in counts}
    for subject, (_, name) in zip((one for stratum in sorted(strata) for one in strata[stratum]), places, strict=True):
        splits[name].append(subject)
    return {name: sorted(members) for name, members in splits.items()}
