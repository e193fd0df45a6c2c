"""One DICOM file's header and pixels."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom.pixels import apply_color_lut, apply_modality_lut
from pydicom.uid import ImplicitVRLittleEndian

from volgrid.errors import InputError
from volgrid.formats.scans.dicom_jpeg import plugin_for
from volgrid.formats.scans.volume import ACQUISITION_FIELDS, Volume, unpacked

_QUANTITATIVE = ("CT", "PT", "NM")


def read_header(file: Path | IO[bytes], **options: Any) -> Any:
    opened: Any = unpacked(file) if isinstance(file, Path) else nullcontext(file)
    with opened as stream:
        dataset = pydicom.dcmread(stream, force=True, **options)
    if "TransferSyntaxUID" not in dataset.file_meta:  # the standard's default, for files without a preamble
        dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    return dataset


def value_table(header: Any) -> Any:
    """The lookup table that stands in for a slope and an intercept, if there is one."""
    tables = header.get("ModalityLUTSequence")
    return tables[0] if tables and "RescaleSlope" not in header else None


def has_palette(header: Any) -> bool:
    """Whether its values stand only for colours. In nuclear medicine they are counts, which a palette merely shows."""
    return header.get("PhotometricInterpretation") == "PALETTE COLOR" and header.get("Modality") != "NM"


def read_pixels(path: Path, *, coloured: bool = False) -> NDArray[Any]:
    """As (frame, row, column), with any colour last, through any `value_table` or, if `coloured`, its palette."""
    dataset = read_header(path)
    try:
        dataset.pixel_array_options(decoding_plugin=plugin_for(dataset.file_meta.TransferSyntaxUID))
        pixels = dataset.pixel_array
        if coloured:
            pixels = _palette_colours(pixels, dataset)
        elif value_table(dataset):
            pixels = apply_modality_lut(pixels, dataset)
    except MemoryError:
        raise
    except Exception as error:  # each decoder fails in its own way
        detail = " ".join(str(error).split())[:300]
        raise InputError(
            f"{path}: its pixels cannot be decoded ({detail}). If it is cut off, copy it again."
        ) from error
    return pixels if int(dataset.get("NumberOfFrames") or 1) > 1 else pixels[None]


def _palette_colours(indices: NDArray[Any], dataset: Any) -> NDArray[np.uint8]:
    """In 8 bits. Some writers declare entries of 16 bits and fill only the low 8."""
    count, first, _ = dataset.RedPaletteColorLookupTableDescriptor
    highest = apply_color_lut(np.arange(first, first + (count or 1 << 16)), dataset).max()
    return (apply_color_lut(indices, dataset)[..., :3] >> (8 if highest > 255 else 0)).astype(np.uint8)


def acquisition_meta(header: Any) -> dict[str, str | float]:
    """The only fields that are copied from a header. None of them identifies a patient."""
    shared = (header.get("SharedFunctionalGroupsSequence") or [()])[0]
    holders = [header, *(item for group in shared if group.VR == "SQ" for item in group.value)]
    meta: dict[str, str | float] = {}
    for keyword, name in ACQUISITION_FIELDS.items():
        value = next((holder.get(keyword) for holder in holders if holder.get(keyword)), None)
        if isinstance(value, float):
            meta |= {name: float(value)} if abs(value) < 1e9 else {}
        elif value:
            meta[name] = " ".join(map(str, np.ravel(value))).strip()
    return meta


def padding_range(header: Any) -> tuple[float, float] | None:
    """The stored numbers that lie outside the field of view. Writers often mark a signed value as unsigned."""
    ends = [header.get(name) for name in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    ends = [int.from_bytes(end, "little") if isinstance(end, bytes) else end for end in ends if end is not None]
    ends = [end - 65536 if header.get("PixelRepresentation") and end > 32767 else end for end in ends]
    ends = apply_modality_lut(np.array(ends), header).tolist() if ends and value_table(header) else ends
    return (min(ends), max(ends)) if ends else None


def stated_units(header: Any) -> str | None:
    """Of the rescaled values. A CT's are Hounsfield units unless it says otherwise."""
    shared = (header.get("SharedFunctionalGroupsSequence") or [{}])[0]
    holders = (header, *shared.get("PixelValueTransformationSequence", ()))
    stated = next((str(holder.RescaleType).strip() for holder in holders if holder.get("RescaleType")), None)
    if stated is None:
        return "HU" if header.get("Modality") == "CT" and header.get("SamplesPerPixel", 1) == 1 else None
    return None if stated.upper() in ("US", "NORMALIZED", "NO UNITS") else stated


def bright_where_high(volume: Volume, header: Any) -> Volume:
    """MONOCHROME1 is shown dark where it is high. Its scaling is turned over, unless its values are measurements."""
    if header.get("PhotometricInterpretation") != "MONOCHROME1" or header.get("Modality") in _QUANTITATIVE:
        return volume
    if volume.voxels.dtype.kind == "f" or value_table(header):
        ends = float(np.nanmin(volume.voxels)) + float(np.nanmax(volume.voxels))
    else:
        ends = (
            -1 if header.get("PixelRepresentation") else 2 ** int(header.get("BitsStored") or header.BitsAllocated) - 1
        )
    note = "it is MONOCHROME1, so its values are turned over to make dense tissue bright; its stored numbers stay"
    return replace(
        volume, slope=-volume.slope, intercept=volume.slope * ends + volume.intercept, notes=(*volume.notes, note)
    )


def value_notes(header: Any) -> list[str]:
    """What the stored values do not show."""
    notes = []
    frame = (header.get("PerFrameFunctionalGroupsSequence") or [{}])[0]
    holders = [header, *(frame[0x2005140F].value if 0x2005140F in frame and frame[0x2005140F].VR == "SQ" else ())]
    if "philips" in str(header.get("Manufacturer")).lower() and any(0x2005100E in holder for holder in holders):
        notes.append(
            "its values follow RescaleSlope; Philips' private scale slope (2005,100E), which makes series comparable, "
            "is not applied"
        )
    return notes
