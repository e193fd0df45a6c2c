"""Sorts DICOM files into scans by their headers.

What a series gives if it has:
- Numbered echoes, phase images, Dixon's water and fat, stacks of another orientation: a scan for each, such as
  `dual_2_echo1` or `dixon_5_fat`.
- Acquisitions that overlap, such as a plain and a contrast pass of CT, or two tube voltages: a scan for each:
  `CT_2_pass1`, `CT_2_pass2`.
- Several frames at each position: a fourth axis. A note says what it is ordered by, and whether it mixes kinds of
  image.
- A last volume that is cut short: the whole volumes. A note names the files that are left out.
- A Siemens mosaic that has lost its CSA header: a scan without an orientation, since its slices could run either way.
  Refused if their number is lost too.
- The same slice twice: one is stored, with a note.
- A SeriesInstanceUID for each slice, under one series number and time: one scan, with a note.
- One SeriesInstanceUID for several series numbers, or for descriptions that overlap: a scan for each.
- Unevenly spaced slices: refused, with the gaps named. `--even-slices` interpolates them to the smallest gap, and the
  series' SEG or RTSTRUCT gives each new slice the labels of the nearest old one.
- Screenshots, reports and vendors' private files: passed over, with a note.

Values and spacing:
- A PALETTE COLOR image is stored as its colours. A mask keeps its indices, and nuclear medicine its counts.
- A MONOCHROME1 image keeps its stored numbers and gets a negative slope, so that bone is bright. CT, PET and nuclear
  medicine keep their values.
- Voxels with the PixelPaddingValue are kept, but left out of `scan.stats` and so of the default window.
- A radiograph without a PixelSpacing takes its ImagerPixelSpacing, or else has no spacing.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydicom.uid import UID

from volgrid.formats.scans.dicom_files import read_header
from volgrid.formats.scans.dicom_frames import STACKED_MODALITIES
from volgrid.formats.scans.dicom_order import are_separate_passes
from volgrid.formats.scans.volume import unpacked

_PARTS = {"P": "phase", "PHASE": "phase", "R": "real", "REAL": "real", "I": "imaginary", "IMAGINARY": "imaginary"}
_LABEL_FORMATS = {
    "1.2.840.10008.5.1.4.1.1.66.4": "dicom-seg",
    "1.2.840.10008.5.1.4.1.1.66.7": "dicom-seg",
    "1.2.840.10008.5.1.4.1.1.481.3": "rtstruct",
}
_OWNERS = ("PatientID", "StudyInstanceUID", "Modality", "SeriesNumber")
_TAGS = [
    *("SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID", "StudyDate", "SeriesDate", "Modality"),
    *("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate", "SeriesNumber", "SeriesDescription"),
    *("ProtocolName", "InstanceNumber", "ImageType", "EchoNumbers", "ImageOrientationPatient", "Rows", "Columns"),
    *("ImagePositionPatient", "SliceThickness", "SeriesTime", "AcquisitionNumber", "AcquisitionTime", "NumberOfFrames"),
    *("ContrastBolusAgent", "ConvolutionKernel", "KVP", "FrameOfReferenceUID", "ReferencedSeriesSequence"),
    "ReferencedFrameOfReferenceSequence",
]


@dataclass(frozen=True, slots=True)
class Series:
    """The files of one scan. `variant` tells it from others of its DICOM series, such as a second echo.

    `format` is "dicom" for images, and "dicom-seg" or "rtstruct" for a file of labels.
    """

    paths: tuple[Path, ...]
    variant: str
    header: Any = field(repr=False)  # it names the patient
    instances: frozenset[str] = frozenset()
    format: str = "dicom"

    @property
    def date(self) -> date | None:
        try:
            return date.fromisoformat(str(self.header.get("StudyDate") or self.header.get("SeriesDate")))
        except ValueError:
            return None

    @property
    def identity(self) -> str:
        """The same for every export of this scan, and for no other. It is not to be stored unhashed."""
        if self.format != "dicom":
            return " ".join(_texts(self.header, "SOPInstanceUID", "SeriesInstanceUID", "SeriesNumber"))
        return " ".join((*_texts(self.header, "SeriesInstanceUID", "SeriesNumber", "SeriesDescription"), self.variant))

    def references(self, keyword: str) -> list[str]:
        """The UIDs of that kind that a file of labels points to, such as its images' SeriesInstanceUID."""
        names = ("ReferencedSeriesSequence", "ReferencedFrameOfReferenceSequence")
        items = [item for name in names for item in self.header.get(name) or ()]
        return [str(element.value) for item in items for element in item.iterall() if element.keyword == keyword]


class _DicomImage(NamedTuple):
    """`depth` is the distance along the normal, and None where the file's top level does not place it."""

    path: Path
    header: Any
    cosines: list[float]
    depth: float | None


def group_series(paths: Sequence[Path], failed: list[str], notes: list[str]) -> list[Series]:
    """Files that cannot be read are added to `failed`, and those that hold no scan are counted in `notes`."""
    images, labels, broken, passed_over = defaultdict[str, list[_DicomImage]](list), [], set(), Counter[str]()
    for path in paths:
        series_id = None
        try:
            with unpacked(path) as file:
                header = read_header(file, stop_before_pixels=True, specific_tags=_TAGS)
                has_pixels = bool(file.read(1)) or header.file_meta.TransferSyntaxUID.name.startswith("Deflated")
            sop_class = UID(header.get("SOPClassUID") or header.file_meta.MediaStorageSOPClassUID)
            if sop_class in _LABEL_FORMATS:
                labels.append(Series((path,), "", header, format=_LABEL_FORMATS[sop_class]))
            elif len(header) and not _is_scan(sop_class, header, has_pixels):
                passed_over[sop_class.name] += 1
            else:
                images[series_id := header.SeriesInstanceUID].append(_image(path, header))
        except MemoryError:
            raise
        except Exception as error:  # pydicom fails on a bad file in many ways
            broken.add(series_id)
            fate = "so its series is not stored" if series_id else "so a series beside it may lack a slice"
            failed.append(f"{path}: not a whole DICOM image ({str(error)[:200]}), {fate}. Copy it again or remove it.")
    notes += [f"{count} DICOM files of the class {name} were passed over." for name, count in passed_over.items()]
    whole = _joined([one for uid, members in images.items() if uid not in broken for one in _untangled(members)], notes)
    return [*(series for members in whole for series in _scans(members, notes)), *labels]


def _is_scan(sop_class: UID, header: Any, has_pixels: bool) -> bool:
    """Not a report, a vendor's private data or a screenshot of a CT, MR or PET study."""
    unplaced = header.get("Modality") in STACKED_MODALITIES and not header.get("ImagePositionPatient")
    if sop_class.name[0].isdigit():
        return has_pixels and "Rows" in header and not (unplaced and int(header.get("NumberOfFrames") or 1) == 1)
    return "Image" in sop_class.name and not (unplaced and "Secondary Capture" in sop_class.name)


def _image(path: Path, header: Any) -> _DicomImage:
    if not (header.Rows and header.Columns):
        raise ValueError("it has no rows or no columns")
    cosines = [float(cosine) for cosine in header.get("ImageOrientationPatient") or ()]
    position = [float(along) for along in header.get("ImagePositionPatient") or ()]
    placed = len(cosines) == 6 and len(position) == 3
    depth = float(np.cross(cosines[:3], cosines[3:]) @ position) if placed else None
    return _DicomImage(path, header, cosines if len(cosines) == 6 else [], depth)


def _grouped(images: Iterable[_DicomImage], trait: Callable[[Any], Hashable]) -> dict[Any, list[_DicomImage]]:
    groups = defaultdict(list)
    for image in images:
        groups[trait(image.header)].append(image)
    return groups


def _texts(header: Any, *names: str) -> tuple[str, ...]:
    return tuple(str(header.get(name) or "") for name in names)


def _untangled(images: list[_DicomImage]) -> list[list[_DicomImage]]:
    """An anonymiser may leave several series with one UID. A description that only changes along a stack tells none."""
    series = list[list[_DicomImage]]()
    for members in _grouped(images, lambda header: _texts(header, *_OWNERS)).values():
        described = _grouped(members, lambda header: _texts(header, "SeriesDescription"))
        series += described.values() if _overlap(described) else [members]
    return series


def _joined(all_series: list[list[_DicomImage]], notes: list[str]) -> list[list[_DicomImage]]:
    """Some scanners give each slice position a SeriesInstanceUID of its own."""
    alike, result = defaultdict(list), []
    for images in all_series:
        header, depths = images[0].header, {image.depth for image in images}
        if len(depths) == 1 and None not in depths and header.get("SeriesNumber") is not None:
            names = ("StudyInstanceUID", "SeriesNumber", "SeriesDate", "SeriesTime", "SeriesDescription", "Modality")
            alike[_texts(header, *names)].append(images)
        else:
            result.append(images)
    for parts in alike.values():
        if len({images[0].depth for images in parts}) == len(parts) > 1:
            result.append([image for images in parts for image in images])
            notes.append(f"{parts[0][0].path.parent}: {len(parts)} slices with a SeriesInstanceUID each were joined.")
        else:
            result += parts
    return result


def _scans(images: list[_DicomImage], notes: list[str]) -> list[Series]:
    """One DICOM series as scans, largest first."""
    stacks = [
        (echo, [part, *words], members)
        for (echo, part, *_), alike in _grouped(images, _traits).items()
        for parallel in _by_orientation(alike)
        for words, members in _by_acquisition(parallel, notes)
    ]
    several_echoes, series, taken = len({echo for echo, _, _ in stacks}) > 1, [], Counter[str]()
    for echo, words, members in sorted(stacks, key=lambda stack: (-len(stack[2]), min(map(_rank, stack[2])))):
        taken[name := "_".join(filter(None, [f"echo{echo}" if several_echoes else "", *words]))] += 1
        variant = "_".join(filter(None, [name, f"part{taken[name]}" if taken[name] > 1 else ""]))
        instances = frozenset(str(image.header.get("SOPInstanceUID")) for image in members)
        series.append(Series(tuple(sorted(image.path for image in members)), variant, members[0].header, instances))
    return series


def _rank(image: _DicomImage) -> tuple[int, Path]:
    number = image.header.get("InstanceNumber")
    return number if isinstance(number, int) else 0, image.path


def _traits(header: Any) -> tuple[Any, ...]:
    """Each projection, such as a radiograph, is a scan of its own."""
    is_projection = not header.get("ImageOrientationPatient") and header.get("Modality") not in STACKED_MODALITIES
    part = next((_PARTS[word] for word in _image_type(header)[2:] if word in _PARTS), "")
    instance = (header.get("SOPInstanceUID") or id(header), *_texts(header, "InstanceNumber"))
    return *_texts(header, "EchoNumbers"), part, header.Rows, header.Columns, is_projection and instance


def _image_type(header: Any) -> tuple[str, ...]:
    return tuple(map(str, np.ravel(header.get("ImageType") or ())))


def _by_orientation(images: list[_DicomImage]) -> list[list[_DicomImage]]:
    stacks: list[list[_DicomImage]] = []
    for image in images:
        for stack in stacks:
            unplaced = not image.cosines or not stack[0].cosines  # stays with its series, which is refused by name
            if unplaced or np.abs(np.subtract(stack[0].cosines, image.cosines)).max() < 1e-3:
                stack.append(image)
                break
        else:
            stacks.append([image])
    return stacks


def _by_acquisition(images: list[_DicomImage], notes: list[str]) -> list[tuple[list[str], list[_DicomImage]]]:
    """Splits what one stack would blend: kinds of image, such as Dixon's water and fat, and passes of the table."""
    if any(image.depth is None for image in images):
        return [([], images)]
    if _overlap(kinds := _grouped(images, _image_type)):
        common = set.intersection(*map(set, kinds))
        named = {"_".join(word.lower() for word in kind if word not in common): kinds[kind] for kind in kinds}
        if len(named) == len(kinds):
            return [([name, *words], one) for name in named for words, one in _by_acquisition(named[name], notes)]
    if len(passes := _passes(images)) == 1:
        return [([], images)]
    notes.append(f"{images[0].path.parent}: a series has {len(passes)} acquisitions that overlap, so each is a scan.")
    return [([f"pass{at}"], members) for at, members in enumerate(passes, 1)]


def _passes(images: list[_DicomImage]) -> list[list[_DicomImage]]:
    """In the order of acquisition."""
    first = images[0].header
    modality, thickness_mm = first.get("Modality"), first.get("SliceThickness")
    groups = _grouped(images, lambda header: _texts(header, "ContrastBolusAgent", "ConvolutionKernel", "KVP"))
    if modality != "CT" or not _overlap(groups):
        for name in ("AcquisitionNumber", "AcquisitionTime") if modality == "CT" else ("AcquisitionNumber",):
            depths = [(image.header.get(name), image.depth or 0.0) for image in images]
            if are_separate_passes(depths, modality, thickness_mm if isinstance(thickness_mm, float) else 0.0):
                groups = _grouped(images, lambda header: header.get(name))  # noqa: B023 - it is called at once
                break
        else:
            return [images]
    ordered = sorted(groups.values(), key=lambda one: (_texts(one[0].header, "AcquisitionTime"), min(map(_rank, one))))
    return [members for group in ordered for members in _passes(group)]


def _overlap(groups: dict[Any, list[_DicomImage]]) -> bool:
    """Whether any two groups cover some of the same stretch. A lone odd slice within a stack does not count."""
    depths = [[round(image.depth or 0.0, 1) for image in images] for images in groups.values()]
    if sum(len(set(along)) for along in depths) > len({depth for along in depths for depth in along}):
        return True
    spans = sorted((min(along), max(along)) for along in depths if len(along) > 1)
    return any(spans[at][0] < spans[at - 1][1] for at in range(1, len(spans)))
