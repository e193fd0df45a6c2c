"""A scan's metadata: which names and values it may have, and which scans a condition selects."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any
from unicodedata import normalize

import numpy as np

from volgrid.errors import InputError
from volgrid.store.fields import KEY_PARTS, OWN_FIELDS, Value, as_number

_COMPARISONS = tuple("!<>~^")


class ReadOnly(dict[Any, Any]):
    """A scan's copy of a field. Changing it would store nothing, so that is refused. Its own copies are plain."""

    def _refuse(self, *given: Any, **named: Any) -> Any:
        raise TypeError(
            "A scan is a snapshot, so this would not be stored. Use store.set_meta(key, name=value) for metadata, and "
            "store.write(key, voxels, names=…, sentences=…) for a mask's labels."
        )

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def checked_meta(meta: Mapping[str, Any], place: str) -> dict[str, Value | None]:
    """With NumPy's scalars as Python's, and None for NaN."""
    checked: dict[str, Value | None] = {}
    for name, given in meta.items():
        if not isinstance(name, str) or not name or name in OWN_FIELDS:
            raise InputError(f"{place}: {name!r} cannot name metadata. Use text other than {', '.join(OWN_FIELDS)}.")
        value = given.item() if isinstance(given, np.generic) else given
        if isinstance(value, float) and math.isnan(value):
            value = None
        if not (value is None or isinstance(value, str) or (isinstance(value, int | float) and abs(value) < 2**63)):
            raise InputError(f"{place}: the metadata {name} is {given!r}. Give text, a finite number or a boolean.")
        checked[name] = value
    return checked


def merged(*layers: Mapping[str, Value | None]) -> dict[str, Value]:
    """Later values replace earlier ones, and None removes one."""
    latest = {name: value for layer in layers for name, value in layer.items()}
    return {name: value for name, value in latest.items() if value is not None}


def select(scans: Mapping[str, Mapping[str, Value]], where: Mapping[str, Any], place: str) -> list[str]:
    keys = list(scans)
    for given, wanted in where.items():
        name = field_named(scans, given, place)
        fits = cache(_test(wanted))
        keys = [key for key in keys if fits(value_of(key, scans[key], name))]
    return sorted(keys)


def field_named(scans: Mapping[str, Mapping[str, Value]], name: str, place: str) -> str:
    """The field of that name, or the only one that differs from it just in case and punctuation."""
    if not scans or name in OWN_FIELDS or any(name in fields for fields in scans.values()):
        return name
    if name.rstrip().endswith(_COMPARISONS):  # or `site!=A` would be taken for `site=A`
        raise InputError(
            f"{place}: a condition cannot compare, as {name}= does. Give each value that is wanted, as in "
            "--where site=B --where site=C. In Python, a condition can be a function."
        )
    known = sorted({*OWN_FIELDS, *(field for fields in scans.values() for field in fields)})
    if len(alike := [field for field in known if _letters(field) == _letters(name)]) != 1:
        raise InputError(f"{place}: no scan has the metadata {name!r}. Select by one of: {', '.join(known)}.")
    return alike[0]


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, str(name).casefold()))


def value_of(key: str, fields: Mapping[str, Value], name: str) -> Value | None:
    return key.split("/")[KEY_PARTS.index(name)] if name in KEY_PARTS else fields.get(name)


def _test(wanted: Any) -> Callable[[Value | None], bool]:
    if callable(wanted):
        return lambda value: value is not None and bool(wanted(value))
    several = isinstance(wanted, Iterable) and not isinstance(wanted, str)
    allowed = {_comparable(one) for one in (wanted if several else [wanted])}
    return lambda value: _comparable(value) in allowed


def _comparable(value: Any) -> Any:
    """3, 3.0 and "3" are one value, as are True and "true", since a command line has only text."""
    if not isinstance(value, str):
        return value
    number = as_number(value)
    return {"true": True, "false": False}.get(value.lower(), normalize("NFC", value)) if number is None else number
