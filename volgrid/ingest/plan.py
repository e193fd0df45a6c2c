"""What an ingest means to do, and what came of it."""

import hashlib
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from volgrid.errors import InputError
from volgrid.formats.scans.volume import ReadOptions
from volgrid.store.fields import Kind, Regions, Value, When
from volgrid.store.keys import MAX_PART_LENGTH, checked_key, is_part

ONLY_SESSION = "1"  # for layouts that know of no visits


@dataclass(frozen=True, slots=True)
class FoundScan:
    """One scan, and the key that it gets. `transform` is an ITK file that takes points of the scan `fixed` to it.

    None in `meta` removes a field. `organ` names label 1 if the mask has no other. `series` is the hash of its DICOM
    series, or of the one that its labels refer to. `source`, `path` and `renamed` are as in its record's
    `Origin`. `guessed` says that only the file's name gave its kind and its modality.
    `channels` says that a fourth axis is not time, whatever the header has.
    """

    key: str
    format: str
    paths: tuple[Path, ...]
    layout: str
    kind: Kind = "image"
    date: When = None
    modality: str | None = None
    mask_of: str | None = None
    transform: Path | None = None
    fixed: str | None = None
    meta: Mapping[str, Value | None] = field(default_factory=dict)
    names: Mapping[int, str] = field(default_factory=dict)
    organ: str | None = None
    series: str | None = None
    source: str | None = None
    path: str | None = None
    renamed: bool = False
    guessed: bool = False
    channels: bool = False
    regions: Regions | None = None
    units: str | None = None
    options: ReadOptions = ReadOptions()  # noqa: RUF009 - a tuple cannot change


@dataclass(slots=True)
class Report:
    """Keys by what happened to them. `failed` has a message for each input that was not stored or not registered.

    `headers_kept` says why the transform that was found for a scan is not used, and `doubtful` why a scan's
    place is unsure. `renamed` and `ambiguous` are the outcome of `sequences`, and `described` has the scans that
    a table about patients has given metadata. `new_salt` is the file of a salt that was made to name DICOM patients.
    """

    found: list[FoundScan] = field(default_factory=list)
    added: list[str] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    renamed: dict[str, str] = field(default_factory=dict)
    ambiguous: list[str] = field(default_factory=list)
    described: list[str] = field(default_factory=list)
    annotated: list[str] = field(default_factory=list)
    registered: list[str] = field(default_factory=list)
    headers_kept: dict[str, str] = field(default_factory=dict)
    doubtful: dict[str, str] = field(default_factory=dict)
    failed: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    new_salt: Path | None = None

    @property
    def stored(self) -> list[str]:
        """The keys of all the inputs that are now in the store."""
        return sorted([*self.added, *self.replaced, *self.unchanged])


def make_key(*names: str) -> str:
    """A key from names of files or from headers, whatever they hold."""
    return "/".join(map(key_part, names))


def layer_key(key: str, layer: int) -> str:
    """Of a further mask that overlapping segments need. The first layer has the file's own key."""
    return key if layer == 1 else make_key(*f"{key}_layer{layer}".split("/"))


def completed_key(name: str, key: str, place: str) -> str:
    """`T1` and `visit1/T1` stand for scans of the same session and subject as `key`."""
    parts = name.split("/")
    other = checked_key("/".join([*key.split("/")[: max(0, 3 - len(parts))], *parts]), place)
    if other == key or other.partition("/")[0] != key.partition("/")[0]:
        raise InputError(f"{place}: {name!r} must be another scan of the same subject as {key}. Correct it.")
    return other


def session_file_name(subject: str, session: str) -> str:
    """What a session's one file, such as its prediction, is called."""
    return subject if session == ONLY_SESSION else f"{subject}_{session}"


def key_part(name: str) -> str:
    """Spaces and punctuation become `_`. A name that loses letters gets a short hash, so that it stays distinct."""
    if is_part(name):
        return name
    plain = re.sub(r"[^A-Za-z0-9._-]+", "_", unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode())
    plain = plain.strip("._-")
    if name.isascii() and is_part(plain):
        return plain
    digest = hashlib.sha256(unicodedata.normalize("NFC", name).encode(errors="surrogateescape")).hexdigest()[:8]
    return f"{plain[: MAX_PART_LENGTH - 9]}-{digest}".lstrip("-")
