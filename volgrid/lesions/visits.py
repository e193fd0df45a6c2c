"""A subject's visits in time order. Where change is asked about, a wrong order would turn new into resolved."""

import re
from collections.abc import Sequence
from itertools import pairwise

from volgrid.errors import InputError
from volgrid.store import Session
from volgrid.store.fields import days_between
from volgrid.store.keys import is_baseline


def in_time_order(sessions: Sequence[Session]) -> list[Session]:
    """By their dates or, where those do not tell, by their names. Raises InputError if neither does."""
    dates = [session.date for session in sessions]
    days = [days_between(dates[0], date) for date in dates]
    if None in days:
        days = [0] * len(sessions)
    ordered = sorted(zip(days, sessions, strict=True), key=lambda dated: (dated[0], _name_order(dated[1])))
    for (day, earlier), (next_day, later) in pairwise(ordered):
        if day == next_day and not _names_tell_order(earlier, later):
            raise InputError(
                f"Neither dates nor names say which of {earlier.key} and {later.key} came first. Give each its date in "
                "a manifest's `date` column, or number them with `volgrid mv`, as in visit-1 and visit-2."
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
    return sum(one != other for one, other in zip(_numbers(earlier), _numbers(later), strict=True)) == 1


def _numbers(session: Session) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]+", _name(session))]


def _words(session: Session) -> list[str]:
    return re.split(r"[0-9]+", _name(session).casefold())


def _name(session: Session) -> str:
    return session.key.partition("/")[2]
