"""How a format of scan files is declared, in volgrid or in another package."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from volgrid.errors import InputError
from volgrid.formats.scans.volume import ReadOptions, Volume, check_size

_SUFFIX = re.compile(r"(\.[a-z0-9_-]+)+")


class ScanFile:
    """The file that a reader is asked for. Its attributes are `path`, and `is_mask` if it is taken to be a mask."""

    def __init__(self, paths: Sequence[Path], is_mask: bool, options: ReadOptions) -> None:
        self.path = paths[0]
        self.is_mask = is_mask
        # Only built-in readers take a stack of slices, or options.
        self.paths = paths
        self.options = options

    def check_size(self, shape: Sequence[int], dtype: DTypeLike) -> None:
        """Refuse a header that promises no voxels or too many. Call this before allocating them."""
        check_size(self.path, shape, np.dtype(dtype).itemsize)


@dataclass(frozen=True, slots=True)
class ScanFormat:
    """A format that is known by the `suffixes` of its files, such as [".mrc", ".mrc.gz"]. `reader` reads one file."""

    name: str
    suffixes: Sequence[str]
    reader: Callable[[ScanFile], Volume]

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise InputError(f'A scan format needs a name, such as "MRC"; not {self.name!r}.')
        if not self.suffixes or not all(isinstance(one, str) and _SUFFIX.fullmatch(one) for one in self.suffixes):
            raise InputError(
                f'{self.name}: suffixes is a list in lower case, such as [".mrc", ".mrc.gz"]; not {self.suffixes!r}.'
            )
        if not callable(self.reader):
            raise InputError(f"{self.name}: reader is a function from a ScanFile to a Volume; not {self.reader!r}.")
