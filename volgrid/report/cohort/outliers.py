"""The scans that deserve a look, each with the reason."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.report.cohort.rarity import RARE, are_few, commonest, far, rare
from volgrid.report.cohort.sequences import Records, SequenceScans
from volgrid.report.cohort.topics import FAULTS, UNUSUAL, Outlier
from volgrid.store import Scan
from volgrid.store.keys import natural_order, subject_of
from volgrid.store.misplacement import lost_header
from volgrid.store.records import ScanRecord

# The least factor that counts as far.
_TIMES = {"fixed spacing": 1.4, "spacing": 2.5, "resolution": 3.0, "intensity": 8.0, "volume": 10.0}
_MOSTLY = 0.1  # of a mask may lie outside its image
_BONE_HU = 700  # a quarter of a CT is seldom above it, and soft tissue is where the intercept of -1024 was left out


def find_outliers(records: Records, groups: Sequence[SequenceScans], damaged: Mapping[str, str]) -> list[Outlier]:
    """By topic, with the faults first. `damaged` has the message of each record that could not be read."""
    found = [Outlier(key, "damage", message) for key, message in damaged.items()]
    found += _masks_off_their_images(records)
    found += _units(groups)
    found += _doubtful_registrations(records)
    copies = list(_duplicate_images(records))
    found += copies
    for group in groups:
        # What is odd about a mask's grid is said once, of the image that it was drawn on.
        drawn_on_an_image = {key for key in group.keys if records[key].mask_of in records}
        found += (one for one in _odd_grids(group) if one.key not in drawn_on_an_image)
        if group.kind == "mask":
            found += _odd_labels(group)
            found += _odd_label_volumes(group)
            found += _duplicate_masks(group, {one.key for one in copies})
        else:
            found += _unusable_values(group)
            found += _odd_scales(group)
    topics = (*FAULTS, *UNUSUAL)
    return sorted(found, key=lambda one: (topics.index(one.topic), natural_order(one.key)))


def _doubtful_registrations(records: Records) -> Iterator[Outlier]:
    for key, record in records.items():
        if (own := record.registration) and not own.sure and own.method != "follows":
            yield Outlier(key, "registration", f"it is doubtful: {own.doubt}")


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
        grid, other = ours.build(), theirs.build()
        if other.matches_for_labels(grid):
            return None
        if lost_header(grid, other):
            return "its header was lost, and `ingest --copy-grid` gives it that of"
        if grid.axis_codes == other.axis_codes:
            return f"it has the shape of its image, but lies up to {grid.offset_mm(other):.3g} mm off"
    if not (ours.oriented and theirs.oriented):
        return "nothing says how it lies to"
    if not len(parts := np.array(mask.native.components, np.float64)):
        return None
    centres = ((parts[:, 2::-1] + parts[:, 5:2:-1]) / 2 - 0.5) @ to_image[:3, :3].T + to_image[:3, 3]
    outside = ((centres < -0.5) | (centres > np.array(theirs.shape) - 0.5)).any(axis=1)
    share = parts[outside, 7].sum() / parts[:, 7].sum()
    return f"parts that hold {share:.0%} of its labelled voxels are centred outside" if share > _MOSTLY else None


def _duplicate_images(records: Records) -> Iterator[Outlier]:
    """By their statistics, which another format, header or order of axes leaves the same."""
    alike = defaultdict[Any, list[str]](list)
    for key, record in records.items():
        if record.kind == "image" and (stats := record.native.stats).std:
            alike[stats.count, stats.min, stats.max, f"{stats.mean:.9g} {stats.std:.9g}"].append(key)
    for first, *others in alike.values():
        for key in others:
            whose = "its own subject" if subject_of(key) == subject_of(first) else "another subject"
            yield Outlier(key, "duplicate", f"it has the same values as {first}, of {whose}")


def _duplicate_masks(group: SequenceScans, copied_images: set[str]) -> Iterator[Outlier]:
    """Of different subjects. One that many have is a template, and a copied image's mask is not told of again."""
    alike = defaultdict[str, list[int]](list)
    for row, record in enumerate(group.records):
        if record.native.components:
            alike[f"{record.native.layout.shape} {record.native.components}"].append(row)
    for first, *others in alike.values():
        if not are_few(len(others), len(group.keys)):
            continue
        original = group.keys[first]
        for row in others:
            key = group.keys[row]
            if subject_of(key) != subject_of(original) and group.records[row].mask_of not in copied_images:
                yield Outlier(key, "duplicate", f"it has the same parts as {original}, of another subject")


def _units(groups: Sequence[SequenceScans]) -> Iterator[Outlier]:
    """PET is compared across all its names, since those may not be one yet."""
    pet = [scan for group in groups for scan in group.scans if scan.modality == "PT" and scan.kind == "image"]
    usual = commonest([scan.units for scan in pet])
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
            usual = commonest([value for value in values if value])
            for scan, value in zip(group.scans, values, strict=True):
                if value and value != usual and (topic, scan.modality) != ("units", "PT"):
                    yield Outlier(scan.key, topic, f"it is {value}, and most {group.name} are {usual}")


def _odd_grids(group: SequenceScans) -> Iterator[Outlier]:
    usual = commonest(group.orientations)
    for row in rare(group.orientations):
        reason = f"its axes are {group.orientations[row]}, and most {group.name} have {usual}"
        yield Outlier(group.keys[row], "orientation", reason)
    volumes = [math.prod(record.native.layout.shape[:-3]) for record in group.records]
    for row in rare(volumes):
        reason = f"it has {volumes[row]} volumes, and most {group.name} have {commonest(volumes)}"
        yield Outlier(group.keys[row], "shape", reason)
    yield from _odd_spacings(group)


def _odd_spacings(group: SequenceScans) -> Iterator[Outlier]:
    """A wrong spacing makes the scan too large or too small as well. Another resolution leaves its size alone."""
    spacings = group.spacings_mm
    sizes = spacings * group.shapes
    orientations = np.array(group.orientations)
    wrong = set[int]()
    for orientation in set(group.orientations):  # only then is an axis the same direction in each scan
        rows = np.flatnonzero((orientations == orientation) & group.has_spacing)
        if not len(rows):
            continue
        for at in _scaled(spacings[rows], sizes[rows]):
            row = int(rows[at])
            wrong.add(row)
            own = f"it is {_lengths(spacings[row])}, which makes the scan {_lengths(sizes[row])}"
            usual = f"{_lengths(np.median(spacings[rows], axis=0))} and {_lengths(np.median(sizes[rows], axis=0))}"
            yield Outlier(group.keys[row], "spacing", f"{own}; the medians of {group.name} are {usual}")
    # Steps are compared by their rank, so that slices in another plane are no other resolution.
    unusual = {row for steps in np.sort(spacings, axis=1).T for row in far(steps, _TIMES["resolution"])}
    if unusual:
        usual = _lengths(np.nanmedian(spacings, axis=0))
        for row in unusual - wrong:
            reason = f"it is {_lengths(spacings[row])}, and the median of {group.name} is {usual}"
            yield Outlier(group.keys[row], "resolution", reason)


def _scaled(spacings: NDArray[np.float64], sizes: NDArray[np.float64]) -> set[int]:
    """The rows whose spacing and size along one axis are both far above the others', or both far below."""
    found = set[int]()
    for steps, lengths in zip(spacings.T, sizes.T, strict=True):
        # Where the spacing varies anyway, a field of view that was fitted to the patient changes both too.
        differing = int(np.count_nonzero(~np.isclose(steps, np.median(steps), rtol=0.01)))
        times = _TIMES["fixed spacing" if 4 * differing <= len(steps) else "spacing"]
        if both := set(far(steps, times)) & set(far(lengths, times)):
            same_way = (steps > np.median(steps)) == (lengths > np.median(lengths))
            found |= {row for row in both if same_way[row]}
    return found


def _lengths(mm: NDArray[np.float64]) -> str:
    return " × ".join(f"{length:.0f}" if length >= 100 else f"{length:.3g}" for length in mm) + " mm"


def _unusable_values(group: SequenceScans) -> Iterator[Outlier]:
    for key, record in zip(group.keys, group.records, strict=True):
        stats = record.native.stats
        unusable = math.prod(record.native.layout.shape) - stats.count
        if unusable and not record.origin.padding:
            yield Outlier(key, "values", f"{unusable:,} of its values are NaN or infinite")
        elif stats.min == stats.max:
            yield Outlier(key, "values", f"all its values are {stats.min:.4g}")


def _odd_scales(group: SequenceScans) -> Iterator[Outlier]:
    """Scans are compared only where their values have a scale. MR's is whatever the scanner or a converter chose."""
    least, low, middle, high, most = group.intensities.T
    to_suv = np.array([max(record.uptake.factors or [1.0]) if record.uptake else 1.0 for record in group.records])
    spans = np.where(high > low, high - low, most - least) * to_suv
    is_ct = _are_ct(group.scans)
    has_scale = is_ct | [scan.modality == "PT" or scan.units is not None for scan in group.scans]
    unknown = np.array([scan.modality is None for scan in group.scans])
    spans[~(has_scale | unknown)] = np.nan
    far_rows = set(far(spans, _TIMES["intensity"]))
    if not are_few(len(far_rows), len(spans)):  # so many scales suggest MR, where the modality is unknown
        far_rows = {row for row in far_rows if has_scale[row]}
    usual = np.nanmedian(spans) if far_rows else math.nan
    for row, scan in enumerate(group.scans):
        if least[row] == most[row]:
            continue
        if is_ct[row] and (row in far_rows or not _could_be_hounsfield(scan)):
            values = f"its values run from {least[row]:.5g} to {most[row]:.5g}, with a median of {middle[row]:.5g}"
            yield Outlier(scan.key, "units", f"it does not seem to be in Hounsfield units: {values}")
        elif row in far_rows:
            reason = f"its values span {spans[row]:.4g}, and those of {group.name} usually {usual:.4g}"
            yield Outlier(scan.key, "intensity", reason)


def _are_ct(scans: Sequence[Scan]) -> NDArray[np.bool_]:
    """Which should be in Hounsfield units. That includes scans of no known modality, if most have the value of air."""
    most_have_air = 2 * sum(scan.background < 0 for scan in scans) > len(scans)
    modalities = ("CT", None) if most_have_air else ("CT",)
    return np.array([scan.modality in modalities and scan.units in ("HU", None) for scan in scans])


def _could_be_hounsfield(scan: Scan) -> bool:
    if scan.stats.percentiles[75.0] > _BONE_HU:
        return False
    # `units` tells it from the values, but only for a scan that is known to be CT.
    return scan.units == "HU" if scan.modality == "CT" else scan.stats.min < 0


def _odd_labels(group: SequenceScans) -> Iterator[Outlier]:
    empty = [not record.native.components for record in group.records]
    for row in rare(empty):
        if empty[row]:
            yield Outlier(group.keys[row], "empty mask", f"it is empty, and most {group.name} masks are not")
    for label, found in group.labels.items():
        alone = len(found.rows) == 1 and len(group.keys) >= 2 / RARE
        for row in found.rows:
            key, names = group.keys[row], group.records[row].names
            if names.get(label) not in (None, "", found.name):
                reason = f"its label {label} is {names[label]}, and in most {group.name} it is {found.name}"
                yield Outlier(key, "label", reason)
            elif not found.name and names:
                yield Outlier(key, "label", f"its label {label} has no name")
            elif not found.name and alone:
                yield Outlier(key, "label", f"its label {label} is in no other {group.name}")


def _odd_label_volumes(group: SequenceScans) -> Iterator[Outlier]:
    """Masks without a spacing are compared with each other, in voxels."""
    for label, found in group.labels.items():
        unmeasured = np.where(np.isnan(found.ml), found.voxels, np.nan)
        for volumes, form, unit in ((found.ml, ".3g", "ml"), (unmeasured, ",.0f", "voxels")):
            rows = far(volumes, _TIMES["volume"])
            median = np.nanmedian(volumes) if rows else math.nan
            for at in rows:
                own = f"its label {found.name or label} has {volumes[at]:{form}} {unit}"
                yield Outlier(group.keys[found.rows[at]], "label volume", f"{own}, and the median is {median:{form}}")
