"""The records of each catalog page's subjects in one file, so that a whole cohort's take few requests.

A pack only saves time. A record that it lacks is read from its own file, and so is one that a writer has announced.

The file `NN.pack` is the CRC-32C of the rest, and then a `_Pack` as MessagePack.
"""

import math
import os
from collections.abc import Iterable

import google_crc32c
import msgspec

from volgrid.background import overlapped
from volgrid.store import layout
from volgrid.store.storage import Storage

FOLDER = "_volgrid/packs"
MOST_RECORD_BYTES = 64 << 10  # a larger record would slow every change on its page


class _Pack(msgspec.Struct):
    """`records` has the zarr.json of scans and of subjects, by their names.

    Each writing has a new `token`, so that a conditional write of records that were read earlier always fails.
    """

    records: dict[str, bytes]
    token: bytes


def pack_file(page: str) -> str:
    return f"{FOLDER}/{page.removesuffix('.page')}.pack"


def packed_records(storage: Storage, page: str) -> dict[str, bytes]:
    return _decoded(storage.get(pack_file(page)))


def repack(storage: Storage, page: str, names: Iterable[str], *, of_pages: int, and_the_rest: bool = False) -> None:
    """Copies the records of those names as they now are, and drops those that are gone.

    It is one `of_pages` that are packed at once, which share the requests that may be under way.
    """
    names = set(names)
    at_once = math.ceil(storage.costs.at_once / of_pages)

    def renewed(content: bytes | None) -> bytes:
        records = _decoded(content)
        wanted = sorted(names | records.keys() if and_the_rest else names)
        files = map(layout.group_file, wanted)
        for name, record in zip(wanted, overlapped(storage.get, files, at_once), strict=True):
            if record is None or len(record) > MOST_RECORD_BYTES:
                records.pop(name, None)
            else:
                records[name] = record
        body = msgspec.msgpack.encode(_Pack(records, os.urandom(8)))
        return _checksum(body) + body

    storage.update(pack_file(page), renewed)


def _decoded(content: bytes | None) -> dict[str, bytes]:
    """A damaged pack counts as empty."""
    if content is None:
        return {}
    body = memoryview(content)[4:]
    if not body or content[:4] != _checksum(body):
        return {}
    return msgspec.msgpack.decode(body, type=_Pack).records


def _checksum(body: bytes | memoryview) -> bytes:
    return google_crc32c.value(body).to_bytes(4, "little")
