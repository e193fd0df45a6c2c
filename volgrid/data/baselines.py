"""The visits of a series that need no target of their own, because they lead up to a target of change.

The `mask` of such a visit is empty, or all the ignored label if there is one. An item always ends on a visit that has
the mask.
"""

from collections.abc import Callable, Sequence
from itertools import groupby

from volgrid.errors import InputError
from volgrid.lesions.sources import scan_named
from volgrid.lesions.visits import in_time_order
from volgrid.store import Session, Store
from volgrid.store.keys import subject_of


def with_baselines(
    store: Store, sessions: list[Session], targets: Sequence[str], sequences: Sequence[str], *, skip: bool
) -> tuple[list[Session], set[str]]:
    """The sessions in time order, and the keys of those that lack the targets and come before one that has them.

    There are none unless the targets are of change. A subject whose order is not known is refused, or with `skip` it
    has no baselines.
    """

    def has_targets(session: Session) -> bool:
        return all(scan_named(session, name, sequences) is not None for name in targets)

    if all(map(has_targets, sessions)) or not _are_of_change(store, has_targets):
        return sessions, set()
    ordered, baselines = [], set[str]()
    for _, group in groupby(sessions, lambda session: subject_of(session.key)):
        visits = list(group)
        if any(map(has_targets, visits)):
            try:
                visits = in_time_order(visits)
                last = max(at for at, visit in enumerate(visits) if has_targets(visit))
                baselines.update(visit.key for visit in visits[:last] if not has_targets(visit))
            except InputError:
                if not skip:
                    raise
        ordered += visits
    return ordered, baselines


def _are_of_change(store: Store, has_targets: Callable[[Session], bool]) -> bool:
    """They are if no first visit has them. The whole store decides, so that every split follows one rule."""
    for subject in store.subjects:
        visits = store.sessions(subject)
        if len(visits) > 1 and any(map(has_targets, visits)) and has_targets(_first(visits)):
            return False
    return True


def _first(visits: list[Session]) -> Session:
    try:
        return in_time_order(visits)[0]
    except InputError:
        return visits[0]
