"""Whatever can be rendered, seen alike: a stored scan, an array or a tensor."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.geometry import Grid, Window
from volgrid_kernels.arrays import is_tensor, to_numpy


@dataclass(frozen=True, slots=True, eq=False)
class Renderable:
    """Stored numbers, with what a scan knows about them. A real value is `stored * slope + intercept`."""

    stored: Any
    slope: float = 1.0
    intercept: float = 0.0
    grid: Grid | None = None
    stats: Any = None

    @classmethod
    def of(cls, scan: Any) -> "Renderable":
        if hasattr(scan, "stored"):
            return cls(scan.stored, scan.slope, scan.intercept, scan.grid, scan.stats)
        return cls(scan.detach() if is_tensor(scan) else np.asarray(scan))

    def require(self, grid: Grid, volume: int) -> None:
        shape = tuple(self.stored.shape)
        placed = self.grid is None or self.grid is grid or grid.matches(self.grid)
        if not placed or shape[-3:] != grid.shape or len(shape) > 4:
            raise InputError(
                f"The view is of {grid}, but the scan is {self.grid or shape}. Make the view from this scan's grid; "
                "to show several sequences together, pass each one's .aligned."
            )
        count = shape[0] if len(shape) == 4 else 1
        if not 0 <= volume < count:
            raise InputError(f"There is no volume {volume}: this scan has volumes 0 to {count - 1}.")

    def real(self, stored: Any) -> NDArray[Any]:
        """The real values of some of its stored numbers, on the host."""
        stored = to_numpy(stored)
        return stored if (self.slope, self.intercept) == (1, 0) else stored * self.slope + self.intercept

    def ends(self, window: Window) -> Any:
        """The real values of black and white for the whole volume: from ingest's statistics, if they have them.

        Those found in a tensor are a tensor, since reading them would wait for its device.
        """
        if window.kind == "values":
            return window.low, window.high
        if stats := self.stats:
            known = {0: stats.min, **stats.percentiles, 100: stats.max}
            if window.low in known and window.high in known:
                low, high = known[window.low], known[window.high]
                return (low, high) if low < high else (stats.min, stats.max)
        stored, percents = renderable(self.stored[...]), stored_percents(window, self.slope)
        if is_tensor(stored):
            import torch

            from volgrid_kernels import draw_torch

            found = draw_torch.percentile_ends(stored.float().reshape(1, -1), *percents)
            return torch.cat(found if self.slope > 0 else found[::-1]) * self.slope + self.intercept
        low, high = sorted(end * self.slope + self.intercept for end in percentile_ends(stored, *percents))
        return low, high


def stored_percents(window: Window, slope: float) -> tuple[float, float]:
    """The window's percentiles among the stored numbers, which a negative slope reverses."""
    return (window.low, window.high) if slope > 0 else (100 - window.high, 100 - window.low)


def renderable(voxels: Any) -> Any:
    """The voxels in a dtype that the kernels read. Complex ones give their magnitude."""
    if is_tensor(voxels):
        return voxels.abs() if voxels.is_complex() else voxels
    if voxels.dtype.kind not in "biufc":
        raise InputError(f"Voxels of type {voxels.dtype} cannot be rendered. Give numbers.")
    if voxels.dtype.kind == "c":
        return np.abs(voxels)
    return voxels.astype(
        {"?": np.uint8, "e": np.float32}.get(voxels.dtype.char, voxels.dtype.newbyteorder("=")), copy=False
    )


def percentile_ends(values: NDArray[Any], low: float, high: float) -> list[float]:
    """Two percentiles of the finite values, or their extremes where the two coincide."""
    extremes = [float(values.min()), float(values.max())]
    if not np.isfinite(extremes).all():
        finite = values[np.isfinite(values)]
        return percentile_ends(finite, low, high) if finite.size else [0.0, 0.0]
    if (low, high) == (0, 100):
        return extremes
    ends = [_percentile(values, percent) for percent in (low, high)]
    return ends if ends[0] < ends[1] else extremes


def _percentile(values: NDArray[Any], percent: float) -> float:
    """As `np.percentile`, but through a partition at one place only, which NumPy vectorises."""
    below, part = divmod((values.size - 1) * percent / 100, 1)
    rest = np.partition(values, int(below), axis=None)[int(below) :]
    return float(rest[0]) + (part and (float(rest[1:].min()) - float(rest[0])) * part)
