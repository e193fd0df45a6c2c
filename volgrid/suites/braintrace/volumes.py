"""An item's scans as arrays, for a model that reads whole volumes."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from volgrid.asking.prompt import Array
from volgrid.asking.turns import NATIVE, Evidence, Inquiry
from volgrid.errors import InputError
from volgrid.store import Scan
from volgrid.suites.braintrace.exporting import native_volume, volume_scans
from volgrid.suites.braintrace.visible import BrainTraceItem


def volume_evidence(
    item: BrainTraceItem, visits: Sequence[int], inquiry: Inquiry, counts: Counter[str]
) -> list[Evidence]:
    """One array for each of the `visits` and modality, in that order; or the benchmark's own one of them all."""
    from volgrid.render import preset

    assert inquiry.volumes is not None
    kept = [name for name in item.input_modalities if name == "t2w" or "t2-only" not in inquiry.ablations]
    scans = {modality: found for modality, found in volume_scans(item, inquiry).items() if modality in kept}
    present = list(_present(scans, visits))
    counts["scans_not_found"] += len(kept) * len(visits) - len(present)
    if not present and "t2-only" not in inquiry.ablations:
        raise InputError(f"{inquiry.store} has none of its scans. Ingest its studies.")
    if inquiry.volumes == NATIVE:
        array, about = native_volume(item, inquiry)
        chosen = np.ix_([at for at, name in enumerate(about["modalities"]) if name in kept], visits)
        return [Evidence([], "The benchmark's volume", array=Array(array[chosen]))]
    return [
        inquiry.volume(scan.key, preset(inquiry.volumes, scan), f"{item.visits[visit]} {modality}")
        for visit, modality, scan in present
    ]


def _present(scans: dict[str, list[Scan | None]], visits: Sequence[int]) -> Iterator[tuple[int, str, Scan]]:
    for visit in visits:
        for modality, found in scans.items():
            if visit < len(found) and (scan := found[visit]) is not None:
                yield visit, modality, scan
