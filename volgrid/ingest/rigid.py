"""Rigid registration by mutual information, and a judgement of whether its result is better than the headers.

A transform is a 4×4 matrix from RAS mm of the fixed scan to RAS mm of the moving one.

volgrid searches for the transform with the most mutual information, called the *peak*. It compares that with the
position that the headers give, by two measures: normalised mutual information, and how well the scans' edges line up
(normalised gradient fields).

When the transform is used:
- One modality, with a high and narrow peak, as for two MR of a head; or one modality at two visits, with a clear peak:
  it has more mutual information than the headers, and its edges fit no worse.
- Any others, such as PET and MR: its edges fit at least 1.55 times as well, and it has 1.1 times the mutual
  information. Between visits the peak must be clear too.

A peak is clear if at least half of the smaller scan lies in the other, `scan.registration.quality` is 0.05 or more, and
a shift of 6 mm in any direction makes the fit worse.

The rule between modalities is strict because the peak is unreliable there. For real pairs that are already aligned, it
lies 5 to 25 mm from the right position, and their edges fit up to 1.4 times as well at it.
"""

from typing import Any, NamedTuple

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from scipy import ndimage

from volgrid.formats.scans.itk import transform_matrix
from volgrid.geometry import Grid
from volgrid.ingest.edges import Edges, Transform
from volgrid.store import Scan

_SAMPLES, _SEED, _BINS = 30_000, 1, 32
_WORKING_MM, _WORKING_LENGTH = 2.0, 64  # voxels are merged up to this size, while an axis keeps this many
_PROBE_MM = 6.0
MIN_OVERLAP, _MIN_QUALITY, _MIN_SHARPNESS = 0.5, 0.05, 0.1
_ALIKE_QUALITY, _ALIKE_SHARPNESS = 0.35, 0.15  # from which the peak is narrow enough to correct a small movement
_CLEAR_EDGE_GAIN, _CLEAR_GAIN, _MIN_EDGES = 1.55, 1.1, 0.025  # aligned PET, CT and MR gain up to 1.4 in their edges
_STILL_VOXELS = 0.5


class ComparedVolume(NamedTuple):
    """What is compared of a scan: its first 3D volume, finite, without outliers, and with fine voxels merged."""

    voxels: NDArray[np.float32]
    grid: Grid

    @classmethod
    def of(cls, scan: Scan) -> "ComparedVolume":
        voxels = scan[0] if scan.ndim == 4 else scan[...]
        voxels = np.nan_to_num((np.abs(voxels) if voxels.dtype.kind == "c" else voxels).astype(np.float32))
        grid = scan.grid
        merged = np.minimum(_WORKING_MM // grid.spacing_mm, np.array(grid.shape) // _WORKING_LENGTH).clip(1).astype(int)
        shape = grid.shape // merged
        blocks = voxels[tuple(map(slice, shape * merged))].reshape(np.column_stack([shape, merged]).ravel())
        voxels = blocks.mean(axis=1).mean(axis=2).mean(axis=3)
        affine = grid.affine @ _shift((merged - 1) / 2) @ np.diag([*merged, 1])
        return cls(np.clip(voxels, *np.percentile(voxels, [0.1, 99.9]).astype(np.float32)), Grid(voxels.shape, affine))


class TransformQuality(NamedTuple):
    quality: float
    overlap: float
    sharpness: float
    doubt: str | None


class FoundTransform(NamedTuple):
    """The transform that was found. `objection` says why it is not to be used, and `agrees` that it is all but none."""

    transform: Transform
    quality: float
    objection: str | None
    agrees: bool = False


def improve(
    fixed: ComparedVolume, moving: ComparedVolume, headers: TransformQuality, *, same_visit: bool, same_modality: bool
) -> FoundTransform:
    """Looks for a transform, and says whether it is shown to be better than the `headers`.

    Scans that look alike have a narrow peak of mutual information, which is trusted. Between others, such as PET and
    MR, the peak may lie a centimetre from the truth, so only a fault that is clearly larger than that is corrected.
    """
    try:
        transform = register(fixed, moving)
    except RuntimeError as error:
        return FoundTransform(np.eye(4), 0.0, f"ITK could not register it ({str(error).split(': ')[-1][:120].strip()})")
    found, edges = judge(fixed, moving, transform), Edges(*fixed, *moving)
    as_placed = edges(np.eye(4))
    alike = same_modality and found.quality >= _ALIKE_QUALITY and found.sharpness >= _ALIKE_SHARPNESS
    if found.doubt is None and (alike or (same_modality and not same_visit)):
        moved_mm = Grid(fixed.grid.shape, transform @ fixed.grid.affine).offset_mm(fixed.grid)
        still = fixed.grid.matches(moving.grid) and moved_mm < _STILL_VOXELS * fixed.grid.spacing_mm.min()
        if still or found.quality <= headers.quality or edges(transform) < 0.98 * as_placed:
            return FoundTransform(transform, found.quality, "the transform that was found fits no better", agrees=True)
        return FoundTransform(transform, found.quality, None)
    if found.doubt:
        centred = _shift(_middle_mm(moving) - _middle_mm(fixed))
        transform = edges.climb(max(np.eye(4), transform, centred, key=edges))
        found = judge(fixed, moving, transform)
    fit = edges(transform)
    if found.doubt and not (same_visit and headers.quality and found.overlap >= MIN_OVERLAP and fit >= _MIN_EDGES):
        return FoundTransform(transform, found.quality, f"with the transform that was found, {found.doubt}")
    if fit < _CLEAR_EDGE_GAIN * as_placed or found.quality < _CLEAR_GAIN * headers.quality:
        return FoundTransform(transform, found.quality, "the transform that was found is not clearly better")
    return FoundTransform(transform, found.quality, None)


def register(fixed: ComparedVolume, moving: ComparedVolume) -> Transform:
    """Starts from the headers' own placement or from matched centres of mass, whichever is better.

    One work unit and a seed make it repeat exactly. Raises RuntimeError where ITK cannot compare the two.
    """
    centre = _centre_mm(fixed)
    starts = [np.eye(4), _shift(_centre_mm(moving) - centre)]
    compare = _MutualInformation(fixed, moving)
    start = max(starts, key=lambda transform: np.prod(compare(transform)))
    transform: Any = sitk.Euler3DTransform()
    transform.SetCenter(centre.tolist())
    transform.SetTranslation(start[:3, 3].tolist())

    method: Any = sitk.ImageRegistrationMethod()
    method.SetNumberOfWorkUnits(1)
    method.SetInitialTransform(transform, inPlace=True)
    method.SetInterpolator(sitk.sitkLinear)
    method.SetMetricAsMattesMutualInformation(50)
    method.SetMetricUseFixedImageGradientFilter(False)
    method.SetMetricUseMovingImageGradientFilter(False)
    method.SetMetricSamplingStrategy(method.RANDOM)
    shrinks = [factor for factor in (4, 2, 1) if factor == 1 or min(fixed.grid.shape) >= 4 * factor]
    shares = [min(1.0, _SAMPLES * factor**3 / fixed.voxels.size) for factor in shrinks]
    method.SetMetricSamplingPercentagePerLevel(shares, _SEED)
    method.SetShrinkFactorsPerLevel(shrinks)
    method.SetSmoothingSigmasPerLevel([factor // 2 for factor in shrinks])
    method.SetOptimizerAsRegularStepGradientDescent(2.0, 0.01, 200, 0.5, 1e-8)
    method.SetOptimizerScalesFromPhysicalShift()
    method.Execute(_image(fixed), _image(moving))
    return transform_matrix(transform)


def judge(fixed: ComparedVolume, moving: ComparedVolume, transform: Transform) -> TransformQuality:
    """An optimiser always stops somewhere. A true alignment also stands on a peak: a small shift any way spoils it."""
    compare = _MutualInformation(fixed, moving)
    quality, overlap = compare(transform)
    shifts = _PROBE_MM * np.vstack([np.eye(3), -np.eye(3)])
    nearby = [compare(transform @ _shift(shift))[0] for shift in shifts]
    sharpness, doubt = 1 - float(np.mean(nearby)) / quality if quality else 0.0, None
    if overlap < MIN_OVERLAP:
        doubt = f"only {overlap:.0%} of the smaller scan lies inside the other"
    elif quality < _MIN_QUALITY:
        doubt = f"the scans have little in common (quality {quality:.2f})"
    elif max(nearby) >= quality or sharpness < _MIN_SHARPNESS:
        doubt = f"it fits about as well when moved by {_PROBE_MM:g} mm, so the scans may not show the same anatomy"
    return TransformQuality(round(quality, 4), overlap, sharpness, doubt)


class _MutualInformation:
    """Gives a transform's normalised mutual information, and the share of the smaller scan that lies in the other."""

    def __init__(self, fixed: ComparedVolume, moving: ComparedVolume) -> None:
        indices = np.random.default_rng(_SEED).uniform(-0.5, np.array(fixed.grid.shape) - 0.5, (_SAMPLES, 3))
        self._moving, self._points_mm = moving, fixed.grid.to_mm(indices)
        self._values = ndimage.map_coordinates(fixed.voxels, indices.T, order=1, mode="nearest")
        fixed_mm3, moving_mm3 = (picture.voxels.size * picture.grid.voxel_volume_mm3 for picture in (fixed, moving))
        self._most_inside = min(1.0, moving_mm3 / fixed_mm3)

    def __call__(self, transform: Transform) -> tuple[float, float]:
        indices = self._moving.grid.to_indices(self._points_mm @ transform[:3, :3].T + transform[:3, 3])
        inside = ((indices >= -0.5) & (indices <= np.array(self._moving.grid.shape) - 0.5)).all(axis=1)
        overlap = min(1.0, float(inside.mean()) / self._most_inside)
        if inside.sum() < _BINS**2:
            return 0.0, overlap
        values = ndimage.map_coordinates(self._moving.voxels, indices[inside].T, order=1, mode="nearest")
        joint = np.histogram2d(self._values[inside], values, _BINS)[0] / inside.sum()
        apart = _entropy(joint.sum(axis=0)) + _entropy(joint.sum(axis=1))
        return (2 * (apart - _entropy(joint)) / apart if apart > 1e-9 else 0.0), overlap


def _entropy(shares: NDArray[np.float64]) -> float:
    return float(-(shares[shares > 0] * np.log(shares[shares > 0])).sum())


def _shift(offset_mm: NDArray[np.float64]) -> Transform:
    transform = np.eye(4)
    transform[:3, 3] = offset_mm
    return transform


def _middle_mm(picture: ComparedVolume) -> NDArray[np.float64]:
    return picture.grid.to_mm((np.array(picture.grid.shape) - 1) / 2)


def _centre_mm(picture: ComparedVolume) -> NDArray[np.float64]:
    return picture.grid.to_mm(ndimage.center_of_mass(picture.voxels - picture.voxels.min() + np.float32(1e-12)))


def _image(picture: ComparedVolume) -> Any:
    """RAS serves as ITK's physical space. In memory ITK takes a direction with shear, which its file readers drop."""
    image: Any = sitk.GetImageFromArray(picture.voxels)
    spacing = picture.grid.spacing_mm[::-1]
    image.SetSpacing(spacing.tolist())
    image.SetDirection((picture.grid.affine[:3, 2::-1] / spacing).ravel().tolist())
    image.SetOrigin(picture.grid.affine[:3, 3].tolist())
    return image
