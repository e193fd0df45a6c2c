"""Stacks the frames of one DICOM scan by their positions. The affine comes from those alone, so a tilt is kept."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.formats.scans import dicom_jpeg  # noqa: F401 - importing it registers its decoder
from volgrid.formats.scans.dicom_frames import Frame, frames_of
from volgrid.formats.scans.dicom_series import read_header
from volgrid.formats.scans.volume import LPS_TO_RAS, Volume, check_size, checked_grid

_TOLERANCE_MM = 0.05  # positions are decimal text, often with two places
_MOST_UPSAMPLING = 8

Positions = NDArray[np.float64]


def read_series(paths: Sequence[Path], *, mask: bool, resample: bool) -> Volume:
    """Slices run along the normal of their rows and columns. Frames at one position make a fourth axis."""
    header = read_header(paths[0], stop_before_pixels=True)
    frames = [frame for path in paths for frame in frames_of(path, read_header(path, stop_before_pixels=True))]
    first, place = frames[0], paths[0].parent if len(paths) > 1 else paths[0]
    slices = _by_position(frames, place)
    positions = np.array([same[0].position for same in slices])
    even = _lie_evenly(positions, first, place, resample)

    rgb = header.get("SamplesPerPixel", 1) > 1
    if rgb and len(slices[0]) > 1:
        raise InputError(f"{place}: colour with several frames at a position is not supported. Convert it to NIfTI.")
    scales = {(frame.slope, frame.intercept) for frame in frames}
    shape = (3 if rgb else len(slices[0]), len(slices), *first.shape)
    check_size(place, shape, 4 if len(scales) > 1 else max(1, header.BitsAllocated // 8))
    voxels, notes = _pixels(slices, shape, rescale=len(scales) > 1), []
    if not even:
        notes.append(f"its slices, {_gaps(positions, first)} mm apart, were resampled to even spacing")
        voxels = _resampled(voxels, np.linalg.norm(positions - positions[0], axis=1), place, mask)
    if header.get("PhotometricInterpretation") == "MONOCHROME1":
        notes.append("it is MONOCHROME1: its low values are meant to be shown bright, and are stored as they are")
    if header.get("PhotometricInterpretation") == "PALETTE COLOR" or "ModalityLUTSequence" in header:
        notes.append("its values are indices into a lookup table, which is not applied")
    if len({frame.contrast for frame in slices[0]}) > 1:
        notes.append("its fourth axis mixes echoes, or magnitude and phase")

    count = voxels.shape[1]
    step = (positions[-1] - positions[0]) / (count - 1) if count > 1 else _normal(first) * first.thickness_mm
    affine = np.vstack([np.column_stack([*first.axes, step, positions[0]]), [0, 0, 0, 1]])
    slope, intercept = scales.pop() if len(scales) == 1 else (1.0, 0.0)
    return Volume(
        voxels[0] if len(voxels) == 1 else voxels,
        checked_grid(place, voxels.shape, LPS_TO_RAS @ affine, oriented=first.oriented),
        "DICOM",
        slope,
        intercept,
        modality=header.get("Modality") or None,
        rgb=rgb and voxels.dtype == np.uint8,
        notes=tuple(notes),
    )


def _normal(frame: Frame) -> NDArray[np.float64]:
    normal = np.cross(*frame.axes)
    return normal / np.linalg.norm(normal)


def _by_position(frames: list[Frame], place: Path) -> list[list[Frame]]:
    first, normal = frames[0], _normal(frames[0])
    slices: list[list[Frame]] = []
    for frame in sorted(frames, key=lambda frame: frame.position @ normal):
        drift = np.abs(frame.axes - first.axes).max() * max(first.shape)
        if frame.shape != first.shape or not drift <= 5 * _TOLERANCE_MM:
            raise InputError(
                f"{frame.path}: frame {frame.pixels[0] + 1} differs from {first.path.name} in size, pixel spacing or "
                "orientation, so they are not one volume. Separate the stacks, or leave this series out."
            )
        if not slices or np.linalg.norm(frame.position - slices[-1][0].position) > _TOLERANCE_MM / 5:
            slices.append([])
        slices[-1].append(frame)
    if (fewest := min(map(len, slices))) != (most := max(map(len, slices))):
        raise InputError(
            f"{place}: some slice positions have {most} images and others {fewest}. "
            "Files are missing, or two acquisitions are mixed; complete or separate them."
        )
    return [sorted(same, key=lambda frame: frame.order) for same in slices]


def _gaps(positions: Positions, frame: Frame) -> str:
    gaps = dict.fromkeys(f"{gap:.2f}" for gap in np.diff(positions @ _normal(frame)))
    return ", ".join(list(gaps)[:12])


def _lie_evenly(positions: Positions, frame: Frame, place: Path, resample: bool) -> bool:
    """Whether one affine fits. If none does, this raises unless resampling is allowed and can help."""
    if len(positions) < 3:
        return True
    span = positions[-1] - positions[0]
    tolerance = max(_TOLERANCE_MM, 0.01 * float(np.linalg.norm(span)) / (len(positions) - 1))
    fitted = np.linspace(positions[0], positions[-1], len(positions))
    if np.linalg.norm(positions - fitted, axis=1).max() <= tolerance:
        return True
    aside = np.linalg.norm(np.cross(positions - positions[0], span), axis=1).max() / np.linalg.norm(span)
    if aside > tolerance:
        raise InputError(
            f"{place}: its slices lie up to {aside:.2f} mm to the side of one line, so they are not one volume. "
            "Separate the stacks."
        )
    if not resample:
        raise InputError(
            f"{place}: its slices are unevenly spaced, with gaps of {_gaps(positions, frame)} mm, so no grid fits "
            "them. Look for missing files, or pass --resample to interpolate them to even spacing."
        )
    return False


def _pixels(slices: list[list[Frame]], shape: tuple[int, ...], *, rescale: bool) -> NDArray[Any]:
    """Each file is decoded once. Where frames differ in scaling, as in PET, it is applied and the result is float32."""
    by_file = defaultdict[Path, list[tuple[int, int, Frame]]](list)
    for at, same in enumerate(slices):
        for time, frame in enumerate(same):
            by_file[frame.path].append((time, at, frame))
    voxels = None
    for path, members in by_file.items():
        pixels = _decoded(path)
        if voxels is None:
            voxels = np.empty(shape, np.float32 if rescale else pixels.dtype)
        elif not rescale:
            voxels = voxels.astype(np.result_type(voxels, pixels), copy=False)
        for time, at, frame in members:
            picture = pixels[frame.pixels] * frame.slope + frame.intercept if rescale else pixels[frame.pixels]
            if picture.ndim == 3:
                voxels[:, at] = np.moveaxis(picture, -1, 0)
            else:
                voxels[time, at] = picture
    assert voxels is not None
    return voxels


def _decoded(path: Path) -> NDArray[Any]:
    dataset = read_header(path)
    try:
        pixels = dataset.pixel_array
    except Exception as error:  # each decoder fails in its own way
        detail = " ".join(str(error).split())[:300]
        raise InputError(
            f"{path}: its pixels cannot be decoded ({detail}). If it is cut off, copy it again."
        ) from error
    return pixels if int(dataset.get("NumberOfFrames") or 1) > 1 else pixels[None]


def _resampled(voxels: NDArray[Any], distances: Positions, place: Path, mask: bool) -> NDArray[Any]:
    """From the first slice to the last, at about the smallest gap: linear for images, nearest for masks."""
    steps = min(round(distances[-1] / np.diff(distances).min()), _MOST_UPSAMPLING * len(distances))
    shape = (len(voxels), steps + 1, *voxels.shape[2:])
    check_size(place, shape, voxels.itemsize)
    even = np.empty(shape, voxels.dtype)
    for at, index in enumerate(np.interp(np.linspace(0, distances[-1], steps + 1), distances, range(len(distances)))):
        below = min(int(index), len(distances) - 2)
        weight = round(index - below) if mask else index - below
        mixed = voxels[:, below] * np.float64(1 - weight) + voxels[:, below + 1] * np.float64(weight)
        even[:, at] = mixed if voxels.dtype.kind == "f" else np.rint(mixed)
    return even
