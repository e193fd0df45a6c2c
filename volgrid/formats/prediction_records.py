"""The hidden record beside a file that `predict` wrote.

It is a JSON object from the file's SHA-256 to the stamp of the run that wrote those bytes. Under "training_subject" it
has the SHA-256 again if the case was among the model's training patients. Under "case" it has hashes of some marks of
the case, which tell it from another of the same name.
"""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from volgrid.disk import written_whole
from volgrid.outputs import HIDDEN_FOLDER

PROBABILITIES = "probabilities"  # the folder of those files, within that of the masks
TRAINING_SUBJECT = "training_subject"  # also the name of the metadata that says so in a store
_CASE = "case"


class Provenance(NamedTuple):
    stamp: str
    marks: Sequence[str]
    training_subject: bool


def stamp_of(path: Path) -> str | None:
    """Of the run that wrote the file as it is now; None if no run did."""
    return _record(path).get(_digest(path))


def has_changed(path: Path) -> bool:
    """Whether a run wrote a file of this name, and the one that is there is another."""
    return path.is_file() and bool(_record(path)) and stamp_of(path) is None


def is_of_training_subject(path: Path) -> bool:
    marked = _record(path).get(TRAINING_SUBJECT)
    return marked is not None and marked == _digest(path)


def is_of_another_case(path: Path, marks: Sequence[str]) -> bool:
    known = _record(path).get(_CASE, "").split()
    return bool(known) and not set(known) & set(_hashed(marks))


def note_replacement(written: Path, path: Path, about: Provenance) -> None:
    """Before `written` becomes `path`. The record knows the old file and the new one, whichever a kill leaves.

    It is drafted beside `written`, so nothing unfinished lies anywhere else.
    """
    record = {_CASE: " ".join(_hashed(about.marks))}
    if path.exists():
        old_digest = _digest(path)
        if old_stamp := _record(path).get(old_digest):
            record[old_digest] = old_stamp
    digest = _digest(written)
    record[digest] = about.stamp
    if about.training_subject:
        record[TRAINING_SUBJECT] = digest
    draft = written.with_name(_record_path(path).name)
    with written_whole(draft) as file:
        file.write(json.dumps(record).encode())
    draft.replace(_record_path(path))


def _hashed(marks: Sequence[str]) -> list[str]:
    """A path may name the patient."""
    return [hashlib.sha256(os.fsencode(mark)).hexdigest()[:16] for mark in marks]


def _record_path(path: Path) -> Path:
    return path.parent / HIDDEN_FOLDER / f"{path.name}.json"


def _record(path: Path) -> dict[str, str]:
    """Empty if there is none that can be read."""
    try:
        return dict(json.loads(_record_path(path).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
