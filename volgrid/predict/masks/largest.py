"""Clears all but the largest 26-connected parts of a mask, in place."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.geometry.parts import parts_of


def checked_largest(largest: bool | Sequence[int]) -> bool | tuple[int, ...]:
    if isinstance(largest, bool):
        return largest
    if np.ndim(largest) != 1 or np.array([1, *largest]).dtype.kind != "i":
        raise InputError(f"largest is True, or a list of labels such as [1]; not {largest!r}.")
    return tuple(map(int, largest))


def keep_largest(mask: NDArray[Any], labels: bool | Sequence[int]) -> None:
    """Of each of `labels`. True stands for every label."""
    if not labels:
        return
    parts = parts_of(mask)
    order = np.argsort(-parts.voxels, kind="stable")
    dropped = np.isin(parts.labels, parts.labels if labels is True else labels)
    dropped[order[np.unique(parts.labels[order], return_index=True)[1]]] = False
    mask[parts.painted(dropped).view(np.bool_)] = 0


def keep_largest_of_groups(mask: NDArray[Any], groups: Sequence[Sequence[int]]) -> None:
    """Of the labels of each group together, in turn. As in nnU-Net, parts that tie for the largest all stay."""
    for labels in groups:
        parts = parts_of(np.isin(mask, labels))
        mask[parts.painted(parts.voxels < parts.voxels.max(initial=0)).view(np.bool_)] = 0
