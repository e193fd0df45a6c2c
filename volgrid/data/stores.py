"""A store, or its place."""

import os

from volgrid.store import Store, open

StoreLike = Store | str | os.PathLike[str]


def opened(store: StoreLike) -> Store:
    return store if isinstance(store, Store) else open(store)
