"""Reads a file of a format that another package added, and holds the result to what built-in readers ensure.

- A scan is one file. Ingest reads it again only when that file has changed.
- Suffixes are written in lower case, and match in any case. volgrid reads its own suffixes itself. If an added format
  claims one of those, one of DICOM's, an archive's or a table's, or another added format's, volgrid stops with an error
  when it first looks for added formats. It looks only once it meets a file without a built-in suffix.
"""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from volgrid.errors import InputError
from volgrid.formats.scans.scan_format import ScanFile, ScanFormat
from volgrid.formats.scans.volume import Volume
from volgrid.geometry import Grid


def read_added(scan_format: ScanFormat, file: ScanFile) -> Volume:
    volume = scan_format.reader(file)
    if not (isinstance(volume, Volume) and isinstance(volume.voxels, np.ndarray) and isinstance(volume.grid, Grid)):
        raise _fault(file.path, scan_format, f"{volume!r:.80}, and not a Volume of a NumPy array and a Grid")
    voxels = np.asarray(volume.voxels)
    if voxels.ndim not in (3, 4) or voxels.shape[-3:] != volume.grid.shape:
        found = f"voxels of shape {voxels.shape} on a grid of {volume.grid.shape}, which is (slice, row, column)"
        raise _fault(file.path, scan_format, found)
    file.check_size(voxels.shape, voxels.dtype)
    if voxels.ndim == 4 and len(voxels) == 1:
        voxels = voxels[0]
    volume = replace(volume, voxels=voxels, format=scan_format.name)
    volume = replace(volume, **_plain_fields(volume, file.path, scan_format))
    if volume.slope == 0:
        raise _fault(file.path, scan_format, "a slope of 0")
    return replace(volume, modality=volume.modality.upper() if volume.modality else None)


def _plain_fields(volume: Volume, path: Path, scan_format: ScanFormat) -> dict[str, Any]:
    """Each field of the header after a trip through JSON, so that a store can read back whatever it is given."""
    plain = {}
    for field in fields(Volume):
        if field.name in ("voxels", "grid"):
            continue
        value = getattr(volume, field.name)
        try:
            plain[field.name] = msgspec.json.decode(msgspec.json.encode(value, enc_hook=_from_numpy), type=field.type)
        except (TypeError, msgspec.MsgspecError) as error:
            raise _fault(path, scan_format, f"{field.name}={value!r:.80} ({error})") from None
    return plain


def _from_numpy(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be stored")


def _fault(path: Path, scan_format: ScanFormat, found: str) -> InputError:
    return InputError(
        f"{path}: the reader of {scan_format.name} gave {found}. Check the file, or mend the package with that reader."
    )
