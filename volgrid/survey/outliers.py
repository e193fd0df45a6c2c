"""The scans that deserve a look, each with the reason."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volgrid.store.keys import subject_of
from volgrid.store.misplacement import lost_header
from volgrid.store.records import ScanRecord
from volgrid.survey.cohort import Group, Records

_RARE = 0.1  # of a sequence's scans
_DEVIATIONS = 4.0  # robust standard deviations of the logarithm
_TIMES = {"spacing": 3.0, "intensity": 8.0, "volume": 10.0}  # and at least this many times the median, or a part of it
_MOSTLY = 0.1  # of a mask may lie outside its image


class Outlier(NamedTuple):
    key: str
    topic: str
    reason: str


def find_outliers(records: Records, groups: Sequence[Group]) -> list[Outlier]:
    found = [*_masks_off_their_images(records), *_duplicates(records), *_units(groups)]
    for group in groups:
        found += [*_odd_grids(group), *(_odd_labels(group) if group.kind == "mask" else _odd_values(group))]
    for key, record in records.items():
        if (own := record.registration) and not own.sure and own.method != "follows":
            found.append(Outlier(key, "registration", f"it is doubtful: {own.doubt}"))
    return found


def _masks_off_their_images(records: Records) -> Iterator[Outlier]:
    for key, mask in records.items():
        if (image := records.get(mask.mask_of or "")) is None or image.native.grid == mask.native.grid:
            continue
        own = mask.registration
        if (own is None or own.method == "follows") and (reason := _off(mask, image)):
            yield Outlier(key, "mask off its image", f"{reason} {mask.mask_of}")


def _off(mask: ScanRecord, image: ScanRecord) -> str | None:
    ours, theirs = mask.native.grid, image.native.grid
    to_image = np.linalg.solve(theirs.affine, ours.affine)
    if ours.shape == theirs.shape:
        if ours.oriented == theirs.oriented and (np.abs(to_image - np.eye(4)) @ (*ours.shape, 1)).max() < 0.1:
            return None
        if lost_header(grid := ours.build(), other := theirs.build()):
            return "its header was lost, and `ingest --copy-grid` gives it that of"
        if grid.axis_codes == other.axis_codes:
            return f"it has the shape of its image, but lies up to {grid.offset_mm(other):.3g} mm off"
    if ours.oriented != theirs.oriented:
        return "nothing says how it lies to"
    if not len(parts := np.array(mask.native.components, np.float64)):
        return None
    centres = ((parts[:, 2::-1] + parts[:, 5:2:-1]) / 2 - 0.5) @ to_image[:3, :3].T + to_image[:3, 3]
    outside = ((centres < -0.5) | (centres > np.array(theirs.shape) - 0.5)).any(axis=1)
    share = parts[outside, 7].sum() / parts[:, 7].sum()
    return f"parts that hold {share:.0%} of its labelled voxels are centred outside" if share > _MOSTLY else None


def _duplicates(records: Records) -> Iterator[Outlier]:
    """By their statistics, which another format, header or order of axes leaves the same."""
    alike = defaultdict[Any, list[str]](list)
    for key, record in records.items():
        if record.kind == "image" and (stats := record.native.stats).std:
            alike[stats.count, stats.min, stats.max, f"{stats.mean:.9g} {stats.std:.9g}"].append(key)
    for first, *others in alike.values():
        for key in others:
            whose = "its own subject" if subject_of(key) == subject_of(first) else "another subject"
            yield Outlier(key, "duplicate", f"it has the same values as {first}, of {whose}")


def _units(groups: Sequence[Group]) -> Iterator[Outlier]:
    """PET is compared across all its names, since those may not be one yet."""
    pet = [scan for group in groups for scan in group.scans if scan.modality == "PT" and scan.kind == "image"]
    usual = _commonest([scan.units for scan in pet])
    some_suv = any(scan.suv is not None for scan in pet)
    for scan in pet:
        if scan.units != usual:
            remedy = f"it has no SUV, since {scan.suv_missing}" if scan.suv is None else "`scan.suv` converts it"
            yield Outlier(
                scan.key,
                "units",
                f"it is in {scan.units or 'unknown units'}, and most PET in {usual or 'unknown units'}; {remedy}",
            )
        elif scan.suv is None and (some_suv or scan.units):
            yield Outlier(scan.key, "units", f"it has no SUV, since {scan.suv_missing}")
    for group in (group for group in groups if group.kind == "image"):
        for topic in ("modality", "units"):
            values = [getattr(scan, topic) for scan in group.scans]
            usual = _commonest([value for value in values if value])
            for scan, value in zip(group.scans, values, strict=True):
                if value and value != usual and (topic, scan.modality) != ("units", "PT"):
                    yield Outlier(scan.key, topic, f"it is {value}, and most {group.name} are {usual}")


def _odd_grids(group: Group) -> Iterator[Outlier]:
    """A mask on its image's grid would only repeat what is said of that."""
    if group.kind == "mask" and all(record.mask_of for record in group.records):
        return
    usual = _commonest(group.orientations)
    for row in _rare(group.orientations):
        yield Outlier(
            group.keys[row],
            "orientation",
            f"its axes are {group.orientations[row]}, and most {group.name} have {usual}",
        )
    for row in _rare(volumes := [math.prod(record.native.layout.shape[:-3]) for record in group.records]):
        yield Outlier(
            group.keys[row], "shape", f"it has {volumes[row]} volumes, and most {group.name} have {_commonest(volumes)}"
        )
    steps = np.sort(group.spacings_mm, axis=1)
    for row in sorted({row for along in steps.T for row in _far(along, _TIMES["spacing"])}):
        own, median = (
            " × ".join(f"{step:.3g}" for step in one)
            for one in (group.spacings_mm[row], np.median(group.spacings_mm, axis=0))
        )
        yield Outlier(group.keys[row], "spacing", f"it is {own} mm, and the median of {group.name} is {median}")


def _odd_values(group: Group) -> Iterator[Outlier]:
    least, low, _, high, most = group.intensities.T
    for row, record in enumerate(group.records):
        if least[row] == most[row]:
            yield Outlier(group.keys[row], "intensity", f"all its values are {least[row]:.4g}")
        elif (
            unusable := math.prod(record.native.layout.shape) - record.native.stats.count
        ) and not record.origin.padding:
            yield Outlier(group.keys[row], "intensity", f"{unusable:,} of its values are NaN or infinite")
    factors = np.array([max(record.uptake.factors or [1.0]) if record.uptake else 1.0 for record in group.records])
    ranges = np.where(high > low, high - low, most - least) * factors
    for row in _far(ranges, _TIMES["intensity"]):
        yield Outlier(
            group.keys[row],
            "intensity",
            f"its values span {ranges[row]:.4g}, and those of {group.name} usually {np.median(ranges):.4g}",
        )


def _odd_labels(group: Group) -> Iterator[Outlier]:
    for row in _rare(empty := [not record.native.components for record in group.records]):
        if empty[row]:
            yield Outlier(group.keys[row], "label", f"it is empty, and most {group.name} are not")
    for label, (rows, volumes) in group.labels.items():
        names = [group.records[row].names.get(label) for row in rows]
        usual = _commonest([name for name in names if name])
        for row, name in zip(rows, names, strict=True):
            if name and name != usual:
                yield Outlier(
                    group.keys[row], "label", f"its label {label} is {name}, and in most {group.name} it is {usual}"
                )
            elif not usual and (group.records[row].names or (len(rows) == 1 and len(group.keys) >= 2 / _RARE)):
                why = "has no name" if group.records[row].names else f"is in no other {group.name}"
                yield Outlier(group.keys[row], "label", f"its label {label} {why}")
        for at in _far(volumes, _TIMES["volume"]):
            yield Outlier(
                group.keys[rows[at]],
                "label",
                f"its label {usual or label} has {volumes[at]:.3g} ml, and the median is {np.median(volumes):.3g}",
            )


def _commonest(values: Sequence[Any]) -> Any:
    return Counter(values).most_common(1)[0][0] if values else None


def _rare(values: Sequence[Any]) -> list[int]:
    """The rows whose value few others share, where one value prevails."""
    counts = Counter(values)
    if len(values) < 4 or 2 * max(counts.values()) <= len(values):
        return []
    return [row for row, value in enumerate(values) if counts[value] <= max(1, _RARE * len(values))]


def _far(values: NDArray[np.float64], times: float) -> list[int]:
    """The rows whose positive value is far from the median, both as a ratio and for the spread that the others have."""
    rows = np.flatnonzero((values > 0) & np.isfinite(values))
    if len(rows) < 3:
        return []
    distances = np.abs((logs := np.log(values[rows])) - np.median(logs))
    return rows[distances > max(math.log(times), _DEVIATIONS * 1.4826 * np.median(distances))].tolist()
