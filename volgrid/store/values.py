"""What voxels stand for: what can be stored, and a mask's labels with their names."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.geometry.labels import looks_like_labels
from volgrid.geometry.scaling import real_dtype, real_values


def storable(voxels: NDArray[Any], place: object) -> NDArray[Any]:
    """Contiguous and in native byte order, with booleans as bytes."""
    dtype = voxels.dtype
    if dtype.kind not in "biufc" or dtype.itemsize > (16 if dtype.kind == "c" else 8):
        raise InputError(f"{place}: voxels of type {dtype} cannot be stored. Convert them to float64 or narrower.")
    return np.ascontiguousarray(voxels, np.uint8 if dtype.kind == "b" else dtype.name)


_NEARLY = 1e-3  # a mask's values this near to a whole number, such as 0.99999994, are stored rounded
_LOW_LABEL, _FEW_INTENSITIES = 32, 8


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


def is_label_map(voxels: NDArray[Any]) -> bool:
    """Whether voxels that nothing else is known of are a mask: labels from 0, and not a phantom's few intensities."""
    if voxels.dtype.kind == "b":
        return True
    if voxels.dtype.kind == "c" or voxels.min() != 0 or not looks_like_labels(voxels) or whole_labels(voxels) is None:
        return False
    if voxels.dtype == np.uint8 or not voxels.any():
        return voxels.dtype == np.uint8
    distinct = len(np.unique(voxels))
    return bool(voxels.max() < _LOW_LABEL or distinct > _FEW_INTENSITIES or (distinct, voxels.max()) == (2, 255))


def is_suv(units: str | None) -> bool:
    """Whether values in these units are body-weight SUV as they stand."""
    return re.sub(r"[\W_]", "", units or "").lower() in ("suv", "suvbw", "gml", "gmlsuvbw")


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
