"""Sorts DICOM files into scans by their headers."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydicom
from pydicom.uid import UID, ImplicitVRLittleEndian

from volgrid.formats.scans.dicom_frames import STACKED_MODALITIES

_PARTS = {"P": "phase", "PHASE": "phase", "R": "real", "REAL": "real", "I": "imaginary", "IMAGINARY": "imaginary"}
_TAGS = [
    *("SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID", "StudyDate", "SeriesDate", "Modality"),
    *("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate", "SeriesNumber", "SeriesDescription"),
    *("ProtocolName", "InstanceNumber", "ImageType", "EchoNumbers", "ImageOrientationPatient", "Rows", "Columns"),
]


@dataclass(frozen=True, slots=True)
class Series:
    """The files of one scan. `variant` tells it from others of its DICOM series, such as a second echo."""

    paths: tuple[Path, ...]
    variant: str
    header: Any = field(repr=False)  # it names the patient

    @property
    def date(self) -> date | None:
        try:
            return date.fromisoformat(str(self.header.get("StudyDate") or self.header.get("SeriesDate")))
        except ValueError:
            return None


class _Stack(NamedTuple):
    header: Any
    traits: tuple[Any, ...]
    cosines: list[float]
    files: dict[str, tuple[int, Path]]


def read_header(path: Path, **options: Any) -> Any:
    dataset = pydicom.dcmread(path, force=True, **options)
    if "TransferSyntaxUID" not in dataset.file_meta:  # the standard's default, for files without a preamble
        dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    return dataset


def group_series(paths: Sequence[Path], failed: list[str], notes: list[str]) -> list[Series]:
    """Files that cannot be read are added to `failed`, and those that hold no image are counted in `notes`."""
    stacks, broken, passed_over = defaultdict[str, list[_Stack]](list), set(), Counter[str]()
    for path in paths:
        series_id = None
        try:
            header = read_header(path, stop_before_pixels=True, specific_tags=_TAGS)
            class_name = UID(header.get("SOPClassUID") or header.file_meta.MediaStorageSOPClassUID).name
            if "Image" not in class_name and (not class_name[0].isdigit() or "Rows" not in header):
                passed_over[class_name] += 1
                continue
            series_id = header.SeriesInstanceUID
            _place(stacks[series_id], header, path)
        except Exception as error:  # pydicom fails on a bad file in many ways
            broken.add(series_id)
            fate = "so its series is not stored" if series_id else "so a series beside it may lack a slice"
            failed.append(f"{path}: not a whole DICOM image ({str(error)[:200]}), {fate}. Copy it again or remove it.")
    notes += [f"{count} DICOM files of the class {name} were passed over." for name, count in passed_over.items()]
    return [series for series_id, parts in stacks.items() if series_id not in broken for series in _named(parts)]


def _place(stacks: list[_Stack], header: Any, path: Path) -> None:
    cosines = [float(cosine) for cosine in header.get("ImageOrientationPatient") or ()]
    instance = header.get("SOPInstanceUID") or str(path)
    alone = instance if not cosines and header.get("Modality") not in STACKED_MODALITIES else None
    part = next((_PARTS[word] for word in np.ravel(header.get("ImageType") or ())[2:] if word in _PARTS), "")
    traits = (str(header.get("EchoNumbers") or ""), part, header.Rows, header.Columns, alone)
    for stack in stacks:
        unplaced = not cosines or not stack.cosines  # stays with its series, which is then refused by name
        if stack.traits == traits and (unplaced or np.abs(np.subtract(stack.cosines, cosines)).max() < 1e-3):
            break
    else:
        stacks.append(stack := _Stack(header, traits, cosines, {}))
    number = int(header.get("InstanceNumber") or 0)
    stack.files.setdefault(f"{instance}/{number}", (number, path))  # a second copy of a file is passed over


def _named(stacks: list[_Stack]) -> list[Series]:
    several_echoes = len({stack.traits[0] for stack in stacks}) > 1
    series, taken = [], Counter[str]()
    for stack in sorted(stacks, key=lambda stack: (-len(stack.files), min(stack.files.values()))):
        echo, part = stack.traits[:2]
        words = [f"echo{echo}" if several_echoes else "", part]
        taken[name := "_".join(words)] += 1
        variant = "_".join(filter(None, [*words, f"part{taken[name]}" if taken[name] > 1 else ""]))
        series.append(Series(tuple(sorted(path for _, path in stack.files.values())), variant, stack.header))
    return series
