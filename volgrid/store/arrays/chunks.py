"""A chunk as a Blosc frame with one block for each slice, so that some slices can be decompressed alone.

A frame is a 16-byte header, the offset of each block as an int32, and the blocks. Blosc picks no block under 64 KiB by
itself, and its Python binding has no `getitem`, so blocks are moved between frames here. Any Blosc reads the result.
"""

import struct
from functools import lru_cache
from itertools import accumulate
from typing import Any, Final

import blosc
from numpy.typing import NDArray

blosc.set_nthreads(1)  # its own thread pool would not survive a fork
blosc.set_releasegil(True)  # which also gives each call its own context, and takes no lock

CODEC: Final = "lz4hc"  # lz4 compresses in half the time, but takes a quarter longer to decompress, at every read
LEVEL = 2  # 3 makes scans a thirtieth smaller, and takes over twice as long
_HEADER = struct.Struct("<4s3I")  # versions, flags and item size; then the bytes of the data, a block and the frame
_ONE_BLOCK = struct.Struct("<4s4I")
_COPIED = 0x02  # the flag of a frame that Blosc could not shrink, which has no offsets


def compress(chunk: NDArray[Any]) -> bytes:
    content, itemsize = chunk.tobytes(), chunk.itemsize
    slice_bytes = chunk.shape[-2] * chunk.shape[-1] * itemsize
    if _is_uniform(content, itemsize):
        return _uniform_chunk(content[:itemsize], chunk.size, slice_bytes)
    return _by_slices(content, itemsize, slice_bytes)


@lru_cache(256)
def _uniform_chunk(value: bytes, count: int, slice_bytes: int) -> bytes:
    """Most chunks of a mask have one value."""
    return _by_slices(value * count, len(value), slice_bytes)


def _by_slices(content: bytes, itemsize: int, size: int) -> bytes:
    """A block for each `size` bytes, or Blosc's own blocks if some slice does not shrink into a single one."""
    frames = [_compressed(content[start : start + size], itemsize) for start in range(0, len(content), size)]
    if any(frame[2] & _COPIED or _HEADER.unpack_from(frame)[2] != size for frame in frames):
        return _frame(content, itemsize)
    blocks = [frame[_ONE_BLOCK.size :] for frame in frames]
    *starts, end = accumulate(map(len, blocks), initial=_HEADER.size + 4 * len(blocks))
    header = _HEADER.pack(frames[0][:4], len(content), size, end)
    return b"".join([header, _offsets(len(starts)).pack(*starts), *blocks])


def frame_of_slices(frame: bytes | memoryview, slices: range, size: int) -> bytes | None:
    """A frame of just those `slices`, which have `size` bytes each. None if the slices are not the frame's blocks."""
    kind, total, block_size, end = _HEADER.unpack_from(frame)
    depth = total // size
    if block_size != size or kind[2] & _COPIED or end < _HEADER.size + 4 * (depth + 1):
        return None
    offsets = (*_offsets(depth).unpack_from(frame, _HEADER.size), end)
    blocks = frame[offsets[slices.start] : offsets[slices.stop]]
    count = len(slices)
    first = _HEADER.size + 4 * count
    if count == 1:  # the commonest case, in fewer steps
        return _ONE_BLOCK.pack(kind, size, size, first + len(blocks), first) + blocks
    starts = [first + offsets[at] - offsets[slices.start] for at in slices]
    return _HEADER.pack(kind, count * size, size, first + len(blocks)) + _offsets(count).pack(*starts) + blocks


@lru_cache(64)
def _offsets(count: int) -> struct.Struct:
    return struct.Struct(f"<{count}I")


def _is_uniform(content: bytes, itemsize: int) -> bool:
    return content.startswith(memoryview(content)[itemsize:])


def _compressed(content: bytes, itemsize: int) -> bytes:
    if _is_uniform(content, itemsize):
        return _uniform_slice(content[:itemsize], len(content) // itemsize)
    return _frame(content, itemsize)


@lru_cache(256)
def _uniform_slice(value: bytes, count: int) -> bytes:
    return _frame(value * count, len(value))


def _frame(content: bytes, itemsize: int) -> bytes:
    return blosc.compress(content, itemsize, LEVEL, blosc.SHUFFLE, CODEC)
