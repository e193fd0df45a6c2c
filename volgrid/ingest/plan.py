"""What an ingest means to do, and what came of it."""

import hashlib
import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path

from volgrid.store.keys import MAX_PART_LENGTH, is_part
from volgrid.store.records import Kind, When

ONLY_SESSION = "1"  # for layouts that know of no visits


@dataclass(frozen=True, slots=True)
class Found:
    """One scan, and the key that it gets. `transform` is an ITK file that takes points of the scan `fixed` to it."""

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


@dataclass(slots=True)
class Report:
    """Keys by what happened to them. `failed` has a message for each input that was not stored or not registered."""

    found: list[Found] = field(default_factory=list)
    added: list[str] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    annotated: list[str] = field(default_factory=list)
    registered: list[str] = field(default_factory=list)
    doubtful: dict[str, str] = field(default_factory=dict)
    failed: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def stored(self) -> list[str]:
        """The keys of all the inputs that are now in the store."""
        return sorted([*self.added, *self.replaced, *self.unchanged])


def make_key(*names: str) -> str:
    """A key from names of files or from headers, whatever they hold."""
    return "/".join(map(key_part, names))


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
