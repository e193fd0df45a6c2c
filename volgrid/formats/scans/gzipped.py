"""The content of a gzip file that may have stray bytes after its end, which Python's own reader refuses."""

from collections.abc import Iterator
from pathlib import Path

from isal.igzip_lib import DECOMP_GZIP, IgzipDecompressor

_MAGIC = b"\x1f\x8b"


def gzip_blocks(path: Path, size: int) -> Iterator[bytes]:
    """Of at most `size` bytes each. A member's checksum is verified at its end, so read them all."""
    with path.open("rb") as file:
        waiting = file.read(size)
        while waiting.startswith(_MAGIC):
            member = IgzipDecompressor(DECOMP_GZIP)
            while not member.eof:
                if member.needs_input and not waiting and not (waiting := file.read(size)):
                    raise EOFError("the file ends before its compressed data does")
                yield member.decompress(waiting, size)
                waiting = b""
            waiting = member.unused_data + file.read(len(_MAGIC))
