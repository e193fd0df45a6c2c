"""A synthetic head with lesions, in three contrasts. It is no model of anatomy or of disease."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from volgrid.geometry import Grid

GRID = Grid((24, 128, 128), np.array([[0, 0, -1.5, 95.25], [0, -1.5, 0, 95.25], [5, 0, 0, -57.5], [0, 0, 0, 1]]))
MIXED_GRIDS = (  # axial, axial from the other sides, and sagittal
    GRID,
    Grid((30, 96, 96), np.array([[0, 0, 2, -95], [0, 2, 0, -95], [-4, 0, 0, 58], [0, 0, 0, 1]])),
    Grid((52, 68, 106), np.array([[3, 0, 0, -76.5], [0, 0, -1.8, 94.5], [0, -1.8, 0, 60.3], [0, 0, 0, 1]])),
)
LABELS = {1: "white matter lesion", 2: "cyst"}

_AIR, _SCALP, _SKULL, _FLUID, _CORTEX, _WHITE, _LESION, _CYST = range(8)
_BRIGHTNESS = {
    "T1": [0, 850, 60, 150, 480, 720, 400, 170],
    "T2": [0, 600, 50, 950, 520, 360, 760, 980],
    "FLAIR": [0, 820, 40, 90, 500, 400, 900, 760],
}
_NOISE = 18
_HEAD_MM = np.array([72, 88, 68])

Floats = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class PhantomLesion:
    centre_mm: Floats
    radii_mm: Floats
    value: int


class Head:
    """One subject's tissues, the same at every visit."""

    def __init__(self, rng: np.random.Generator, grid: Grid = GRID) -> None:
        self._rng, self._shape = rng, grid.shape
        self._mm = grid.to_mm(np.indices(grid.shape).reshape(3, -1).T).reshape(*grid.shape, 3)
        depth = np.linalg.norm(self._mm / (_HEAD_MM * rng.uniform(0.95, 1.03, 3)), axis=-1)
        folds = ndimage.gaussian_filter(rng.standard_normal(self._shape), (0.8, 2, 2))
        folded = depth + 0.055 * folds / folds.std()
        self._tissues = np.select(
            [depth > 1, depth > 0.95, depth > 0.89, (depth > 0.86) | (folded > 0.9), folded > 0.73],
            [_AIR, _SCALP, _SKULL, _FLUID, _CORTEX],
            _WHITE,
        )
        self._tissues[(np.abs(self._mm[..., 0]) < 1) & (depth > 0.4) & (depth < 0.89)] = _FLUID
        for side in (-1, 1):
            bend = side * (7 + self._mm[..., 1] ** 2 / 110)
            self._tissues[self._inside(np.stack([bend, 0 * bend, 0 * bend + 4], -1), [4.5, 28, 14])] = _FLUID

    def new_lesion(self, others: list[PhantomLesion]) -> PhantomLesion:
        """Somewhere in the white matter, clear of the others even after all have grown."""
        while True:
            centre = self._rng.uniform([19, -42, -24], [36, 42, 24]) * [self._rng.choice([-1, 1]), 1, 1]
            if all(np.linalg.norm(centre - other.centre_mm) > 32 for other in others):
                return PhantomLesion(centre, self._rng.uniform(6, 10, 3), 2 if self._rng.random() < 0.3 else 1)

    def follow_up(self, lesions: list[PhantomLesion]) -> list[PhantomLesion]:
        """The first lesion grows, a third resolves, and a new one appears."""
        kept = [replace(one, radii_mm=one.radii_mm * scale) for one, scale in zip(lesions, (1.3, 1), strict=False)]
        return [*kept, self.new_lesion(lesions)] if lesions else []

    def scan(self, lesions: list[PhantomLesion]) -> dict[str, NDArray[np.integer]]:
        """Each sequence, and the mask `lesions`."""
        mask = np.zeros(self._shape, np.uint8)
        for lesion in lesions:
            mask[self._inside(lesion.centre_mm, lesion.radii_mm)] = lesion.value
        tissues = np.where(mask, _WHITE + mask, self._tissues)
        volumes: dict[str, NDArray[np.integer]] = {"lesions": mask}
        for name, brightness in _BRIGHTNESS.items():
            clean = ndimage.gaussian_filter(np.array(brightness, np.float32)[tissues], (0, 0.7, 0.7))
            volumes[name] = np.abs(clean + _NOISE * self._rng.standard_normal(self._shape, np.float32)).astype(np.int16)
        return volumes

    def _inside(self, centre_mm: Floats, radii_mm: Floats | list[float]) -> NDArray[np.bool_]:
        return (((self._mm - centre_mm) / radii_mm) ** 2).sum(axis=-1) <= 1
