"""The benchmark's bootstrap interval, draw for draw."""

import random
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

_RESAMPLES = 1_000


def exact_intervals(groups: Sequence[NDArray[np.bool_]]) -> list[tuple[float, float]]:
    """Each group has a generator of its own, so two can be drawn at once. Groups that are equal are drawn once."""
    distinct = {flags.tobytes(): flags for flags in groups}
    with ThreadPoolExecutor(2) as pool:
        found = dict(zip(distinct, pool.map(exact_interval, distinct.values()), strict=True))
    return [found[flags.tobytes()] for flags in groups]


def exact_interval(flags: NDArray[np.bool_]) -> tuple[float, float]:
    """In percent: the 26th and 976th of 1,000 sorted means, each of n draws of `random.Random(0).randrange(n)`.

    `randrange` takes the top bits of a Mersenne Twister word, and tries again if they reach n. NumPy has the same
    generator, so it is given Python's state and does the same to a whole array.
    """
    count, generator = len(flags), np.random.MT19937()
    *words, position = random.Random(0).getstate()[1]
    generator.state = {"bit_generator": "MT19937", "state": {"key": np.array(words, np.uint32), "pos": position}}
    bits, sums = count.bit_length(), [0] * _RESAMPLES
    right = np.pad(flags, (0, 2**bits - count))
    for resample in range(_RESAMPLES):
        left = count
        while left:
            draws = generator.random_raw(left).view(np.int64) >> (32 - bits)
            sums[resample] += int(np.count_nonzero(right.take(draws)))
            left -= int(np.count_nonzero(draws < count))
    sums.sort()
    return sums[int(0.025 * _RESAMPLES)] / count * 100, sums[int(0.975 * _RESAMPLES)] / count * 100
