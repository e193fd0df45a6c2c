"""Chooses a subject's reference, and for each scan the one that it is aligned to."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from volgrid.errors import InputError
from volgrid.store import Scan
from volgrid.store.keys import sequence_of, session_of


def choose_reference(scans: Sequence[Scan], asked: str | None, fixed_of: Mapping[str, str | None]) -> Scan:
    """The scan asked for, else the one that given transforms start from, else the best image of the first visit.

    `scans` are in date order. `fixed_of` has, for each scan with a given transform, the one that it starts from. The
    best image has the sequence that most visits repeat.
    """
    if asked:
        named = [scan for scan in scans if f"/{scan.key}".endswith(f"/{asked}")]
        if not named:
            raise InputError(f"it has no scan {asked!r} to be the reference. It has {scans[0].key} and others.")
        return named[0]
    candidates = [scan for scan in scans if scan.key in fixed_of.values() and scan.key not in fixed_of]
    if not candidates:
        candidates = _preferring(scans, lambda scan: scan.key not in fixed_of)
        candidates = _preferring(candidates, lambda scan: scan.kind == "image")
        candidates = _preferring(candidates, _is_volume)
    visits = Counter(sequence_of(scan.key) for scan in scans)
    first_visit = [scan for scan in candidates if session_of(scan.key) == session_of(candidates[0].key)]
    return min(first_visit, key=lambda scan: (-visits[sequence_of(scan.key)], *preference(scan)))


def _preferring(scans: Sequence[Scan], is_better: Callable[[Scan], bool]) -> list[Scan]:
    """The better ones, or all if there is none."""
    return [scan for scan in scans if is_better(scan)] or list(scans)


def preference(scan: Scan) -> tuple[bool, bool, bool, float]:
    """Lower for a better scan to align others to: a volume, then 3D, then T1-weighted, then finer."""
    is_t1 = "t1" in sequence_of(scan.key).lower()
    return not _is_volume(scan), scan.ndim > 3, not is_t1, scan.grid.voxel_volume_mm3


def image_target(scan: Scan, aligned: Sequence[Scan]) -> Scan | None:
    """An image of its own visit, on its own grid if possible; else the same sequence of another visit; else any.

    `aligned` is in the order of alignment, so a visit's other images all go to the first one that was aligned.
    PET and CT go to each other, since one scanner makes both.
    """
    images = [other for other in aligned if other.kind == "image"]

    def rank(other: Scan) -> tuple[bool, ...]:
        together = session_of(other.key) == session_of(scan.key)
        doubted = other.registration is not None and not other.registration.sure
        same_sequence = sequence_of(other.key) == sequence_of(scan.key)
        return (  # False sorts first
            not (together and other.grid.matches(scan.grid)),
            not _is_volume(other),
            doubted,
            not (together and {scan.modality, other.modality} == {"PT", "CT"}),
            not together,
            not same_sequence,
        )

    return min(images, key=rank, default=None)


def mask_target(mask: Scan, aligned: Sequence[Scan]) -> tuple[Scan | None, str | None]:
    """The scan whose transform a mask takes, and a doubt where that is only a guess."""
    if linked := [scan for scan in aligned if scan.key == mask.mask_of]:
        return linked[0], None
    visit = [scan for scan in aligned if session_of(scan.key) == session_of(mask.key)]
    # If its own visit has scans, only another mask can vouch for a grid of another visit.
    elsewhere = [scan for scan in aligned if scan.kind == "mask"] if visit else aligned
    for scan in (*visit, *elsewhere):
        if scan.grid.matches(mask.grid):
            return scan, None
    images = [scan for scan in visit if scan.kind == "image"]
    if not images:
        return None, None
    return images[0], "it lies on no image's grid, so its scan is a guess; name that in a manifest's mask_of column"


def _is_volume(scan: Scan) -> bool:
    return min(scan.grid.shape) >= 4
