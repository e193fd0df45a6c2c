"""Float32 tensors that wait in a temporary file. It has no name, so nothing of it stays however the process ends."""

import os
import tempfile
import weakref
from collections import defaultdict
from typing import IO, Any, NamedTuple, cast

import torch
from torch import Tensor

from volgrid.errors import VolgridError


class Spilled(NamedTuple):
    offset: int
    shape: tuple[int, ...]


class Spill:
    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._free = defaultdict[int, list[int]](list)  # offsets by size: each layer of windows repeats the sizes

    def put(self, tensor: Tensor) -> Spilled:
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115 - it lasts as long as this object
                weakref.finalize(self, self._file.close)
            free = self._free[tensor.nbytes]
            offset = self._file.seek(free.pop()) if free else self._file.seek(0, os.SEEK_END)
            self._file.write(tensor.numpy().data)
        except OSError as error:
            raise VolgridError(
                f"Its class scores do not fit in memory, and {tempfile.gettempdir()} cannot hold them either "
                f"({error.strerror}). Set TMPDIR to a larger disk."
            ) from error
        return Spilled(offset, tuple(tensor.shape))

    def take(self, spilled: Spilled) -> Tensor:
        tensor = torch.empty(spilled.shape, dtype=torch.float32, device="cpu")
        file = cast(Any, self._file)
        file.seek(spilled.offset)
        file.readinto(tensor.numpy().data)
        self._free[tensor.nbytes].append(spilled.offset)
        return tensor

    def close(self) -> None:
        if self._file:
            self._file.close()
