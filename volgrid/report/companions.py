"""A subject's other sequences and visits, cut where an item's frames are."""

import numpy as np
from numpy.typing import NDArray

from volgrid.geometry import Grid, View, Window
from volgrid.render import frames
from volgrid.render.volumes import Volume, renderable
from volgrid.store import Scan, Store


def companions(store: Store, shown: Scan) -> list[Scan]:
    """The same sequence at other visits, then the others of this visit, then the rest."""
    subject, session, sequence = shown.key.split("/")
    scans = (scan for visit in store.sessions(subject) for scan in visit.values())
    others = [scan for scan in scans if scan.kind == "image" and scan.key != shown.key]
    return sorted(others, key=lambda scan: (scan.key.split("/")[2] != sequence, scan.key.split("/")[1] != session))


def placement(shown: Scan, grid: Grid, other: Scan) -> NDArray[np.float64] | None:
    """The affine from indices of `grid`, the shown scan's native or aligned one, to the other scan's.

    None unless the two are registered or share a grid.
    """
    if shown.registration and other.registration:
        to_reference = np.linalg.inv(np.array(shown.registration.transform)) if grid.matches(shown.grid) else np.eye(4)
        return np.linalg.inv(other.grid.affine) @ np.array(other.registration.transform) @ to_reference @ grid.affine
    return np.eye(4) if grid.oriented and other.grid.matches(grid) else None


def companion_frames(other: Scan, matrix: NDArray[np.float64], view: View) -> NDArray[np.uint8]:
    """In its own window. Only the slices that the view shows are interpolated."""
    from scipy.ndimage import affine_transform

    view = view.replace(windows=[Volume.of(other).ends(Window.of("volume"))])
    voxels = renderable(other[0] if other.ndim == 4 else other[...])
    if voxels.shape == view.grid.shape and np.allclose(matrix, np.eye(4), atol=1e-6):
        return frames(voxels, view)
    moved, start, part = np.zeros(view.grid.shape, np.float32), np.eye(4), [slice(None)] * 3
    if view.resliced is None:
        start[view.axes[0], 3] = first = view.spans.min()
        part[view.axes[0]] = slice(first, view.spans.max())
    block = moved[tuple(part)]
    block[:] = affine_transform(
        voxels, matrix @ start, output_shape=block.shape, output=np.float32, order=1, mode="grid-constant"
    )
    return frames(moved, view)
