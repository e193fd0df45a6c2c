"""Which pictures are kept when there are more than a request may hold."""

from collections.abc import Collection, Sequence
from typing import TypeVar

from volgrid.suites.braintrace.shots import Shot

T = TypeVar("T")
_FILL = ("mid", "top", "btm")
_MODALITIES = ("t1w", "t2w", "flair")


def thinned(values: Sequence[T], most: int) -> list[T]:
    """Evenly spaced, with both ends."""
    if len(values) <= most:
        return list(values)
    return [values[round(at * (len(values) - 1) / max(most - 1, 1))] for at in range(most)]


def packed_step(shots: Sequence[Shot], anchors: Collection[int], most: int) -> list[Shot]:
    """While the middle slices alone are too many, T1 goes, then T2, then visits. Other slices fill what is left."""

    def too_many() -> bool:
        return sum(shot.tag == "mid" for shot in shots) > most

    for modality in _MODALITIES[:2]:
        if too_many():
            shots = [shot for shot in shots if shot.modality != modality] or shots
    if too_many():
        visits, room = sorted({shot.visit for shot in shots}), max(1, most // len({shot.modality for shot in shots}))
        kept = thinned([visit for visit in visits if visit in anchors], room)
        kept += thinned([visit for visit in visits if visit not in kept], room - len(kept))
        shots = [shot for shot in shots if shot.visit in kept]

    def turn(shot: Shot) -> tuple[int, ...]:
        return [*_FILL, shot.tag].index(shot.tag), shot.visit, [*_MODALITIES, shot.modality].index(shot.modality)

    chosen = {shot.name for shot in sorted(shots, key=turn)[:most]}
    return [shot for shot in shots if shot.name in chosen]
