"""Splits by subject, so that no patient is on both sides."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from volgrid.data.stores import StoreLike, opened
from volgrid.errors import InputError
from volgrid.store.listing import subject_values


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
    """
    store = opened(store)
    subjects = sorted(store.subjects, key=lambda subject: hashlib.sha256(f"{seed}/{subject}".encode()).digest())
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
