"""Whose a file is, by its folders and its name, where no known layout says so."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from volgrid.ingest.layouts.words import kind_by_name, names_an_image
from volgrid.ingest.plan import ONLY_SESSION

_SPLIT_WORDS = {"train", "training", "test", "testing", "val", "valid", "validation"}
_COHORT_NAMES = {"data", "dataset", "database"}
_ONE_PERSON = {"patient", "subject", "case", "phantom"}
_CAMEL_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
_YEAR = re.compile(r"(19|20)[0-9][0-9]")
_VISIT = re.compile(
    r"(.*[0-9].*?)[_-]((?:frame|phase|visit|ses|session|study|time|tp)[_-]?[0-9]+|ED|ES)", re.IGNORECASE
)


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
    return folder.lower() in _COHORT_NAMES or (names_a_split and not is_numbered)


def names_only_a_kind(folder: str) -> bool:
    """True of `images`, `FLAIR` and `labels`, which hold a file for each patient."""
    return folder.isalpha() and _names_a_sequence(folder)


def case_and_sequence(stem: str) -> tuple[str, str]:
    """`case7_T2_mask` as "case7" and "T2_mask". The case is empty if the name has no number of its own."""
    words = re.split(r"([_\s-]+)", stem)  # with their separators
    count = len(words)
    while count > 0 and _names_a_sequence(words[count - 1]):
        count -= 2
    case = "".join(words[: max(count, 0)])
    return (case, "".join(words[count + 1 :])) if re.search(r"[0-9]", case) else ("", stem)


def subject_and_session(case: str) -> tuple[str, str]:
    """The frames of `patient001_frame01` and `patient001_frame12` are one patient's, and no split may part them."""
    visit = _VISIT.fullmatch(case)
    return (visit[1], visit[2]) if visit else (case, ONLY_SESSION)


def split_of(groups: Sequence[str]) -> str:
    """The last word such as "train" in those folders' names, or nothing."""
    words = [word.lower() for group in groups for word in _CAMEL_WORD.findall(group)]
    return next((word for word in reversed(words) if word in _SPLIT_WORDS), "")


def _names_a_sequence(word: str) -> bool:
    return kind_by_name(word) == "mask" or names_an_image(word)
