"""A stored mask back onto the DICOM series that it was drawn on."""

import os
from pathlib import Path

from volgrid.errors import InputError
from volgrid.ingest.file_tree import dicom_files
from volgrid.outputs import replacing_file
from volgrid.store import Scan
from volgrid.store.values import whole_labels


def export_seg(
    mask: Scan, source: str | os.PathLike[str], out: str | os.PathLike[str], *, force: bool = False
) -> dict[int, int]:
    """Write a mask as a DICOM SEG on the series in a folder or an archive. Returns each label's segment number.

    `force` replaces a file that somebody has made or changed.
    """
    from volgrid.formats.scans.dicom_seg_export import write_seg

    if not Path(source).exists():
        raise InputError(f"{source}: no such folder. Name the one that holds the mask's images.")
    is_3d_mask = mask.kind == "mask" and mask.ndim == 3
    labels = whole_labels(mask[...]) if is_3d_mask else None
    if labels is None:
        raise InputError(f"{mask.key} is not a 3D mask of whole numbers, so it cannot be a DICOM SEG. Export NIfTI.")
    with dicom_files(Path(source)) as files, replacing_file(Path(out), "export", force=force) as draft:
        return write_seg(labels, mask.grid, mask.names, files, draft, mask.maker)
