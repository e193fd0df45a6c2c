"""The scans that deserve a look, each with the reason.

A scan has a fault in these cases:
- damage: its record cannot be read.
- mask off its image: its header was lost; it has its image's shape but its header shifts it; or over a tenth of its
  voxels are in parts whose centre is outside its image.
- empty mask: it is empty, and at most a tenth of its sequence is.
- duplicate: it is an image with the same number of voxels, extremes, mean and deviation as another, whatever its format
  or order of axes. Or it is a mask with the same shape and parts as another subject's, which few others share.
- spacing: along one axis, both its spacing and its length in millimetres are far from the sequence's: by a factor of
  2.5, or of 1.4 where three in four scans have one spacing.
- values: it is constant, or has NaN or infinite values.
- units: it is CT that is not in Hounsfield units; it is PET in other units than most, or without a SUV; or its units
  differ from its sequence's.
- modality: its modality differs from its sequence's.
- label: a label has another name than usual, or has none where the mask's others do; or it is in only one of 20 or more
  masks.
- registration: its registration is doubtful.

A CT is taken not to be in Hounsfield units if it has no fat or air and its file names no units, if a quarter of its
values are above 700, or if their span is far from the sequence's. Scans of unknown modality count as CT if most of
their sequence have values of −900 or less.

A scan is unusual in these cases:
- orientation, shape: its axes or its number of volumes are those of at most a tenth of the sequence.
- resolution: its spacing is far from the sequence's, by a factor of 3, and it has no fault of spacing.
- intensity: the span of its values is far from the sequence's, by a factor of 8.
- label volume: a label's volume is far from the usual, by a factor of 10.

Intensities are compared for PET and for scans with units. MR without units has no fixed scale, and is never listed for
it. Scans of unknown modality are listed only if at most a tenth of their sequence would be.

To count as far, a value must differ from the median by the factor given, and also by more than 4 robust standard
deviations on a logarithmic scale. A cohort that varies widely therefore has few such scans.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from volgrid.report.cohort.rarity import RARE, are_few, commonest, far, rare
from volgrid.report.cohort.sequences import SequenceScans
from volgrid.report.cohort.topics import FAULTS, UNUSUAL, Outlier
from volgrid.store import Scan
from volgrid.store.alignment import lost_header_fault
from volgrid.store.keys import natural_order, subject_of
from volgrid.store.listing import component_rows, has_padding, label_counts, plain_grid

# The least factor from the median that counts as far.
_FAR_FIXED_SPACING = 1.4
_FAR_SPACING = 2.5
_FAR_RESOLUTION = 3.0
_FAR_INTENSITY = 8.0
_FAR_VOLUME = 10.0

_MOST_OUTSIDE = 0.1  # of a mask may lie outside its image
_BONE_HU = 700  # a quarter of a CT is seldom above it, and soft tissue is where the intercept of -1024 was left out


def find_outliers(
    scans: Mapping[str, Scan], groups: Sequence[SequenceScans], damaged: Mapping[str, str]
) -> list[Outlier]:
    """By topic, with the faults first. `damaged` has the message of each scan that could not be read."""
    found = [Outlier(key, "damage", message) for key, message in damaged.items()]
    found += _masks_off_their_images(scans)
    found += _odd_pet_units(groups)
    found += _doubtful_registrations(scans)
    copies = list(_duplicate_images(scans))
    found += copies
    for group in groups:
        # What is odd about a mask's grid is said once, of the image that it was drawn on.
        drawn_on_an_image = {scan.key for scan in group.scans if scan.mask_of in scans}
        found += (one for one in _odd_grids(group) if one.key not in drawn_on_an_image)
        if group.kind == "mask":
            found += _odd_labels(group)
            found += _odd_label_volumes(group)
            found += _duplicate_masks(group, {one.key for one in copies})
        else:
            found += _odd_modalities_and_units(group)
            found += _unusable_values(group)
            found += _odd_scales(group)
    topics = (*FAULTS, *UNUSUAL)
    return sorted(found, key=lambda one: (topics.index(one.topic), natural_order(one.key)))


def _doubtful_registrations(scans: Mapping[str, Scan]) -> Iterator[Outlier]:
    for key, scan in scans.items():
        registration = scan.registration
        if registration and not registration.sure and registration.method != "follows":
            yield Outlier(key, "registration", f"it is doubtful: {registration.doubt}")


def _masks_off_their_images(scans: Mapping[str, Scan]) -> Iterator[Outlier]:
    for key, mask in scans.items():
        image = scans.get(mask.mask_of or "")
        if image is None or plain_grid(image) == plain_grid(mask):
            continue
        if mask.registration and mask.registration.method != "follows":  # its own transform places it
            continue
        if reason := _how_off(mask, image):
            yield Outlier(key, "mask off its image", f"{reason} {image.key}")


def _how_off(mask: Scan, image: Scan) -> str | None:
    """The start of a sentence that ends in the image's key, or None if the mask lies on the image."""
    ours, theirs = plain_grid(mask), plain_grid(image)
    if ours.shape == theirs.shape:
        if image.grid.matches_for_labels(mask.grid):
            return None
        if lost_header_fault(mask, image):
            return "its header was lost, and `ingest --copy-grid` gives it that of"
        if mask.grid.axis_codes == image.grid.axis_codes:
            return f"it has the shape of its image, but lies up to {mask.grid.offset_mm(image.grid):.3g} mm off"
    if not (ours.oriented and theirs.oriented):
        return "nothing says how it lies to"
    share = _share_outside(mask, image)
    if share > _MOST_OUTSIDE:
        return f"parts that hold {share:.0%} of its labelled voxels are centred outside"
    return None


def _share_outside(mask: Scan, image: Scan) -> float:
    """Of the mask's labelled voxels, those in parts whose centre is outside the image."""
    parts = component_rows(mask)
    if not len(parts):
        return 0.0
    voxels = parts[:, 7]
    centres = ((parts[:, :3] + parts[:, 3:6]) / 2 - 0.5)[
        :, ::-1
    ]  # from edges in (x, y, z) to indices in the array's order
    to_image = np.linalg.solve(plain_grid(image).affine, plain_grid(mask).affine)
    centres = centres @ to_image[:3, :3].T + to_image[:3, 3]
    is_outside = ((centres < -0.5) | (centres > np.array(image.shape[-3:]) - 0.5)).any(axis=1)
    return float(voxels[is_outside].sum() / voxels.sum())


def _duplicate_images(scans: Mapping[str, Scan]) -> Iterator[Outlier]:
    """By their statistics, which another format, header or order of axes leaves the same."""
    alike = defaultdict[Hashable, list[str]](list)
    for key, scan in scans.items():
        stats = scan.stats
        if scan.kind == "image" and stats.std:
            alike[stats.count, stats.min, stats.max, f"{stats.mean:.9g} {stats.std:.9g}"].append(key)
    for first, *others in alike.values():
        for key in others:
            whose = "its own subject" if subject_of(key) == subject_of(first) else "another subject"
            yield Outlier(key, "duplicate", f"it has the same values as {first}, of {whose}")


def _duplicate_masks(group: SequenceScans, copied_images: set[str]) -> Iterator[Outlier]:
    """Of different subjects. One that many have is a template, and a copied image's mask is not told of again."""
    alike = defaultdict[Hashable, list[Scan]](list)
    for mask in group.scans:
        parts = component_rows(mask)
        if len(parts):
            alike[mask.shape, parts.tobytes()].append(mask)
    for original, *others in alike.values():
        if not are_few(len(others), len(group.scans)):
            continue
        for mask in others:
            if subject_of(mask.key) != subject_of(original.key) and mask.mask_of not in copied_images:
                yield Outlier(mask.key, "duplicate", f"it has the same parts as {original.key}, of another subject")


def _odd_pet_units(groups: Sequence[SequenceScans]) -> Iterator[Outlier]:
    """PET is compared across all its names, since those may not be one yet."""
    pet = [scan for group in groups for scan in group.scans if scan.modality == "PT" and scan.kind == "image"]
    usual = commonest([scan.units for scan in pet])
    some_have_suv = any(scan.suv is not None for scan in pet)
    for scan in pet:
        no_suv = f"it has no SUV, since {scan.suv_missing}"
        if scan.units != usual:
            units = f"it is in {scan.units or 'unknown units'}, and most PET in {usual or 'unknown units'}"
            remedy = no_suv if scan.suv is None else "`scan.suv` converts it"
            yield Outlier(scan.key, "units", f"{units}; {remedy}")
        elif scan.suv is None and (some_have_suv or scan.units):
            yield Outlier(scan.key, "units", no_suv)


def _odd_modalities_and_units(group: SequenceScans) -> Iterator[Outlier]:
    """An unknown one is not odd, and PET's units have been compared already."""
    usual_modality = commonest([scan.modality for scan in group.scans if scan.modality])
    all_units = [scan.units for scan in group.scans]
    usual_units = commonest([units for units in all_units if units])
    for scan, units in zip(group.scans, all_units, strict=True):
        if scan.modality and scan.modality != usual_modality:
            yield Outlier(scan.key, "modality", f"it is {scan.modality}, and most {group.name} are {usual_modality}")
        if units and units != usual_units and scan.modality != "PT":
            yield Outlier(scan.key, "units", f"it is {units}, and most {group.name} are {usual_units}")


def _odd_grids(group: SequenceScans) -> Iterator[Outlier]:
    usual = commonest(group.orientations)
    for row in rare(group.orientations):
        reason = f"its axes are {group.orientations[row]}, and most {group.name} have {usual}"
        yield Outlier(group.keys[row], "orientation", reason)
    volumes = [math.prod(scan.shape[:-3]) for scan in group.scans]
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
    unusual = {row for steps in np.sort(spacings, axis=1).T for row in far(steps, _FAR_RESOLUTION)}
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
        is_fixed = 4 * differing <= len(steps)
        times = _FAR_FIXED_SPACING if is_fixed else _FAR_SPACING
        if both := set(far(steps, times)) & set(far(lengths, times)):
            same_way = (steps > np.median(steps)) == (lengths > np.median(lengths))
            found |= {row for row in both if same_way[row]}
    return found


def _lengths(mm: NDArray[np.float64]) -> str:
    return " × ".join(f"{length:.0f}" if length >= 100 else f"{length:.3g}" for length in mm) + " mm"


def _unusable_values(group: SequenceScans) -> Iterator[Outlier]:
    for scan in group.scans:
        stats = scan.stats
        uncounted = math.prod(scan.shape) - stats.count
        if uncounted and not has_padding(scan):
            yield Outlier(scan.key, "values", f"{uncounted:,} of its values are NaN or infinite")
        elif stats.min == stats.max:
            yield Outlier(scan.key, "values", f"all its values are {stats.min:.4g}")


def _odd_scales(group: SequenceScans) -> Iterator[Outlier]:
    """Scans are compared only where their values have a scale. MR's is whatever the scanner or a converter chose."""
    least, _, median, _, greatest = group.intensities
    is_ct = _are_ct(group.scans)
    has_scale = is_ct | [scan.modality == "PT" or scan.units is not None for scan in group.scans]
    is_unknown = np.array([scan.modality is None for scan in group.scans])
    spans = np.where(has_scale | is_unknown, _spans(group), np.nan)
    far_rows = set(far(spans, _FAR_INTENSITY))
    if not are_few(len(far_rows), len(spans)):  # so many scales suggest MR, where the modality is unknown
        far_rows = {row for row in far_rows if has_scale[row]}
    usual = np.nanmedian(spans) if far_rows else math.nan
    for row, scan in enumerate(group.scans):
        if least[row] == greatest[row]:
            continue
        if is_ct[row] and (row in far_rows or not _could_be_hounsfield(scan)):
            values = f"its values run from {least[row]:.5g} to {greatest[row]:.5g}, with a median of {median[row]:.5g}"
            yield Outlier(scan.key, "units", f"it does not seem to be in Hounsfield units: {values}")
        elif row in far_rows:
            reason = f"its values span {spans[row]:.4g}, and those of {group.name} usually {usual:.4g}"
            yield Outlier(scan.key, "intensity", reason)


def _spans(group: SequenceScans) -> NDArray[np.float64]:
    """Of the middle 99% of each scan's values, or of all if those are equal. PET's is in SUV where it can be."""
    least, low, _, high, greatest = group.intensities
    to_suv = [1.0 if scan.suv is None else np.max(scan.suv) for scan in group.scans]
    return np.where(high > low, high - low, greatest - least) * to_suv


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
    empty = [not label_counts(mask) for mask in group.scans]
    for row in rare(empty):
        if empty[row]:
            yield Outlier(group.keys[row], "empty mask", f"it is empty, and most {group.name} masks are not")
    for label, found in group.labels.items():
        alone = len(found.rows) == 1 and len(group.keys) >= 2 / RARE
        for row in found.rows:
            key = group.keys[row]
            names = group.scans[row].names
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
            rows = far(volumes, _FAR_VOLUME)
            median = np.nanmedian(volumes) if rows else math.nan
            for at in rows:
                own = f"its label {found.name or label} has {volumes[at]:{form}} {unit}"
                yield Outlier(group.keys[found.rows[at]], "label volume", f"{own}, and the median is {median:{form}}")
