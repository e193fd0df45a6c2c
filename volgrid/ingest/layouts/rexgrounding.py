"""ReXGroundingCT: CT files and 4D masks of the same names, somewhere below a `dataset.json` of findings."""

from functools import cache
from pathlib import Path

from volgrid.formats.scans.finding_masks import FindingCase, read_entries
from volgrid.ingest.plan import ONLY_SESSION, FoundScan, make_key

_DEPTH = 6  # CT-RATE keeps each volume several folders down


class RexGrounding:
    def __init__(self) -> None:
        self._entries = cache(_entries)

    def __call__(self, path: Path, stem: str, format_: str) -> FoundScan | None:
        entry = next((own[stem] for folder in path.parents[:_DEPTH] if stem in (own := self._entries(folder))), None)
        if entry is None or format_ != "nifti":
            return None
        image, meta = make_key(stem, ONLY_SESSION, "CT"), {"split": entry.split}
        if path != entry.path:
            return FoundScan(image, format_, (path,), "ReXGroundingCT", modality="CT", meta=meta)
        key = make_key(stem, ONLY_SESSION, "finding")
        return FoundScan(key, "findings", (path,), "ReXGroundingCT", "mask", mask_of=image, meta=meta)


def _entries(folder: Path) -> dict[str, FindingCase]:
    return {entry.case: entry for entry in read_entries(folder / "dataset.json")}
