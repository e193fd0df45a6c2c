"""Options and answers dealt so that neither a letter, nor yes or no, nor a label's rarity gives an answer away."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from itertools import combinations

import numpy as np

from volgrid.supervision.names import is_within


class OptionSampler:
    """`frequency` says how many of the `scans` have each label. Wrong options are drawn in that proportion."""

    def __init__(self, frequency: Counter[str], rng: np.random.Generator, scans: int = 0) -> None:
        self._frequency, self.rng, self._scans, self.labels = frequency, rng, scans, len(frequency)
        self._decks: defaultdict[Hashable, list[tuple[int, ...]]] = defaultdict(list)
        self._lead = Counter[Hashable]()
        self._absent: dict[tuple[str, ...], list[str]] = {}

    def is_everywhere(self, name: str) -> bool:
        """Such a label is never a wrong answer, so to offer it would give the answer away."""
        return self._frequency[name] == self._scans

    def absent(self, names: tuple[str, ...], count: int) -> list[str]:
        """Up to `count` labels that are none of `names`, nor a wider or narrower form of one."""
        if names not in self._absent:
            near = {other for other in self._frequency for name in names if is_within(name, [other])}
            self._absent[names] = [name for name in self._frequency if name not in near and not is_within(name, names)]
        pool = self._absent[names]
        waits = self.rng.exponential(size=len(pool)) / [self._frequency[name] for name in pool]
        return [pool[at] for at in np.argsort(waits)[:count]]

    def arrange(self, kind: Hashable, right: Sequence[str], wrong: Sequence[str]) -> tuple[list[str], tuple[int, ...]]:
        """The options, and where the right ones are. Within a `kind`, every placing comes once before any repeats."""
        count = len(right) + len(wrong)
        if not (deck := self._decks[kind, count, len(right)]):
            deck += combinations(range(count), len(right))
        places = deck.pop(self.rng.integers(len(deck)))
        rights, wrongs = ([texts[at] for at in self.rng.permutation(len(texts))] for texts in (right, wrong))
        return [(rights if at in places else wrongs).pop() for at in range(count)], places

    def may_answer(self, kind: Hashable, yes: bool) -> bool:
        """Whether one more such answer keeps yes and no within one of each other; if so, it is counted."""
        step = 1 if yes else -1
        if allowed := abs(self._lead[kind] + step) <= 1:
            self._lead[kind] += step
        return allowed
