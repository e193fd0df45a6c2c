"""The secret behind a store's hashed names. Its user keeps it, and the store has only a fingerprint of it."""

import os
from contextlib import suppress
from pathlib import Path

from volgrid.disk import written_whole
from volgrid.errors import DamageError, InputError
from volgrid.notes import warn_of
from volgrid.store import layout
from volgrid.store.keys import salted
from volgrid.store.records import SubjectRecord
from volgrid.store.storage import Storage

_FINGERPRINT_FILE = "_volgrid/salt-fingerprint"
_SALT_FILE = "_volgrid/salt"  # where formats 1 to 3 kept the salt itself
_PATHS = "paths"


def store_salt(storage: Storage, *, create: bool) -> bytes:
    """From `VOLGRID_SALT` or the user's folder. Any other than the store's own is refused, since it would give a
    patient a second name. A store that has none yet gets one, if `create` allows it.
    """
    given = os.environ.get("VOLGRID_SALT", "").encode()
    inside = storage.get(_SALT_FILE)
    wanted = _fingerprint(inside) if inside else _recorded_fingerprint(storage)
    if not wanted:
        first = given or _first_salt(storage, create)
        if not create:
            return first
        wanted = _record_fingerprint(storage, first)  # another writer may have been first

    salt = given or inside or _kept_salt(wanted)
    if salt and _fingerprint(salt) == wanted:
        return salt
    if given:
        raise InputError(
            f"{storage.url} names its patients by another salt than VOLGRID_SALT. Set that to the store's own, or "
            f"unset it if you have {_file_of(wanted)}."
        )
    raise InputError(
        f"{storage.url} names its patients by a salt that you do not have. Get it from the person who made the store, "
        f"and set VOLGRID_SALT to it or save it as {_file_of(wanted)}. Or use another store."
    )


def source_salt(storage: Storage, *, create: bool) -> bytes:
    """For the hashes of files' paths. It is the user's own, so anyone may add files. Older stores used their own."""
    given = os.environ.get("VOLGRID_SALT", "").encode()
    known = given or storage.get(_SALT_FILE) or _kept_salt(f"{_recorded_fingerprint(storage)}-{_PATHS}")
    if known:
        return known
    if create and not _kept_salt(_PATHS):
        with suppress(OSError):  # then a file that changes counts as another source, which only asks for --force
            _keep(_PATHS, _random_salt())
    return _kept_salt(_PATHS) or _random_salt()


def salt_file(storage: Storage) -> Path | None:
    """Where this user keeps the store's salt, if in a file."""
    fingerprint = _recorded_fingerprint(storage)
    return _file_of(fingerprint) if fingerprint and _kept_salt(fingerprint) else None


def move_salt_out(storage: Storage) -> None:
    """Of a store of an earlier format. It leaves the store only once it is safe in the user's folder."""
    if not (salt := storage.get(_SALT_FILE)):
        return
    try:
        file = _keep(_fingerprint(salt), salt)
        _keep(f"{_fingerprint(salt)}-{_PATHS}", salt)
    except OSError as error:
        message = f"{storage.url} still holds its salt, since that could not be moved ({error}). Set XDG_CONFIG_HOME."
    else:
        storage.put(_FINGERPRINT_FILE, _fingerprint(salt).encode())
        storage.delete(_SALT_FILE)
        message = f"The salt of {storage.url} has moved out of the store, to {file}. Keep it, to add DICOM files later."
    warn_of([message])


def _first_salt(storage: Storage, create: bool) -> bytes:
    if _has_hashed_names(storage):
        raise InputError(f"{storage.url} names its patients by a salt that was given as VOLGRID_SALT. Set that again.")
    salt = _random_salt()
    try:
        if create:
            _keep(_fingerprint(salt), salt)
    except OSError as error:
        raise InputError(
            f"The salt for {storage.url} cannot be saved ({error}). Set VOLGRID_SALT to a long secret, or "
            "XDG_CONFIG_HOME to a folder of your own."
        ) from error
    return salt


def _has_hashed_names(storage: Storage) -> bool:
    for subject in set(storage.folders("")) - {"_volgrid"} if layout.is_store(storage) else ():
        with suppress(DamageError):
            record = layout.read(storage, subject, SubjectRecord)
            if record and (record.patient or record.masked_first_day is not None):
                return True
    return False


def _random_salt() -> bytes:
    return os.urandom(32).hex().encode()


def _fingerprint(salt: bytes) -> str:
    return salted(salt, "the fingerprint of a salt")[:16]


def _recorded_fingerprint(storage: Storage) -> str:
    """Empty if the store has none. It becomes a file's name, so only its hexadecimal digits are taken."""
    text = (storage.get(_FINGERPRINT_FILE) or b"").decode(errors="replace")
    return "".join(digit for digit in text if digit in "0123456789abcdef")[:16]


def _record_fingerprint(storage: Storage, salt: bytes) -> str:
    storage.update(_FINGERPRINT_FILE, lambda old: old or _fingerprint(salt).encode())
    return _recorded_fingerprint(storage)


def _file_of(name: str) -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config").expanduser() / "volgrid" / "salts" / name


def _kept_salt(name: str) -> bytes | None:
    try:
        return _file_of(name).read_bytes().strip()
    except OSError:
        return None


def _keep(name: str, salt: bytes) -> Path:
    file = _file_of(name)
    file.parent.mkdir(0o700, parents=True, exist_ok=True)
    with written_whole(file) as stream:
        os.fchmod(stream.fileno(), 0o600)
        stream.write(salt)
    return file
