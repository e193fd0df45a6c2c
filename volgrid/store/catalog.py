"""The list of a store's keys, each with the fields that select it. A look-up by key never comes here.

The list is split by subject into pages, so that a change rewrites little. A writer announces its keys on their pages
before it commits any. Afterwards it copies their records to the pages' packs, and their fields to the pages. An
announced key is looked up, so the list is right while a writer runs and after one is killed.

The pages are `00.page` to `63.page`, and a subject's is the CRC-32C of its name, modulo 64. A page is a line with the
CRC-32C of the rest, in hex, and then JSON. There, `scans` maps each key to its metadata, `kind` and `modality`.
`renamed` maps the key of each renamed scan to its `source`, so that ingest finds it. `announced` lists the keys and the
subjects that writers are changing. An empty file, `paged`, says that every key is on its page.
"""

import hashlib
import time
from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from functools import partial
from itertools import compress

import google_crc32c
import msgspec

from volgrid.background import overlapped
from volgrid.errors import DamageError
from volgrid.store import layout, record_packs
from volgrid.store.fields import Value
from volgrid.store.keys import is_part, subject_of
from volgrid.store.records import ScanRecord
from volgrid.store.storage import Storage

FOLDER = "_volgrid/catalog"
_PAGED = f"{FOLDER}/paged"  # an empty file, which says that every key has been put on its page
_PAGES = 64

Fields = dict[str, Value]


class _Announcement(msgspec.Struct):
    time: float
    keys: list[str]
    subjects: list[str] = []


class _Page(msgspec.Struct):
    scans: dict[str, Fields] = {}
    announced: dict[str, _Announcement] = {}
    renamed: dict[str, str] = {}


def fields_of(record: ScanRecord) -> Fields:
    return {**record.meta, "kind": record.kind} | ({"modality": record.modality} if record.modality else {})


def listed_keys(storage: Storage) -> list[str]:
    scans, trusted, unsure = _listing(storage)
    found = overlapped(partial(layout.exists, storage), unsure, storage.costs.at_once)
    return sorted({*scans, *trusted, *compress(unsure, found)})


def listed_fields(storage: Storage) -> dict[str, Fields]:
    scans, trusted, unsure = _listing(storage)
    keys = (trusted | unsure) - scans.keys()
    records = overlapped(lambda key: layout.read(storage, key, ScanRecord), keys, storage.costs.at_once)
    for key, record in zip(keys, records, strict=True):
        if record:
            scans[key] = fields_of(record)
    return scans


def settled_records(storage: Storage, subjects: Iterable[str]) -> dict[str, bytes]:
    """The zarr.json of the scans and the subjects on those subjects' pages, if it is packed and not being changed."""

    def of_page(name: str) -> dict[str, bytes]:
        page = _read_page(storage, name)  # before the pack, which a writer renews before it ends its announcement
        records = record_packs.packed_records(storage, name)
        for announcement in page.announced.values():
            for changing in (*announcement.keys, *announcement.subjects):
                records.pop(changing, None)
        return records

    pages = _by_page(subjects).keys() & storage.files(FOLDER)
    records: dict[str, bytes] = {}
    for packed in overlapped(of_page, pages, storage.costs.at_once):
        records |= packed
    return records


def renamed_sources(storage: Storage) -> dict[str, str]:
    """The key that a user has given to the scan of each of those sources. Of a file's layers, it is the first."""

    def of_page(name: str) -> dict[str, str]:
        try:
            page = _read_page(storage, name)
        except DamageError:  # the next change mends the page
            return {}
        _refresh(storage, page, {key for one in page.announced.values() for key in one.keys})
        return {source: key for key, source in sorted(page.renamed.items(), reverse=True)}

    keys = dict[str, str]()
    for renamed in overlapped(of_page, _pages(storage.files(FOLDER)), storage.costs.at_once):
        keys |= renamed
    return keys


def announce(storage: Storage, token: str, names: Iterable[str]) -> None:
    """Before the records of those scans and subjects change. `changes.changing` calls it."""

    def add(page: _Page, members: list[str]) -> None:
        subjects = [name for name in members if name == subject_of(name)]
        page.announced[token] = _Announcement(time.time(), _scan_keys(members), subjects)

    _update(storage, _by_page(names), add)


def confirm(storage: Storage, token: str, names: Iterable[str]) -> None:
    """Ends an announcement."""

    def settle(page: _Page, members: list[str]) -> None:
        _refresh(storage, page, _scan_keys(members))
        page.announced.pop(token, None)

    pages = _by_page(names)
    _for_each(storage, pages, lambda name: record_packs.repack(storage, name, pages[name], of_pages=len(pages)))
    _update(storage, pages, settle)


def prepare(storage: Storage) -> None:
    """Makes the pages of a store that has format 1's catalog, or has lost its own."""
    if storage.get(_PAGED) is None:
        rebuild(storage, 0)


def rebuild(storage: Storage, forget_before: float) -> None:
    """From the scans themselves. An announcement since that time stays: its writer may still be running."""

    def renew(page: _Page, members: list[str]) -> None:
        _refresh(storage, page, {*members, *page.scans})
        page.announced = {token: one for token, one in page.announced.items() if one.time > forget_before}

    names = storage.files(FOLDER)
    pages = {name: list[str]() for name in _pages(names)} | _by_page(walk_keys(storage))

    def repack(name: str) -> None:
        members = [*pages[name], *map(subject_of, pages[name])]
        record_packs.repack(storage, name, members, of_pages=len(pages), and_the_rest=True)

    _for_each(storage, pages, repack)
    _update(storage, pages, renew)
    for name in _first_files(names):
        storage.delete(f"{FOLDER}/{name}")
    storage.put(_PAGED, b"")


def renew(storage: Storage, subjects: Iterable[str], chosen: Container[str]) -> None:
    """As `rebuild`, but only for the `chosen` keys of those subjects. Every announcement stays."""

    def renew_page(page: _Page, members: list[str]) -> None:
        _refresh(storage, page, {key for key in (*walk_keys(storage, members), *page.scans) if key in chosen})

    def repack(name: str) -> None:
        keys = [key for key in walk_keys(storage, pages[name]) if key in chosen]
        record_packs.repack(storage, name, [*keys, *map(subject_of, keys)], of_pages=len(pages))

    pages = _by_page(subjects)
    _for_each(storage, pages, repack)
    _update(storage, pages, renew_page)


def children(storage: Storage, folder: str) -> list[str]:
    return sorted(filter(is_part, storage.folders(folder)))


def scan_folders(storage: Storage, subjects: Iterable[str]) -> list[str]:
    """Where scans may be. A folder without a zarr.json holds one that was removed or never committed."""
    sessions = [f"{subject}/{session}" for subject in subjects for session in children(storage, subject)]
    return [f"{session}/{sequence}" for session in sessions for sequence in children(storage, session)]


def walk_keys(storage: Storage, subjects: Iterable[str] | None = None) -> list[str]:
    """The keys of the store or of some subjects, from the scans themselves."""
    folders = scan_folders(storage, children(storage, "") if subjects is None else subjects)
    return sorted(key for key in folders if layout.exists(storage, key))


def subject_records(storage: Storage, subjects: Iterable[str]) -> dict[str, ScanRecord]:
    """The readable records of all the scans of those subjects."""
    records = {}
    for key in scan_folders(storage, sorted(set(subjects))):
        with suppress(DamageError):
            if record := layout.read(storage, key, ScanRecord):
                records[key] = record
    return records


def _listing(storage: Storage) -> tuple[dict[str, Fields], set[str], set[str]]:
    """Keys with their fields, keys without them, and keys that may be absent."""
    while True:
        names = storage.files(FOLDER)
        with suppress(FileNotFoundError):  # a writer has just replaced format 1's catalog
            trusted, unsure = _read_first(storage, FOLDER, names)
            break
    if not (pages := _pages(names)) and not trusted and not unsure:
        return {}, set(walk_keys(storage)), set()
    scans = {}
    for page in overlapped(partial(_read_page, storage), pages, storage.costs.at_once):
        scans.update(page.scans)
        unsure.update(key for one in page.announced.values() for key in one.keys)
    for key in unsure:
        scans.pop(key, None)
    return scans, trusted, unsure


def _pages(names: Iterable[str]) -> list[str]:
    return [name for name in names if name.endswith(".page")]


def _page_of(key: str) -> str:
    return f"{google_crc32c.value(subject_of(key).encode()) % _PAGES:02}.page"


def _by_page(keys: Iterable[str]) -> dict[str, list[str]]:
    pages = defaultdict(list)
    for key in keys:
        pages[_page_of(key)].append(key)
    return pages


def _scan_keys(names: Iterable[str]) -> list[str]:
    return [name for name in names if name != subject_of(name)]


def _for_each(storage: Storage, pages: Iterable[str], work: Callable[[str], object]) -> None:
    for _ in overlapped(work, pages, storage.costs.at_once):
        pass


def _update(storage: Storage, pages: dict[str, list[str]], change: Callable[[_Page, list[str]], None]) -> None:
    def swap(name: str, content: bytes | None) -> bytes:
        try:
            page = _decoded(storage, name, content)
        except DamageError:
            storage.delete(record_packs.pack_file(name))  # the page no longer says which of its records are stale
            subjects = [subject for subject in children(storage, "") if _page_of(subject) == name]
            _refresh(storage, page := _Page(), walk_keys(storage, subjects))
        change(page, pages[name])
        body = msgspec.json.encode(page)
        return b"%08x\n%b" % (google_crc32c.value(body), body)

    _for_each(storage, pages, lambda name: storage.update(f"{FOLDER}/{name}", partial(swap, name)))


def _refresh(storage: Storage, page: _Page, keys: Iterable[str]) -> None:
    for key in keys:
        try:
            record = layout.read(storage, key, ScanRecord)
        except DamageError:
            page.scans.setdefault(key, {})
            continue
        if record:
            page.scans[key] = fields_of(record)
        else:
            page.scans.pop(key, None)
        page.renamed.pop(key, None)
        if record and record.origin.renamed and record.origin.source:
            page.renamed[key] = record.origin.source


def _read_page(storage: Storage, name: str) -> _Page:
    return _decoded(storage, name, storage.get(f"{FOLDER}/{name}"))


def _decoded(storage: Storage, name: str, content: bytes | None) -> _Page:
    if content is None:
        return _Page()
    checksum, _, body = content.partition(b"\n")
    if checksum != b"%08x" % google_crc32c.value(body):
        raise DamageError(f"{storage.url}/{FOLDER}/{name} is damaged. {layout.REPAIR}")
    return msgspec.json.decode(body, type=_Page)


def _first_files(names: Iterable[str]) -> list[str]:
    return [name for name in names if name.endswith((".stored", ".announced"))]


def _read_first(storage: Storage, folder: str, names: Iterable[str]) -> tuple[set[str], set[str]]:
    """The keys that were stored, and those that were only announced, from the files of keys that format 1 kept."""
    stored, announced = set[str](), set[str]()
    for name in _first_files(names):
        if (content := storage.get(f"{folder}/{name}")) is None:
            raise FileNotFoundError(name)
        if not name.startswith(hashlib.sha256(content).hexdigest()[:32]):
            raise DamageError(f"{storage.url}/{folder}/{name} is damaged. {layout.REPAIR}")
        (stored if name.endswith(".stored") else announced).update(content.decode().split())
    return stored, announced - stored
