"""Reads 3D Slicer's `.seg.nrrd`, whose overlapping segments lie in layers."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from volgrid.formats.scans.itk import read_itk
from volgrid.formats.scans.volume import Volume
from volgrid.geometry import Grid


def read_slicer_seg(path: Path, grid: Grid | None) -> Iterator[Volume]:
    """A mask for each layer. Slicer crops them, so they are padded to the image's `grid` where they are part of it."""
    volume, reader = read_itk(path), sitk.ImageFileReader()
    reader.SetImageIO("NrrdImageIO")
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    fields = {name: reader.GetMetaData(name) for name in reader.GetMetaDataKeys() if re.match(r"Segment\d", name)}
    segments = list(takewhile(lambda at: f"Segment{at}_Name" in fields, count()))
    layers = volume.voxels if volume.voxels.ndim == 4 else volume.voxels[None]
    for layer, voxels in enumerate(layers):
        names = {  # before Slicer 4.11, each segment was the value 1 of a layer of its own
            int(fields.get(f"Segment{at}_LabelValue", 1)): fields[f"Segment{at}_Name"].strip()
            for at in segments
            if int(fields.get(f"Segment{at}_Layer", at)) == layer
        }
        mask = replace(volume, voxels=voxels, names={value: name for value, name in names.items() if name})
        yield _padded(mask, grid) if grid else mask


def _padded(mask: Volume, grid: Grid) -> Volume:
    corner = np.rint(grid.to_indices(mask.grid.to_mm([0, 0, 0]))).astype(int)
    affine = grid.affine.copy()
    affine[:3, 3] = grid.to_mm(corner)
    end = corner + mask.grid.shape
    if corner.min() < 0 or (end > grid.shape).any() or not mask.grid.matches(Grid(mask.grid.shape, affine)):
        return mask
    widths: Any = np.column_stack([corner, grid.shape - end])
    return replace(mask, voxels=np.pad(mask.voxels, widths) if widths.any() else mask.voxels, grid=grid)
