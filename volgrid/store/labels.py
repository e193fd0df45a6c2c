"""A mask's labels: whole numbers, which may have names."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.store.values import real_dtype, real_values

_NEARLY = 1e-3


def whole_labels(stored: NDArray[Any], slope: float = 1.0, intercept: float = 0.0) -> NDArray[Any] | None:
    """`stored` itself if its real values are whole, those rounded if they are nearly so, and otherwise None."""
    if real_dtype(stored.dtype, slope, intercept).kind in "iu":
        return stored
    planes, error, low, high = stored.reshape(-1, *stored.shape[-2:]), 0.0, 0, 0
    for plane in planes:
        real = real_values(plane, slope, intercept)
        if real.dtype.kind == "c" or not np.isfinite(real).all():
            return None
        if (error := max(error, float(np.abs(real - (nearest := np.rint(real))).max()))) > _NEARLY:
            return None
        low, high = min(low, int(nearest.min())), max(high, int(nearest.max()))
    if error == 0:
        return stored
    whole = np.empty(planes.shape, np.result_type(np.min_scalar_type(low), np.min_scalar_type(high)))
    for at, plane in enumerate(planes):
        whole[at] = np.rint(real_values(plane, slope, intercept))
    return whole.reshape(stored.shape)


def checked_names(names: Mapping[Any, Any], place: str) -> dict[int, str]:
    """By value, from keys that are whole numbers or their text. The background has no name."""
    if not isinstance(names, Mapping) or not all(
        str(value).removeprefix("-").isdecimal() and isinstance(name, str) and name.strip()
        for value, name in names.items()
    ):
        raise InputError(f'{place}: names go from label to text, as in {{1: "liver"}}, not {str(names)[:200]}.')
    return dict(sorted((int(value), name.strip()) for value, name in names.items() if int(value)))


def parsed_names(text: str, place: str) -> dict[int, str]:
    """From "1=liver, 2=tumour". A name may hold a comma."""
    pairs = [pair.partition("=") for pair in re.split(r"[,;|]\s*(?=-?\d+\s*=)", text.strip(" ,;|"))]
    if not all(value.strip().removeprefix("-").isdecimal() and name.strip() for value, _, name in pairs):
        raise InputError(f"{place}: {text[:200]!r} does not name labels. Write them as 1=liver,2=tumour.")
    return checked_names({value.strip(): name for value, _, name in pairs}, place)


def named(labels: NDArray[np.int64], names: Mapping[int, str]) -> NDArray[Any]:
    """The labels' names, with its number as text for one that has none. Without any names, the numbers."""
    if not names:
        return labels
    values, places = np.unique(labels, return_inverse=True)
    return np.array([names.get(value, str(value)) for value in values.tolist()], object)[places]
