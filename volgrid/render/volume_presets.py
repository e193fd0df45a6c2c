"""Views for models that read a whole volume as one array.

The arrays differ from the models' own steps in three ways:

- On a tilted grid, rounding in the header can make MONAI centre Merlin's voxels where it would start them at a corner.
  volgrid always starts at the corner, so the two can lie a fraction of a voxel apart.
- Percentiles and extremes leave out the padding value that a DICOM file declares.
- NaN becomes the lowest value.

An array is interpolated once, from the scan's own voxels. For voxels in memory, call `render.preset(name, grid,
voxels=array)` and `render.volume(array, view)`. With only a `Grid`, there are no values to crop by. `volume=` picks
from a 4D scan.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.geometry import Grid, View, Window
from volgrid.geometry.view import ArrayRule, WindowLike
from volgrid.render.volumes import Renderable, renderable

MAX_VOXELS = 2**30
_STORED, _CODES = "kji", "RASLPI"
_SEARCHED_SLICES = 8


@dataclass(frozen=True, slots=True)
class VolumePreset:
    """How a model makes its array from a scan. `shape`, `orientation` and `spacing_mm` are in the array's axis order.

    Without a spacing, the scan is stretched to the shape. With one, it is cropped or padded about its centre.
    Padding has the value `fill`, and `channels` repeats the array.
    """

    shape: tuple[int | range, ...]
    """A `range` stands for whichever of its lengths is nearest to the scan's own."""
    orientation: str = "kji"
    """Where the axes run, such as "RAS"; or which stored axes they are, with k for slices, j rows and i columns."""
    spacing_mm: tuple[float, float, float] | None = None
    crop_foreground: bool = False
    """The scan is first cut to the box round the values above the window's low end."""
    fill: float = 0.0
    window: WindowLike = "volume"
    """The values, or the percentiles, that become the two `levels`. Values beyond them are clipped."""
    levels: tuple[float, float] = (0.0, 1.0)
    channels: int = 1
    sampling: Literal["trilinear", "nearest", "spacing"] = "trilinear"
    """As torch's `interpolate` in that mode, on windowed values; or as MONAI's `Spacing`, before the window."""

    def __post_init__(self) -> None:
        lines = sorted(_CODES.find(code) % 3 for code in self.orientation if code in _CODES)
        if sorted(self.orientation) != sorted(_STORED) and (lines != [0, 1, 2] or len(self.orientation) != 3):
            raise InputError(f'An orientation is three axes, such as "RAS" or "kji", not {self.orientation!r}.')
        lengths = [max(one, default=0) if isinstance(one, range) else one for one in self.shape]
        if len(lengths) != 3 or min(lengths) < 1 or math.prod(lengths) * self.channels > MAX_VOXELS:
            raise InputError(f"A shape is three positive lengths, of {MAX_VOXELS:,} voxels at most, not {self.shape}.")
        steps = self.spacing_mm
        if steps is not None and not (len(steps) == 3 and all(0 < step < math.inf for step in steps)):
            raise InputError(f"A spacing is three positive lengths in millimetres, not {steps}.")
        if self.sampling not in ("trilinear", "nearest", "spacing") or (self.sampling == "spacing" and not steps):
            raise InputError(
                f'sampling is "trilinear", "nearest" or, with a spacing, "spacing"; not {self.sampling!r}.'
            )
        if Window.of(self.window).kind not in ("values", "volume"):
            raise InputError(f"A volume has one window, of values or of its own percentiles, not {self.window!r}.")

    def view(self, source: Renderable | Grid, volume: int = 0) -> View:
        """A `Grid` has no voxels, and so no foreground to be cut to."""
        grid, window = source if isinstance(source, Grid) else source.grid, Window.of(self.window)
        assert grid is not None
        axes = self._axes(grid)
        if self.spacing_mm is not None:
            grid.require_spacing("The scan", "this model's resampling")
        low, high = np.zeros(3, int), np.array(grid.shape)
        if self.crop_foreground and isinstance(source, Renderable):
            source.require(grid, volume)
            low, high = _foreground(source, volume, source.ends(window)[0])
        matrix, shape, covered = np.diag([0.0, 0, 0, 1]), [], []
        for at, (axis, flipped) in enumerate(axes):
            length, wanted = int(high[axis] - low[axis]), self.shape[at]
            size = min(wanted, key=lambda one: abs(one - length)) if isinstance(wanted, range) else wanted
            first, step, count = self._lattice(length, size, at, float(grid.spacing_mm[axis]))
            skipped = self._skipped(count, size)
            first += skipped * step
            matrix[axis, [at, 3]] = (-step, high[axis] - 1 - first) if flipped else (step, low[axis] + first)
            shape.append(size)
            covered.append((max(-skipped, 0), min(count - skipped, size)))
        model = grid.with_affine(grid.affine @ matrix, (shape[0], shape[1], shape[2]))
        region = tuple(zip(low.tolist(), high.tolist(), strict=True))
        how = {"nearest": self.sampling == "nearest", "clip_first": self.sampling != "spacing"}
        rule = ArrayRule(region, tuple(covered), *self.levels, self.fill, self.channels, **how)
        return View.stored(model, window=window).replace(grid=grid, resliced=model, array=rule)

    def _axes(self, grid: Grid) -> list[tuple[int, bool]]:
        """The stored axis of each of the array's, and whether it runs the other way."""
        if self.orientation.islower():
            return [(_STORED.index(name), False) for name in self.orientation]
        if (codes := grid.axis_codes) is None:
            raise InputError(
                f"This scan's file gives no patient orientation, so it cannot be turned to {self.orientation}. "
                'Give an orientation of stored axes, such as orientation="ijk".'
            )
        lines = [_CODES.index(code) % 3 for code in codes]
        axes = [lines.index(_CODES.index(code) % 3) for code in self.orientation]
        return [(axis, codes[axis] != code) for axis, code in zip(axes, self.orientation, strict=True)]

    def _lattice(self, length: int, size: int, at: int, spacing_mm: float) -> tuple[float, float, int]:
        """Where the first of the resampled voxels lies among `length` stored ones, their step, and their number."""
        if self.spacing_mm is None:
            count = size
        elif self.sampling == "spacing":
            return 0.0, (step := self.spacing_mm[at] / spacing_mm), round((length - 1) / step + 1)
        else:  # a header rounds 0.7 down, and that must not cost a voxel
            count = max(int(length * spacing_mm / self.spacing_mm[at] * (1 + 1e-7)), 1)
        step = length / count
        return -0.5 if self.sampling == "nearest" else (step - 1) / 2, step, count

    def _skipped(self, count: int, size: int) -> int:
        """How many resampled voxels lie before the array. It is negative where the array is padded."""
        if count < size:
            return -((size - count) // 2)
        return count // 2 - size // 2 if self.sampling == "spacing" else (count - size) // 2


VOLUME_PRESETS = {
    "m3d": VolumePreset((32, 256, 256), crop_foreground=True),
    "radfm": VolumePreset((512, 512, range(4, 65, 4)), "jik", window=Window(0, 100), channels=3, sampling="nearest"),
    "merlin": VolumePreset((224, 224, 160), "RAS", (1.5, 1.5, 3.0), window=(-1000, 1000), sampling="spacing"),
    "ct-clip": VolumePreset((240, 480, 480), "kij", (1.5, 0.75, 0.75), fill=-1, window=(-1000, 1000), levels=(-1, 1)),
}


def _foreground(source: Renderable, volume: int, least: float) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The box round the values above `least`, or the whole scan if there are none.

    Slabs are read from each face inwards, and only while they could still widen the box.
    """
    shape, lead = np.array(source.stored.shape[-3:]), (volume,) * (len(source.stored.shape) - 3)
    low, high, unread = shape.copy(), np.zeros(3, np.int64), [[0, length] for length in shape.tolist()]
    for axis, span in enumerate(unread):
        for end in (0, 1):
            thickness = _SEARCHED_SLICES if axis else 1  # a single slice is read without its chunk's others
            while span[0] < span[1] and (span[1] > high[axis] if end else span[0] < low[axis]):
                cut = max(span[1] - thickness, span[0]) if end else min(span[0] + thickness, span[1])
                slab = [slice(*one) for one in unread]
                slab[axis] = slice(cut, span[1]) if end else slice(span[0], cut)
                above = source.real(renderable(source.stored[(*lead, *slab)])) > least
                for along in range(3) if above.any() else ():
                    found = np.flatnonzero(above.any(axis=tuple({0, 1, 2} - {along}))) + slab[along].start
                    low[along], high[along] = min(low[along], found[0]), max(high[along], found[-1] + 1)
                span[end], thickness = cut, 2 * thickness
    return (low, high) if high.any() else (0 * shape, shape)
