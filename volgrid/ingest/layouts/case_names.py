"""Tells the files whose own names say whose they are, as `labels/case7.nii` and `volume-12.nii` do.

Numbered files are patients if two are called such as `case7`, or if five differ only in their numbers. They are not if
other folders have the same names, if they repeat their folder's name, or if they count such things as echoes or visits.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from volgrid.formats.scans import split_name
from volgrid.ingest.layouts.splits import folders_of, is_called_a_patient
from volgrid.ingest.layouts.words import kind_by_name, modality_of, names_a_sequence
from volgrid.ingest.plan import ONLY_SESSION

_LEAST_CASES = 5  # fewer numbered files could as well be one patient's
_NUMBER = re.compile(r"[0-9]+")
_NUMBERED_WORD = re.compile(r"[A-Za-z]+[0-9]{2,}")  # such as label0001, where the number is the case
_VISIT_WORDS = "frame|phase|visit|ses|session|study|time|tp"
_VISIT = re.compile(rf"(.*[0-9].*?)[_-]((?:{_VISIT_WORDS})[_-]?[0-9]+|ED|ES)", re.IGNORECASE)
_WITHIN_A_PATIENT = re.compile(
    rf"(?<![a-z])({_VISIT_WORDS}|echo|run|series|acq|dyn|rater|reader|instance|lesion|slice|b|e|t)[_-]?[0-9]+$",
    re.IGNORECASE,
)
_CHANNEL = re.compile(r"(.*[0-9].*)_(000[0-9])")


class CaseName(NamedTuple):
    """A file's name in two parts. `case` is empty if the name has no number of its own."""

    case: str
    sequence: str


def case_name(stem: str) -> CaseName:
    """`case7_T2_mask` is "case7" and "T2_mask", and `label0001` is "0001" and "label"."""
    words = re.split(r"([_\s-]+)", stem)  # with their separators
    count = len(words)
    while count > 0 and names_a_sequence(words[count - 1]) and not _NUMBERED_WORD.fullmatch(words[count - 1]):
        count -= 2
    case, sequence = "".join(words[: max(count, 0)]), "".join(words[count + 1 :])
    if not _NUMBER.search(case):
        return CaseName("", stem)
    leading = re.fullmatch(r"([A-Za-z]+)[_-]?([0-9]+)", case)
    if leading and not sequence and names_a_sequence(leading[1]):
        return CaseName(leading[2], leading[1])
    return CaseName(case, sequence)


def subject_and_session(case: str) -> tuple[str, str]:
    """The frames of `patient001_frame01` and `patient001_frame12` are one patient's, and no split may part them."""
    visit = _VISIT.fullmatch(case)
    return (visit[1], visit[2]) if visit else (case, ONLY_SESSION)


def cases_by_name(root: Path, files: Sequence[Path]) -> dict[Path, CaseName]:
    """Of the files that are not named by their folder. Each has a sequence.

    Folders such as `train` and `images` surely hold many patients. So does one whose files are numbered like them.
    """
    by_folder = defaultdict[Path, dict[Path, CaseName]](dict)
    for path in files:
        if (name := case_name(split_name(path)[0])).case:
            by_folder[path.parent][path] = name
    uses = Counter(name for names in by_folder.values() for name in set(names.values()))

    named = dict[Path, CaseName]()
    for folder, names in by_folder.items():
        folders = folders_of(root, next(iter(names)))
        is_by_kind = len(folders.own) == 1 and _names_only_a_kind(folder.name)
        kind = folder.name if is_by_kind else folders.kind or "image"
        is_cohort = is_by_kind or (folders.groups and not folders.own)
        if is_cohort or _are_patients(folder, names, uses):
            names = _without_channel_numbers(names)
            named |= {path: name._replace(sequence=with_kind(name.sequence, kind)) for path, name in names.items()}
        else:
            named |= _visits(folder, names)
    return named


def _are_patients(folder: Path, names: Mapping[Path, CaseName], uses: Mapping[CaseName, int]) -> bool:
    """A patient's own files have numbers too. But they repeat its name, or have the names that other folders' have."""
    own = [
        name
        for path, name in names.items()
        if split_name(path)[1] != "picture" and uses[name] == 1 and folder.name not in name.case
        if is_called_a_patient(name.case) or not _WITHIN_A_PATIENT.search(name.case)
    ]
    if 2 * len(own) <= len(names):
        return False
    called_so = {subject_and_session(name.case)[0] for name in own if is_called_a_patient(name.case)}
    alike = Counter((_NUMBER.sub("0", name.case), name.sequence) for name in own)
    return len(called_so) > 1 or max(alike.values()) >= _LEAST_CASES


def _visits(folder: Path, names: Mapping[Path, CaseName]) -> dict[Path, CaseName]:
    """Those such as ACDC's `patient001/patient001_frame01_gt.nii.gz`."""
    return {
        path: name._replace(sequence=name.sequence or "image")
        for path, name in names.items()
        if name.case != folder.name and subject_and_session(name.case)[0] == folder.name
    }


def _without_channel_numbers(names: dict[Path, CaseName]) -> dict[Path, CaseName]:
    """nnU-Net's `case7_0000` is the first channel of `case7`."""
    parts = {path: match for path, name in names.items() if (match := _CHANNEL.fullmatch(name.case))}
    cases = {match[1] for match in parts.values()}
    first_channels = {match[1] for match in parts.values() if match[2] == "0000"}
    if len(parts) < len(names) or len(cases) < 2 or first_channels != cases:
        return names
    has_several = len(parts) > len(cases)
    return {path: CaseName(match[1], match[2] if has_several else "") for path, match in parts.items()}


def with_kind(sequence: str, folder: str) -> str:
    """The name of a sequence whose file lies in a folder such as `images`, `FLAIR` or `labels`."""
    kind = folder if modality_of(folder) else folder.lower().removesuffix("s")
    if not sequence:
        return kind
    makes_a_mask = kind_by_name(folder) == "mask" and kind_by_name(sequence) == "image"
    return f"{sequence}_{kind}" if makes_a_mask or modality_of(folder) else sequence


def _names_only_a_kind(folder: str) -> bool:
    return folder.isalpha() and names_a_sequence(folder)
