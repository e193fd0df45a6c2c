"""Memory for batches, which a worker lends to the training process and fills again once that has let go of it.

torch puts every batch in fresh shared memory, and the page faults of that cost more than reading the voxels does.
"""

import math
import os
import weakref
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import get_worker_info

_HEADER_BYTES = 64  # the first byte is 1 while another process holds the rest
_MOST_KEPT = 8


class _Buffer:
    def __init__(self, size: int) -> None:
        self.memory = torch.empty(_HEADER_BYTES + size, dtype=torch.uint8).share_memory_()
        self.memory[0] = 0
        self._user: Any = lambda: None

    @property
    def free(self) -> bool:
        return self._user() is None and not self.memory[0]

    def take(self, shape: tuple[int, ...]) -> "_Lendable":
        array = _floats(self.memory, shape)
        self._user = weakref.ref(array)
        batch = torch.from_numpy(array).as_subclass(_Lendable)
        batch.memory, batch.first_shape = self.memory, shape
        return batch


class _Lendable(torch.Tensor):
    """A batch in a buffer. It arrives as a plain tensor, and whatever is computed from it here is one too."""

    memory: torch.Tensor
    first_shape: tuple[int, ...]

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return torch.Tensor.__torch_function__(function, (), args, kwargs)


_buffers: list[_Buffer] = []
os.register_at_fork(after_in_child=_buffers.clear)


def new_batch(shape: tuple[int, ...]) -> torch.Tensor:
    """Uninitialised float32."""
    if get_worker_info() is not None:
        size = 4 * math.prod(shape)
        buffer = next((kept for kept in _buffers if kept.free and len(kept.memory) >= _HEADER_BYTES + size), None)
        if buffer is None:
            _buffers[:] = [*_buffers[1 - _MOST_KEPT :], buffer := _Buffer(size)]
        return buffer.take(shape)
    return torch.from_numpy(np.empty(shape, np.float32))


def _floats(memory: torch.Tensor, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """A tensor made from this array, and every view of that, keeps the array alive."""
    return memory[_HEADER_BYTES:][: 4 * math.prod(shape)].view(torch.float32).view(shape).numpy()


def _lend(batch: _Lendable) -> tuple[Any, ...]:
    in_place = batch.data_ptr() == batch.memory.data_ptr() + _HEADER_BYTES and batch.is_contiguous()
    if batch.memory[0] or not in_place or batch.shape != batch.first_shape:  # lent already, or changed by a collate_fn
        return torch.as_tensor, (batch.clone(),)
    batch.memory[0] = 1
    return _borrow, (batch.memory, batch.first_shape)


def _borrow(memory: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    array = _floats(memory, shape)
    weakref.finalize(array, _give_back, memory, os.getpid())
    return torch.from_numpy(array)


def _give_back(memory: torch.Tensor, borrower: int) -> None:
    if os.getpid() == borrower:  # a child forked meanwhile lets go of only its own reference
        memory.numpy()[0] = 0


ForkingPickler.register(_Lendable, _lend)
