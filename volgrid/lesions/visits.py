"""A subject's visits in time order. Where change is asked about, a wrong order would turn new into resolved."""

import re
from collections.abc import Sequence
from itertools import combinations

from volgrid.errors import InputError
from volgrid.store import Session
from volgrid.store.fields import days_between
from volgrid.store.keys import is_baseline

CHANGES = ("new", "grown", "shrunk", "resolved")
"""What can become of a lesion between two visits."""
_LEAST_DATE = 10_000
_YEAR_FIRST = re.compile(r"(19|20)[0-9]{2}(0[1-9]|1[0-2])[0-9]{2}")


def in_time_order(sessions: Sequence[Session]) -> list[Session]:
    """By their dates or, where those do not tell, by their names. Raises InputError if neither does."""
    dates = [session.date for session in sessions]
    days = [days_between(dates[0], date) for date in dates]
    if None in days:
        days = [0] * len(sessions)
    ordered = sorted(zip(days, sessions, strict=True), key=lambda dated: (dated[0], _name_order(dated[1])))
    for (day, earlier), (next_day, later) in combinations(ordered, 2):
        days_apart = days_between(earlier.date, later.date) or 0
        if days_apart < 0 or (day == next_day and not days_apart and not _names_tell_order(earlier, later)):
            raise InputError(
                f"The dates and names do not say which of {earlier.key} and {later.key} came first. Give each its "
                "date in a manifest's `date` column, or number them with `volgrid mv`, as in visit-1 and visit-2."
            )
    return [session for _, session in ordered]


def _name_order(session: Session) -> tuple[bool, list[int]]:
    return not is_baseline(session.key), _numbers(session)


def _names_tell_order(earlier: Session, later: Session) -> bool:
    """They do if only one is named as a baseline, or if they differ in one number and in nothing else."""
    if is_baseline(earlier.key):
        return not is_baseline(later.key)
    if _words(earlier) != _words(later):
        return False
    differing = [pair for pair in zip(_numbers(earlier), _numbers(later), strict=True) if pair[0] != pair[1]]
    return len(differing) == 1 and all(map(_rises_with_time, differing[0]))


def _rises_with_time(number: int) -> bool:
    """A long number may be a date with its day or its month first."""
    return number < _LEAST_DATE or _YEAR_FIRST.fullmatch(str(number)) is not None


def _numbers(session: Session) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]+", _name(session))]


def _words(session: Session) -> list[str]:
    return re.split(r"[0-9]+", _name(session).casefold())


def _name(session: Session) -> str:
    return session.key.partition("/")[2]
