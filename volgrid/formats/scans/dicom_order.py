"""Which frames of a DICOM series belong to one volume, and the order of the volumes.

A fourth axis is ordered by the first of these that tells its frames apart: PET frame time, temporal position, echo
time, inversion time, trigger time, cardiac phase, b-value, flip angle, acquisition time, acquisition number and content
time, if that runs volume by volume or slice by slice. The phase of Siemens' gated CT is read from ScanOptions. If none
does alone, the first pair that does is used. Failing that, the instance numbers decide, if they are as regular as a
scanner makes them.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import chain, combinations, pairwise
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from volgrid.formats.scans.dicom_files import read_pixels
from volgrid.formats.scans.dicom_frames import CLOCK_TIMES, DAY, MEASURES, DicomFrame

Slices = list[list[DicomFrame]]  # the frames at each position
_NOON = 120_000  # as HHMMSS


class _AcquisitionOrder(NamedTuple):
    """A frame's place in the order of acquisition."""

    value: float
    order: tuple[float, ...]
    position: int
    instance: float


def are_separate_passes(depths: Iterable[tuple[Hashable, float]], modality: str | None, thickness_mm: float) -> bool:
    """Whether acquisitions cover the same anatomy at other positions, so that one stack would blend them.

    `depths` has each frame's acquisition and its distance along the normal. Acquisitions that follow one another
    make one volume, and those that repeat positions make a time series. So do MR's interleaved packages of slices.
    """
    by_pass = defaultdict[Hashable, set[float]](set)
    for acquisition, depth in depths:
        by_pass[acquisition].add(round(depth, 1))
    spans = [(min(covered), max(covered), covered) for covered in set(map(frozenset, by_pass.values()))]
    crossing = any(
        low <= other_high and other_low <= high and not (one <= other or other <= one)
        for (low, high, one), (other_low, other_high, other) in combinations(spans, 2)
    )
    if not crossing or modality != "MR":
        return crossing
    gaps = np.diff(sorted(depth for _, _, covered in spans for depth in covered))
    return bool(gaps.min() < 0.9 * thickness_mm - 0.1)


def without_copies(slices: Slices) -> Slices:
    """A copy has the position, the measures and the pixels of another frame.

    It has its InstanceNumber too, unless that leaves positions with different numbers of frames.
    """
    for numbered in (True, False):
        slices = [_distinct(same, numbered) for same in slices]
        if len(set(map(len, slices))) == 1:
            break
    return slices


def in_order(slices: Slices) -> tuple[Slices, str | None]:
    """Sorted by the first measure, or else pair of them, that tells each position's frames apart; and its name."""
    slices, names = _across_midnight(slices), list(MEASURES)
    stated = [at for at in range(len(names)) if all(one.measures[at] is not None for same in slices for one in same)]
    for chosen in chain(combinations(stated, 1), combinations(stated, 2)):
        pick = itemgetter(*chosen)
        if all(len({pick(frame.measures) for frame in same}) == len(same) for same in slices):
            ordered = [sorted(same, key=lambda frame: pick(frame.measures)) for same in slices]
            if names[chosen[-1]] != "content time" or _is_stamped_in_order(ordered, chosen[-1]):
                return ordered, " and then ".join(names[at] for at in chosen)
    return [sorted(same, key=lambda frame: frame.order) for same in slices], None


def _across_midnight(slices: Slices) -> Slices:
    """Files that have no date, or all the same one, and times over twelve hours apart, run through midnight."""
    for at in (list(MEASURES).index(name) for name in CLOCK_TIMES):
        times = [time for same in slices for frame in same if (time := frame.measures[at]) is not None]
        if len({time // DAY for time in times}) == 1 and max(times) - min(times) > _NOON:
            slices = [[_a_day_later_if_before_noon(frame, at) for frame in same] for same in slices]
    return slices


def _a_day_later_if_before_noon(frame: DicomFrame, at: int) -> DicomFrame:
    measures = list(frame.measures)
    if (time := measures[at]) is not None and time % DAY < _NOON:
        measures[at] = time + DAY
    return replace(frame, measures=tuple(measures))


def _is_stamped_in_order(slices: Slices, at: int) -> bool:
    """ContentTime may be only when a file was written. It counts if it runs volume by volume, or slice by slice."""
    by_position = [[frame.measures[at] or 0.0 for frame in same] for same in slices]
    by_volume = list(zip(*by_position, strict=False))
    return _follow_each_other(by_volume) or _follow_each_other(sorted(by_position))


def _follow_each_other(groups: Sequence[Sequence[float]]) -> bool:
    return all(max(earlier) <= min(later) for earlier, later in pairwise(groups))


def whole_volumes(slices: Slices) -> tuple[Slices, list[DicomFrame]] | None:
    """Of a series that ends within its last volume: the volumes before that one, and the frames that it has.

    None if the frames that are lacking could be any others.
    """
    count = min(map(len, slices))
    slices, measure = in_order(slices)
    at = next((at for at, name in enumerate(MEASURES) if name == measure), None)
    acquired = sorted(
        _AcquisitionOrder(
            0.0 if at is None else frame.measures[at] or 0.0, frame.order, position, frame.instance or 0.0
        )
        for position, same in enumerate(slices)
        for frame in same
    )
    volumes = [acquired[start : start + len(slices)] for start in range(0, len(acquired), len(slices))]
    positions = [[turn.position for turn in volume] for volume in volumes]
    if len(volumes) != count + 1 or any(len(set(own)) < len(own) for own in positions):
        return None
    is_labelled = at is not None and all(len({turn.value for turn in volume}) == 1 for volume in volumes)
    is_periodic = all(own == positions[0][: len(own)] for own in positions)
    # Without its first file a series looks periodic too, so its numbers must show that none is lacking.
    is_numbered_from_1 = sorted(turn.instance for turn in acquired) == list(range(1, len(acquired) + 1))
    runs_on = at is None or measure in (*CLOCK_TIMES, "trigger time")  # other measures are one for a volume
    if not (is_labelled or (runs_on and is_periodic and is_numbered_from_1)):
        return None
    return [same[:count] for same in slices], [frame for same in slices for frame in same[count:]]


def is_numbered_in_order(slices: Slices) -> bool:
    """Whether, with no measure to go by, the files' numbers say which frames make each volume.

    A scanner numbers each position's frames in the same steps. Files that were numbered anew seldom are.
    """
    if len({frame.path for same in slices for frame in same}) == 1:
        return True  # the frames of one file keep their own order
    if any(frame.instance is None for same in slices for frame in same):
        return False
    numbers = np.array([[frame.instance for frame in same] for same in slices], np.float64)
    if any(len({frame.order for frame in same}) < len(same) for same in slices):
        return False
    steps = np.diff(numbers, axis=1)
    return bool((steps == steps[0]).all()) or _follow_each_other(numbers.T.tolist())


def _distinct(same: list[DicomFrame], numbered: bool) -> list[DicomFrame]:
    alike = defaultdict[Hashable, list[DicomFrame]](list)
    for frame in same:
        number = frame.order if numbered else frame.pixels[0]
        alike[frame.measures, frame.contrast, frame.slope, frame.intercept, number].append(frame)
    return [frame for frames in alike.values() for frame in (frames if len(frames) == 1 else _by_pixels(frames))]


def _by_pixels(frames: list[DicomFrame]) -> Iterable[DicomFrame]:
    return {read_pixels(frame.path)[frame.pixels].tobytes(): frame for frame in reversed(frames)}.values()
