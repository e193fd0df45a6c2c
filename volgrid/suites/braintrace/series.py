"""An item's scans in the store."""

import re
from typing import Any

from volgrid.asking.scan_finder import ScanFinder
from volgrid.suites.braintrace.visible import BrainTraceItem

PLANE_TAGS = {"axial": "-axi", "sagittal": "-sag", "coronal": "-cor", "oblique": "-obl"}
_COPIES = ("center_", "coreg_", "")  # the centre series, then those registered to it, then unregistered ones


def find_scan(scans: ScanFinder, item: BrainTraceItem, study: str, modality: str, plane: str) -> Any:
    """The first series, by the name of its MR-RATE file, that was acquired in `plane`; None if there is none."""
    from volgrid.ingest.plan import key_part

    session = scans.store.get(f"{key_part(item.patient_id_anon)}/{key_part(study)}")
    keys = [f"{session.key}/{name}" for name in session] if session else scans.by_session.get(key_part(study), [])
    if len({key.partition("/")[0] for key in keys}) > 1:
        return None  # only other patients have a session of this name
    wanted = re.compile(
        rf"({'|'.join(_COPIES)}){re.escape(modality.lower())}-raw{PLANE_TAGS.get(plane, '-axi')}(-\d+)?"
    )
    found = [
        (_COPIES.index(match[1]), f"{key}.nii.gz", key)
        for key in keys
        if (match := wanted.fullmatch(key.split("/")[2].lower()))
    ]
    return scans.store[min(found)[2]] if found else None


def file_base(key: str) -> str:
    """The name of the scan's MR-RATE file, without its suffix."""
    _, study, series = key.split("/")
    return f"{study}_{series.removeprefix('center_')}"
