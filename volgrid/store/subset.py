"""What `subjects` and `where` choose, for every function and command that takes them."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any

from volgrid.errors import InputError
from volgrid.store.keys import subject_of
from volgrid.store.mapping import Store


@dataclass(frozen=True, slots=True)
class Subset:
    """The scans of `subjects`, given by names or patterns such as "p1*", that meet `where` as in `Store.select`.

    None leaves every scan in. A subset is false if it has neither.
    """

    subjects: Sequence[str] | None = None
    where: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.subjects, str):
            raise InputError(f"subjects is a list of names, such as [{self.subjects!r}].")
        if self.subjects is not None:
            object.__setattr__(self, "subjects", list(self.subjects))  # a generator could be read only once
        if not isinstance(self.where, Mapping | None):
            raise InputError(f'where is a dict of conditions, such as {{"site": "A"}}, not {self.where!r}.')

    def __bool__(self) -> bool:
        return self.subjects is not None or bool(self.where)

    def keys(self, store: Store) -> list[str]:
        """The chosen scans, which may be none. A name or a pattern that fits no subject is refused."""
        keys = store.select(**self.where) if self.where else list(store)
        if self.subjects is None:
            return keys
        chosen = set(matching_subjects(self.subjects, store.subjects, store.url))
        return [key for key in keys if subject_of(key) in chosen]

    def require_keys(self, store: Store) -> list[str]:
        """As `keys`, for a job that would be a mistake if its conditions left it nothing to do."""
        keys = self.keys(store)
        if self and not keys:
            raise InputError(f"{store.url}: no scan is selected. Check --subjects and --where against `volgrid ls`.")
        return keys

    def only_key(self, store: Store, ending: str) -> str:
        """The one chosen scan whose key is `ending`, or ends with it as in "T1" or "visit2/T1"."""
        keys = [key for key in self.require_keys(store) if f"/{key}".endswith(f"/{ending}")]
        if not keys:
            raise InputError(f"{store.url}: no selected scan is {ending!r}. Check --subjects and --where.")
        if len(keys) > 1:
            raise InputError(
                f"{store.url}: {len(keys):,} selected scans are {ending!r}, such as {keys[0]} and {keys[1]}. Give more "
                "of its key, or select fewer."
            )
        return keys[0]


def conditions(texts: Iterable[str] | None) -> dict[str, list[str | None]]:
    """From --where's NAME=VALUE. A name that is repeated may have any of its values, and `NAME=` has none."""
    where: dict[str, list[str | None]] = {}
    for text in texts or ():
        name, equals, value = text.partition("=")
        if not (name.strip() and equals) or value.startswith("="):
            raise InputError(f"--where {text!r} is not a condition. Write NAME=VALUE, as in site=A.")
        where.setdefault(name.strip(), []).append(value.strip() or None)
    return where


def is_pattern(name: str) -> bool:
    return not set("*?[").isdisjoint(name)


def matching_subjects(wanted: Iterable[str], known: Collection[str], place: str) -> list[str]:
    """The subjects that names and patterns stand for, once each and in the order asked. `place` holds the `known`."""
    names = set(known)
    subjects = []
    for name in wanted:
        if name in names:
            subjects.append(name)
            continue
        fitting = sorted(subject for subject in names if fnmatchcase(subject, str(name)))
        if not fitting:
            raise InputError(f"{place} has no subject {name!r}. {_advice(str(name), names)}")
        subjects += fitting
    return list(dict.fromkeys(subjects))


def _advice(name: str, known: Collection[str]) -> str:
    close = sorted(subject for subject in known if _loosely(subject) == _loosely(name))
    close = close or get_close_matches(name, known)
    if close:
        return f"Did you mean {' or '.join(close)}?"
    return "Check --subjects. A file of subjects must exist, and a pattern has no commas."


def _loosely(name: str) -> str:
    """Without case, and without the zeros that begin a number."""
    return re.sub(r"(?<![0-9])0+(?=[0-9])", "", name.casefold())
