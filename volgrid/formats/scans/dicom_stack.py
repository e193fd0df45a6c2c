"""Stacks the frames of one DICOM scan by their positions. The affine comes from those alone, so a tilt is kept."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.formats.scans import dicom_converter, dicom_suv
from volgrid.formats.scans.dicom_files import (
    acquisition_meta,
    bright_where_high,
    has_palette,
    padding_range,
    read_header,
    read_pixels,
    stated_units,
    value_notes,
)
from volgrid.formats.scans.dicom_frames import CONTRASTS, DicomFrame, UnplacedError, frames_of
from volgrid.formats.scans.dicom_order import (
    Slices,
    are_separate_passes,
    in_order,
    is_numbered_in_order,
    whole_volumes,
    without_copies,
)
from volgrid.formats.scans.volume import LPS_TO_RAS, Volume, check_size, checked_grid
from volgrid.geometry import Grid

_TOLERANCE_MM = 0.05  # positions are decimal text, often with two places
_MOST_UPSAMPLING = 8

Positions = NDArray[np.float64]


def read_series(paths: Sequence[Path], *, mask: bool, even_slices: bool) -> Volume:
    """Slices run along the normal of their rows and columns. Frames at one position make a fourth axis."""
    header, place = read_header(paths[0], stop_before_pixels=True), paths[0].parent if len(paths) > 1 else paths[0]
    frames, pet = list[DicomFrame](), dict[Path, Any]()
    try:
        for path in paths:
            frames += frames_of(path, own := read_header(path, stop_before_pixels=True))
            pet |= {path: own} if own.get("Modality") == "PT" and not mask else {}
    except UnplacedError:
        if (volume := _unpacked(paths, header)) is None:
            raise
    else:
        slices, left_out = by_position(frames, place, header.get("Modality"))
        slices, measure = in_order(slices)
        volume = _stacked(slices, measure, len(frames) - len(left_out), header, place, mask, even_slices)
        volume = _noted(volume, *_left_out_notes(left_out, len(slices)))
        volume = _with_suv(volume, slices, pet) if pet else volume
    if not mask:
        volume = bright_where_high(replace(volume, units=volume.units if pet else stated_units(header)), header)
    volume = _noted(volume, *value_notes(header))
    return replace(volume, modality=header.get("Modality") or None, meta=acquisition_meta(header))


def by_position(frames: list[DicomFrame], place: Path, modality: str | None) -> tuple[Slices, list[DicomFrame]]:
    """The frames at each position, along the normal, without copies; and those of a last volume that is cut short.

    Frames that make no one grid are refused.
    """
    first, normal = frames[0], frames[0].normal
    slices: Slices = []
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
    depths = [(frame.acquisition, float(frame.position @ normal)) for frame in frames]
    numbers = [f"{number:g}" for number in sorted({frame.acquisition or 0 for frame in frames})]
    named = f"acquisitions {', '.join(numbers[:12])}" if len(numbers) > 1 else "two acquisitions"
    if are_separate_passes(depths, modality, first.thickness_mm):
        raise InputError(f"{place}: {named} overlap, and one stack would blend them. Export each on its own.")
    slices = without_copies(slices)
    if (fewest := min(map(len, slices))) == (most := max(map(len, slices))):
        return slices, []
    if (parted := whole_volumes(slices)) is None:
        raise InputError(
            f"{place}: some slice positions have {most} images and others {fewest}. "
            f"Files are missing, or {named} are mixed; complete or separate them."
        )
    return parted


def _left_out_notes(frames: list[DicomFrame], slice_count: int) -> list[str]:
    if not frames:
        return []
    names = sorted({frame.path.name for frame in frames})
    listed = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
    return [f"its last volume has only {len(frames)} of {slice_count} slices, so it is left out: {listed}"]


def _with_suv(volume: Volume, slices: Slices, headers: Mapping[Path, Any]) -> Volume:
    volume = replace(volume, units=dicom_suv.units(next(iter(headers.values()))))
    try:
        by_path = dict(zip(headers, dicom_suv.factors(list(headers.values())), strict=True))
    except dicom_suv.UnknownError as error:
        return _noted(replace(volume, suv_missing=str(error)), f"it has no SUV, since {error}")
    factors = np.array([[by_path[frame.path] for frame in same] for same in slices]).T
    if np.ptp(factors) <= 1e-6 * factors.max():
        return replace(volume, suv=(float(factors.max()),))
    if volume.acquired:
        factors = np.array([np.interp(range(volume.grid.shape[0]), volume.acquired, one) for one in factors])
    return replace(volume, suv=tuple(factors.ravel().tolist()))


def _stacked(
    slices: Slices, measure: str | None, frame_count: int, header: Any, place: Path, mask: bool, even_slices: bool
) -> Volume:
    first, times, positions = slices[0][0], len(slices[0]), np.array([same[0].position for same in slices])
    even = _lie_evenly(positions, first, place, even_slices)
    coloured = has_palette(header) and not mask  # a mask's indices are its labels
    if (rgb := coloured or header.get("SamplesPerPixel", 1) > 1) and times > 1:
        raise InputError(f"{place}: colour with several frames at a position is not supported. Convert it to NIfTI.")
    scales = {(1.0, 0.0)} if coloured else {(frame.slope, frame.intercept) for same in slices for frame in same}
    shape = (3 if rgb else times, len(slices), *first.shape)
    check_size(place, shape, 4 if len(scales) > 1 else max(1, header.BitsAllocated // 8))
    voxels, notes = _pixels(slices, shape, rescale=len(scales) > 1, coloured=coloured), []
    if copies := frame_count - times * len(slices):
        notes.append(f"copies of its slices were passed over: {copies}")
    distances = np.linalg.norm(positions - positions[0], axis=1)
    if not even:
        notes.append(f"its slices, {_gaps(positions, first)} mm apart, were resampled to even spacing")
        voxels = _resampled(voxels, distances, place, mask)
    if mixed := len({frame.contrast for frame in slices[0]}) > 1:
        notes.append("its fourth axis mixes echoes or kinds of image, such as magnitude and phase")

    count = voxels.shape[1]
    step = (positions[-1] - positions[0]) / (count - 1) if count > 1 else first.normal * first.thickness_mm
    affine = np.vstack([np.column_stack([*first.axes, step, positions[0]]), [0, 0, 0, 1]])
    grid = checked_grid(place, voxels.shape, LPS_TO_RAS @ affine, oriented=first.oriented)
    is_mosaic = first.shape != (header.Rows, header.Columns)
    if is_mosaic and not first.oriented:
        notes.append("it is a mosaic that has lost the Siemens CSA header, so it has no orientation")
    volume = Volume(
        voxels[0] if len(voxels) == 1 else voxels,
        grid if first.has_spacing else Grid.unoriented(grid.shape),
        "DICOM",
        *(next(iter(scales)) if len(scales) == 1 else (1.0, 0.0)),
        rgb=rgb and voxels.dtype == np.uint8,
        padding=padding_range(header) if len(scales) == 1 and not coloured else None,
        notes=tuple(notes),
        acquired=() if even else tuple((distances / distances[-1] * (count - 1)).round(4).tolist()),
        timed=times > 1 and not mixed and not any(name in (measure or "") for name in CONTRASTS),
    )
    paths = sorted({frame.path for same in slices for frame in same})
    if len(paths) == len(slices) and times == 1:  # a plain stack, with a file for each slice
        return volume
    theirs = _by_dcm2niix(paths, volume) if even and first.oriented and not rgb else None
    difference = theirs and dicom_converter.compare(volume, theirs)
    if theirs and difference == "placement" and is_mosaic:
        return _with_voxels_of(theirs, replace(volume, grid=theirs.grid), "its mosaics were unpacked by dcm2niix")
    if difference == "placement":
        volume = _noted(volume, "it follows its stated positions and scaling, which dcm2niix reads differently")
    if times == 1:
        return volume
    if measure:
        against = ", and dcm2niix orders it differently" if difference == "order" else ""
        return _noted(volume, f"its fourth axis is in order of {measure}{against}")
    if difference != "order" and is_numbered_in_order(slices):
        return _noted(volume, "its fourth axis is in order of instance number")
    return _in_vendors_order(volume, slices, place, is_comparable=difference in ("same", "order"))


def _in_vendors_order(ours: Volume, slices: Slices, place: Path, *, is_comparable: bool) -> Volume:
    """dcm2niix knows the vendors' private attributes. Without those it goes by the files' numbers, which is a guess.

    So its order is taken only if that stays the same when the files are numbered backwards.
    """
    paths = list(dict.fromkeys(frame.path for same in slices for frame in same))
    theirs = _by_dcm2niix(paths, ours, renumbered=True) if is_comparable else None
    again = theirs and _by_dcm2niix(paths[::-1], ours, renumbered=True)
    if not (theirs and again and dicom_converter.compare(theirs, again) == "same"):
        raise InputError(
            f"{place}: it has {len(ours.voxels)} images at each position, and neither their attributes nor their "
            "numbers say which make each volume. Export the series again with its times, numbers and private tags."
        )
    return _with_voxels_of(theirs, ours, "its fourth axis is in dcm2niix's order, by its vendor's attributes")


def _by_dcm2niix(paths: Sequence[Path], ours: Volume, *, renumbered: bool = False) -> Volume | None:
    """With the axes of `ours`. None unless it has that shape too."""
    theirs = dicom_converter.convert(paths, renumbered=renumbered)
    theirs = theirs and dicom_converter.turned_like(theirs, ours.grid)
    return theirs if theirs and theirs.voxels.shape == ours.voxels.shape else None


def _with_voxels_of(theirs: Volume, ours: Volume, note: str) -> Volume:
    return _noted(replace(ours, voxels=theirs.voxels, slope=theirs.slope, intercept=theirs.intercept), note)


def _noted(volume: Volume, *notes: str) -> Volume:
    return replace(volume, notes=(*volume.notes, *notes))


def _unpacked(paths: Sequence[Path], header: Any) -> Volume | None:
    """Mosaics that only private attributes describe. Anything else that dcm2niix made of them would be a guess."""
    volume = dicom_converter.convert(paths)
    if volume is None or not volume.grid.oriented or volume.grid.shape[1:] == (header.Rows, header.Columns):
        return None
    return replace(volume, format="DICOM", notes=("its mosaics were unpacked by dcm2niix",))


def _gaps(positions: Positions, frame: DicomFrame) -> str:
    gaps = dict.fromkeys(f"{gap:.2f}" for gap in np.diff(positions @ frame.normal))
    return ", ".join(list(gaps)[:12])


def _lie_evenly(positions: Positions, frame: DicomFrame, place: Path, even_slices: bool) -> bool:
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
    if not even_slices:
        raise InputError(
            f"{place}: its slices are unevenly spaced, with gaps of {_gaps(positions, frame)} mm, so no grid fits "
            "them. Look for missing files, or pass --even-slices to interpolate them to even spacing."
        )
    return False


def _pixels(slices: Slices, shape: tuple[int, ...], *, rescale: bool, coloured: bool) -> NDArray[Any]:
    """Each file is decoded once. Where frames differ in scaling, as in PET, it is applied and the result is float32."""
    by_file = defaultdict[Path, list[tuple[int, int, DicomFrame]]](list)
    for at, same in enumerate(slices):
        for time, frame in enumerate(same):
            by_file[frame.path].append((time, at, frame))
    voxels = None
    for path, members in by_file.items():
        pixels = read_pixels(path, coloured=coloured)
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
