"""Keys: `subject/session/sequence`. A key is also a path, so its spelling is what keeps a scan inside the store."""

import hmac
import re

from volgrid.errors import InputError, VolgridError

MAX_PART_LENGTH = 128
SET_MARK = ":"  # between a scan's key and the name of one of its box sets
_PART = re.compile(rf"[A-Za-z0-9][A-Za-z0-9._-]{{0,{MAX_PART_LENGTH - 1}}}")
_BASELINE = re.compile(r"(?:ses[-_])?(?:baseline|bl|initial|before|pre(?:[-_]?(?:op|treatment))?)", re.IGNORECASE)


class MissingKeyError(VolgridError, KeyError):
    """The store has no such subject, session or scan."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would quote it


def is_part(name: str) -> bool:
    return _PART.fullmatch(name) is not None and name.lower() != "zarr.json"


def is_key(key: object, parts: int = 3) -> bool:
    return isinstance(key, str) and key.count("/") == parts - 1 and all(map(is_part, key.split("/")))


def checked_key(key: str, place: str) -> str:
    if not is_key(key):
        raise InputError(
            f"{place}: {key[:200]!r} is not a key. Write SUBJECT/SESSION/SEQUENCE, each part at most "
            f"{MAX_PART_LENGTH} letters, digits, '.', '_' and '-', starting with a letter or digit."
        )
    return key


def subject_of(key: str) -> str:
    return key.partition("/")[0]


def session_of(key: str) -> str:
    """A scan's `subject/session`."""
    return key.rpartition("/")[0]


def sequence_of(key: str) -> str:
    return key.rpartition("/")[2]


def is_baseline(session: str) -> bool:
    """Whether a session's name says that it is the first visit."""
    return _BASELINE.fullmatch(session.rpartition("/")[2]) is not None


def natural_order(name: str) -> tuple[list[int | str], str]:
    """A sort key that puts visit2 before visit10."""
    return [int(piece) if at % 2 else piece for at, piece in enumerate(re.split(r"([0-9]+)", name))], name


def salted(secret: bytes, text: str) -> str:
    """A hash that only the holder of the secret can make, for names that must not identify a patient."""
    return hmac.new(secret, text.encode(errors="replace"), "sha256").hexdigest()
