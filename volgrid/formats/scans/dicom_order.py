"""Which frames of a DICOM series belong to one volume, and the order of the volumes."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from itertools import chain, combinations
from operator import itemgetter

import numpy as np

from volgrid.formats.scans.dicom_files import read_pixels
from volgrid.formats.scans.dicom_frames import MEASURES, Frame

Slices = list[list[Frame]]  # the frames at each position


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
    names = list(MEASURES)
    stated = [at for at in range(len(names)) if all(one.measures[at] is not None for same in slices for one in same)]
    for chosen in chain(combinations(stated, 1), combinations(stated, 2)):
        pick = itemgetter(*chosen)
        if all(len({pick(frame.measures) for frame in same}) == len(same) for same in slices):
            ordered = [sorted(same, key=lambda frame: pick(frame.measures)) for same in slices]
            return ordered, " and then ".join(names[at] for at in chosen)
    return [sorted(same, key=lambda frame: frame.order) for same in slices], None


def whole_volumes(slices: Slices) -> tuple[Slices, list[Frame]] | None:
    """Of a series that ends within its last volume: the volumes before that one, and the frames that it has.

    None if the frames that are lacking could be any others.
    """
    count = min(map(len, slices))
    slices, measure = in_order(slices)
    at = next((at for at, name in enumerate(MEASURES) if name == measure), None)
    acquired = sorted(
        (0.0 if at is None else frame.measures[at] or 0.0, frame.order, position)
        for position, same in enumerate(slices)
        for frame in same
    )
    volumes = [acquired[start : start + len(slices)] for start in range(0, len(acquired), len(slices))]
    turns = [[position for _, _, position in volume] for volume in volumes]
    if len(volumes) != count + 1 or any(len(set(turn)) < len(turn) for turn in turns):
        return None
    values = [{value for value, _, _ in volume} for volume in volumes]
    is_labelled = at is not None and all(len(own) == 1 for own in values)
    if not is_labelled and any(turn != turns[0][: len(turn)] for turn in turns):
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
    one_after_another = (numbers.max(axis=0)[:-1] < numbers.min(axis=0)[1:]).all()
    return bool((steps == steps[0]).all() or one_after_another)


def _distinct(same: list[Frame], numbered: bool) -> list[Frame]:
    alike = defaultdict[Hashable, list[Frame]](list)
    for frame in same:
        number = frame.order if numbered else frame.pixels[0]
        alike[frame.measures, frame.contrast, frame.slope, frame.intercept, number].append(frame)
    return [frame for frames in alike.values() for frame in (frames if len(frames) == 1 else _by_pixels(frames))]


def _by_pixels(frames: list[Frame]) -> Iterable[Frame]:
    return {read_pixels(frame.path)[frame.pixels].tobytes(): frame for frame in reversed(frames)}.values()
