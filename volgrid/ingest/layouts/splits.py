"""Tells the folders that hold many patients, such as `train` or `hospital_a`, from a patient's own."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from volgrid.ingest.layouts.words import modality_of, names_a_sequence

_SPLIT_WORDS = {"train", "training", "test", "testing", "val", "valid", "validation"}
_COHORT_NAMES = {"data", "dataset", "database", "rawdata"}
_FORMAT_NAMES = {"nifti", "niftis", "nii", "nrrd", "mha", "dicom"}
_ONE_PERSON = {"patient", "subject", "case", "phantom"}
_SITE_WORDS = {"site", "hospital", "center", "centre", "clinic", "institution"}
_SCANNER_WORDS = {"scanner", "vendor"}
_PATIENT = re.compile(r"(patient|case|sub|subject)[_-]?[0-9]", re.IGNORECASE)
_CAMEL_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
_YEAR = re.compile(r"(19|20)[0-9][0-9]")


class Folders(NamedTuple):
    """A file's folders below the root. `groups` hold many patients, as `train` does, and `own` are those after them.

    `sources` are the groups that say where patients come from, such as `hospital_a`, `scanner2` or `Utrecht`.
    `kind` is a group that says what its files are, as `labels` does in `labels/case7/seg.nii`, or is empty.
    """

    groups: tuple[str, ...]
    own: tuple[str, ...]
    sources: tuple[str, ...]
    kind: str

    @property
    def meta(self) -> dict[str, str]:
        """What the key no longer shows."""
        groups = [group for group in self.groups if group != self.kind]
        return {"folder": groups[-1]} if groups else {}


def folders_of(root: Path, path: Path) -> Folders:
    parts = path.relative_to(root).parts[:-1]
    sources = []
    kind = ""
    count = 0
    for at, folder in enumerate(parts):
        below = parts[at + 1 :]
        if _is_a_kind(folder, below):
            kind = folder
        elif not _is_a_group(folder):
            if not _is_a_source(folder, below):
                break
            sources.append(folder)
        count += 1
    return Folders(parts[:count], parts[count:], tuple(sources), kind)


def is_called_a_patient(name: str) -> bool:
    return bool(_PATIENT.match(name))


def names_a_site(folder: str) -> bool:
    """Two sites may give one name to different patients. `site1_003` is a patient."""
    return _is_called(folder, _SITE_WORDS)


def _is_a_kind(folder: str, below: Sequence[str]) -> bool:
    """`images` or `T1` above the folders of patients or of sites. `p1_T1` is a patient's."""
    is_one_word = folder.isalnum() and (folder.isalpha() or modality_of(folder) is not None)
    holds_many = any(is_called_a_patient(name) or names_a_site(name) for name in below)
    return is_one_word and names_a_sequence(folder) and holds_many


def _is_a_source(folder: str, below: Sequence[str]) -> bool:
    """By its own name, or by a patient's in the folders `below` it."""
    if _is_called(folder, _SITE_WORDS | _SCANNER_WORDS):
        return True
    could_be_a_patient = any(map(str.isdecimal, folder)) or not _ONE_PERSON.isdisjoint(_words(folder))
    return any(map(is_called_a_patient, below)) and not could_be_a_patient and not names_a_sequence(folder)


def _is_called(folder: str, kinds: set[str]) -> bool:
    """As `site2`, `hospital_a` or `St_Marys_Hospital`. In a longer name, a number may be a patient's."""
    words = _words(folder)
    if not _ONE_PERSON.isdisjoint(words):
        return False
    if len(words) <= 2:
        return not kinds.isdisjoint(words)
    return words[-1] in kinds and not any(map(str.isdecimal, words))


def _words(folder: str) -> list[str]:
    return [word.lower() for word in _CAMEL_WORD.findall(folder)]


def _is_a_group(folder: str) -> bool:
    """`brats2015TrainingData` is one. `train_7` and `test_patient` are patients."""
    words = _words(folder)
    is_numbered = any(word.isdecimal() and not _YEAR.fullmatch(word) for word in words) or folder[-1].isdecimal()
    names_a_split = not _SPLIT_WORDS.isdisjoint(words) and _ONE_PERSON.isdisjoint(words)
    return folder.lower() in _COHORT_NAMES | _FORMAT_NAMES or (names_a_split and not is_numbered)


def split_of(groups: Sequence[str]) -> str:
    """The last word such as "train" in those folders' names, or nothing."""
    words = [word for group in groups for word in _words(group)]
    return next((word for word in reversed(words) if word in _SPLIT_WORDS), "")
