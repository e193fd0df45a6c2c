"""Boxes and tracks from masks.

A mask is a (slice, row, column) array, tensor or scan of whole numbers, with 0 for background. A lesion is a
26-connected set of voxels of one value, and that value is its label.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage import measure

from volgrid.errors import InputError
from volgrid.geometry import Boxes, Grid, View
from volgrid_kernels.arrays import is_tensor, to_device, to_numpy


def mask_boxes(mask: Any) -> Boxes:
    """One 3D box in voxels round each lesion, in the order that a scan of the array meets them."""
    lesions, labels = find_lesions(mask)
    return Boxes(to_device(region_corners(lesions), _device(mask)), label=labels)


def mask_tracks(mask: Any, view: View | None = None) -> tuple[Boxes, Any]:
    """A 2D box round each 8-connected piece on each frame, and the row of `mask_boxes` that it belongs to.

    Without a `view`, frame f is slice f - 1 and a pixel is a voxel.
    """
    lesions, labels = find_lesions(mask)
    view = view or View.stored(Grid.unoriented(lesions.shape))
    if view.grid.shape != lesions.shape:
        raise InputError(f"The mask has the shape {lesions.shape}, but the view is of a scan of {view.grid.shape}.")
    if view.resliced is not None:
        raise InputError("A mask has no pieces on oblique frames until it is resampled. Use a named plane.")
    axis = view.axes[0]
    corners, ids = [np.empty((0, 6))], [np.empty(0, np.int64)]
    for index, plane in enumerate(np.moveaxis(lesions, axis, 0)):
        if plane.any():
            pieces, owners = _regions(plane)
            corners.append(np.insert(region_corners(pieces), [2 - axis, 4 - axis], [index, index + 1], axis=1))
            ids.append(owners - 1)
    owner = np.concatenate(ids)
    shown = view.to_frames(Boxes(to_device(np.vstack(corners), _device(mask)), item=owner, label=labels[owner]))
    shown = shown[np.argsort(shown.frame, kind="stable")]
    return shown.replace(item=None), to_device(np.array(shown.item), shown.device)


def find_lesions(mask: Any) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """The mask with its lesions numbered from 1, and the label of each."""
    values = to_numpy(mask[...] if hasattr(mask, "grid") else mask)
    if values.ndim != 3:
        raise InputError(f"A mask has the axes (slice, row, column), not the shape {values.shape}.")
    if values.dtype.kind == "f":
        if not (np.isfinite(values) & (values == np.rint(values))).all():
            raise InputError("A mask holds whole numbers, and this one has others. Threshold it first: mask > 0.5.")
        values = values.astype(np.int64)
    return _regions(values)


def region_corners(regions: NDArray[Any]) -> NDArray[np.float64]:
    """The corners round regions numbered 1, 2, … with none missing, last axis first."""
    spans = [[(span.start, span.stop) for span in region[::-1]] for region in ndimage.find_objects(regions)]
    return np.array(spans, np.float64).reshape(-1, regions.ndim, 2).transpose(0, 2, 1).reshape(-1, 2 * regions.ndim)


def _regions(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.int64]]:
    regions, count = measure.label(values, return_num=True, connectivity=values.ndim)
    inside, value = regions > 0, np.zeros(count + 1, np.int64)
    value[regions[inside]] = values[inside]
    return regions, value[1:]


def _device(mask: Any) -> Any:
    return mask.device if is_tensor(mask) else None
