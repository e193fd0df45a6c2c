"""Values in colour over a grey frame: PET's uptake, and a network's probabilities. The codes are rows of a palette."""

import numpy as np
from numpy.typing import NDArray

from volgrid.geometry import View
from volgrid.render.layers import read_voxels
from volgrid.render.volumes import Renderable


def _ramp(*stops: tuple[int, int, int, int]) -> NDArray[np.uint8]:
    places, levels = np.linspace(0, 255, len(stops)), np.arange(256)
    palette = np.stack([np.interp(levels, places, channel) for channel in np.transpose(stops)], axis=1)
    palette[0, 3] = 0
    return palette.round().astype(np.uint8)


HOT = _ramp((80, 0, 0, 0), (255, 0, 0, 255), (255, 255, 0, 255), (255, 255, 255, 255))
"""For grey levels. The lowest fade out, so that the scan beneath is not darkened where there is no uptake."""
LIKELY = _ramp((60, 60, 255, 255), (255, 60, 200, 255))


def probability_codes(source: Renderable, view: View, channel: int, threshold: float) -> NDArray[np.uint8]:
    """One slice with a pixel for each voxel: 0 below `threshold`, and from there 1 to 255 for 0 to 1.

    The channel -1 is that of any label: one less the background's, which is the first.
    """
    source.require(view.grid, max(channel, 0))
    values = source.real(read_voxels(source, view, max(channel, 0))[0][0])
    values = 1 - values if channel < 0 else values
    codes = np.where(values >= np.float32(threshold), 1 + np.rint(254 * np.clip(values, 0, 1)), 0).astype(np.uint8)
    return np.flip(codes, tuple(axis for axis in (0, 1) if view.flips[axis]))
