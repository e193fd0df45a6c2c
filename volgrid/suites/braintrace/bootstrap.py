"""The benchmark's bootstrap interval, draw for draw."""

import random

import numpy as np
from numpy.typing import NDArray

_RESAMPLES = 1_000
_DRAWS_AT_ONCE = 1 << 18


def exact_interval(flags: NDArray[np.bool_]) -> tuple[float, float]:
    """In percent: the 26th and 976th of 1,000 sorted means, each of n draws of `random.Random(0).randrange(n)`.

    `randrange` takes the top bits of a Mersenne Twister word, and tries again if they reach n. NumPy has the same
    generator, so it is given Python's state and does the same to a whole array.
    """
    count, generator = len(flags), np.random.MT19937()
    *words, position = random.Random(0).getstate()[1]
    generator.state = {"bit_generator": "MT19937", "state": {"key": np.array(words, np.uint32), "pos": position}}
    sums, waiting = list[int](), np.empty(0, bool)
    while len(sums) < _RESAMPLES:
        draws = generator.random_raw(min(2 * count * _RESAMPLES, _DRAWS_AT_ONCE)).astype(np.uint32) >> (
            32 - count.bit_length()
        )
        waiting = np.concatenate([waiting, flags.take(draws.compress(draws < count))])
        whole = len(waiting) // count * count
        sums += np.count_nonzero(waiting[:whole].reshape(-1, count), axis=1).tolist()
        waiting = waiting[whole:]
    ranked = sorted(sums[:_RESAMPLES])
    return ranked[int(0.025 * _RESAMPLES)] / count * 100, ranked[int(0.975 * _RESAMPLES)] / count * 100
