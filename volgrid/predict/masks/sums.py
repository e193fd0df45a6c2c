"""Where the unfinished sums of a blend's cells are kept."""

import math
import os
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from volgrid.errors import VolgridError

Shape = tuple[int, ...]


class DeviceSums:
    """Each in a tensor of its own. A GPU's allocator uses freed memory again, and raises when there is none."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._sums = device, dict[Hashable, Tensor]()

    def of(self, cell: Hashable, shape: Shape) -> Tensor:
        """Zeros at first."""
        if cell not in self._sums:
            self._sums[cell] = torch.zeros(shape, dtype=torch.float32, device=self._device)
        return self._sums[cell]

    def release(self, cell: Hashable) -> None:
        del self._sums[cell]


class HostSums:
    """All in one buffer of `length` numbers, since memory that is taken anew costs page faults, and is slow to go back
    to the system. Where that is full, the cells whose `next_use` is farthest off wait in a temporary file."""

    def __init__(self, length: int, next_use: Callable[[Any], int]) -> None:
        self._buffer, self._next_use = torch.from_numpy(np.empty(length, np.float32)), next_use
        self._in_memory = dict[Hashable, slice]()
        self._in_file = dict[Hashable, int]()
        self._file: _SpillFile | None = None

    def of(self, cell: Hashable, shape: Shape) -> Tensor:
        """Zeros at first. The tensor holds until the next call."""
        if cell in self._in_memory:
            return self._buffer[self._in_memory[cell]].view(shape)
        self._in_memory[cell] = place = self._room_for(math.prod(shape))
        sums = self._buffer[place]
        if self._file and cell in self._in_file:
            self._file.take(self._in_file.pop(cell), sums)
        else:
            sums.zero_()
        return sums.view(shape)

    def release(self, cell: Hashable) -> None:
        del self._in_memory[cell]

    def _room_for(self, length: int) -> slice:
        while (start := self._first_gap(length)) is None:
            farthest = max(self._in_memory, key=self._next_use)
            self._file = self._file or _SpillFile()
            self._in_file[farthest] = self._file.put(self._buffer[self._in_memory.pop(farthest)])
        return slice(start, start + length)

    def _first_gap(self, length: int) -> int | None:
        start = 0
        for first, end in sorted((place.start, place.stop) for place in self._in_memory.values()):
            if first - start >= length:
                break
            start = end
        return start if start + length <= len(self._buffer) else None


class _SpillFile:
    """It has no name, so nothing of it stays however the process ends."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - it lasts as long as this object
        weakref.finalize(self, self._file.close)
        self._free = defaultdict[int, list[int]](list)  # offsets by size: each layer of windows repeats the sizes

    def put(self, numbers: Tensor) -> int:
        """Gives their offset."""
        free = self._free[numbers.nbytes]
        try:
            offset = self._file.seek(free.pop()) if free else self._file.seek(0, os.SEEK_END)
            self._file.write(numbers.numpy().data)
            self._file.flush()
        except OSError as error:
            raise VolgridError(
                f"Its class scores do not fit in memory, and {tempfile.gettempdir()} cannot hold them either "
                f"({error.strerror}). Set TMPDIR to a larger disk."
            ) from error
        return offset

    def take(self, offset: int, numbers: Tensor) -> None:
        self._file.seek(offset)
        self._file.readinto(numbers.numpy().data)
        self._free[numbers.nbytes].append(offset)
