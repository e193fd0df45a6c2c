"""Splits by subject, so that no patient is on both sides."""

import hashlib
import math
import os
from collections.abc import Mapping

from volgrid.errors import InputError
from volgrid.store import Store, open


def split_subjects(
    store: Store | str | os.PathLike[str], shares: Mapping[str, float], seed: int = 0
) -> dict[str, list[str]]:
    """The store's subjects, divided in proportion to `shares`, such as {"train": 0.8, "test": 0.2}.

    Subjects are ranked by a hash of the seed and their name, so the result is the same on any machine.
    """
    subjects = (store if isinstance(store, Store) else open(store)).subjects
    if not shares or not all(0 < share < math.inf for share in shares.values()):
        raise InputError(f'Give each split a share above 0, as in {{"train": 0.8, "test": 0.2}}, not {shares!r}.')
    if len(subjects) < len(shares):
        raise InputError(f"{len(subjects)} subjects cannot fill {len(shares)} splits. Ask for fewer.")
    due = {name: share / sum(shares.values()) * len(subjects) for name, share in shares.items()}
    counts = dict.fromkeys(shares, 1)
    for _ in range(len(subjects) - len(shares)):
        counts[max(counts, key=lambda name: due[name] - counts[name])] += 1
    ranked = iter(sorted(subjects, key=lambda subject: hashlib.sha256(f"{seed}/{subject}".encode()).digest()))
    return {name: sorted(next(ranked) for _ in range(count)) for name, count in counts.items()}
