"""Matches the parts of two masks one to one."""

import numpy as np
from numpy.typing import NDArray

from volgrid.geometry.warp import Floats, Ints


def matched(here: Ints, there: Ints, gains: Floats, *, greedy: bool = False) -> NDArray[np.bool_]:
    """Which of the pairs are taken, one to one: as many as can be, and then with the most gain, which is at most 1.

    `greedy` takes the best pair that is left each time.
    """
    taken = (np.bincount(here)[here] == 1) & (np.bincount(there)[there] == 1)
    if taken.all():
        return taken
    contested = np.flatnonzero(~taken)
    if greedy:
        used = set[tuple[int, int]]()
        for at in contested[np.argsort(-gains[contested], kind="stable")]:
            taken[at] = used.isdisjoint(ends := [(0, here[at]), (1, there[at])])
            used.update(ends * bool(taken[at]))
        return taken
    from scipy.sparse import csgraph, csr_array, hstack, identity

    rows, columns = (np.unique(side[contested], return_inverse=True)[1] for side in (here, there))
    worth = csr_array((len(contested) + 1 + gains[contested], (rows, columns)))
    spare = identity(worth.shape[0])  # so that a row can stay unmatched
    partners = csgraph.min_weight_full_bipartite_matching(hstack([worth, spare], "csr"), maximize=True)[1]
    taken[contested] = partners[rows] == columns
    return taken
