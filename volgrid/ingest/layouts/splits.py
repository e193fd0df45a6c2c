"""Tells the folders that hold many patients, such as `train`, from a patient's own."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

_SPLIT_WORDS = {"train", "training", "test", "testing", "val", "valid", "validation"}
_COHORT_NAMES = {"data", "dataset", "database", "rawdata"}
_FORMAT_NAMES = {"nifti", "niftis", "nii", "nrrd", "mha", "dicom"}
_ONE_PERSON = {"patient", "subject", "case", "phantom"}
_CAMEL_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
_YEAR = re.compile(r"(19|20)[0-9][0-9]")


class Folders(NamedTuple):
    """A file's folders below the root. `groups` hold many patients, as `train` does, and `own` are those after them."""

    groups: tuple[str, ...]
    own: tuple[str, ...]

    @property
    def meta(self) -> dict[str, str]:
        """What the key no longer shows."""
        return {"folder": self.groups[-1]} if self.groups else {}


def folders_of(root: Path, path: Path) -> Folders:
    parts = path.relative_to(root).parts[:-1]
    count = next((at for at, part in enumerate(parts) if not _is_a_group(part)), len(parts))
    return Folders(parts[:count], parts[count:])


def _is_a_group(folder: str) -> bool:
    """`brats2015TrainingData` is one. `train_7` and `test_patient` are patients."""
    words = [word.lower() for word in _CAMEL_WORD.findall(folder)]
    is_numbered = any(word.isdecimal() and not _YEAR.fullmatch(word) for word in words) or folder[-1].isdecimal()
    names_a_split = not _SPLIT_WORDS.isdisjoint(words) and _ONE_PERSON.isdisjoint(words)
    return folder.lower() in _COHORT_NAMES | _FORMAT_NAMES or (names_a_split and not is_numbered)


def split_of(groups: Sequence[str]) -> str:
    """The last word such as "train" in those folders' names, or nothing."""
    words = [word.lower() for group in groups for word in _CAMEL_WORD.findall(group)]
    return next((word for word in reversed(words) if word in _SPLIT_WORDS), "")
