"""A list that worker processes share."""

from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

import msgspec
import numpy as np
import torch

T = TypeVar("T")


class Packed(Generic[T]):
    """Records as MessagePack in one tensor, decoded on each look-up.

    A forked worker would copy every Python object whose reference count it touched. A tensor stays shared after a
    fork, and torch hands it to a spawned worker in shared memory.
    """

    def __init__(self, records: Iterable[T], kind: type[T]) -> None:
        content, ends, encoder = bytearray(), [0], msgspec.msgpack.Encoder()
        for record in records:
            encoder.encode_into(record, content, -1)
            ends.append(len(content))
        self._kind, self._ends = kind, torch.tensor(ends)
        self._content = torch.from_numpy(np.frombuffer(content, np.uint8))

    def __getitem__(self, at: int) -> T:
        start, end = self._ends.numpy()[at : at + 2]
        return msgspec.msgpack.decode(self._content.numpy()[start:end].data, type=self._kind)

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __iter__(self) -> Iterator[T]:
        return map(self.__getitem__, range(len(self)))
