"""MR-RATE, as unzipped, and BrainTRACE's regrouping of it under patient folders."""

import re
from datetime import date
from functools import cache
from pathlib import Path

from volgrid.ingest.plan import FoundScan, make_key

_SERIES = re.compile(
    r"(?P<study>.+?)_(?P<copy>coreg_)?(?P<series>[A-Za-z0-9]+-raw-(axi|sag|cor|obl)(-\d+)?)(?P<mask>_.+)?"
)
_REGROUPED = ("image_center_coreg", "images_coreg_optional")
_FOLDERS = ("img", "seg", "coreg_img", "coreg_seg", *_REGROUPED)
_TABLE_DEPTH = 6  # <root>/mri/batchNN/<zip's name>/<study>/img/<file>


class MrRate:
    def __init__(self) -> None:
        self._studies = cache(_studies)

    def __call__(self, path: Path, stem: str, format_: str) -> FoundScan | None:
        """Of co-registered series, the fixed one is named `center_<series>` and a copy `coreg_<series>`.

        Without a table or a patient folder, a study is a subject.
        """
        if path.parent.name not in _FOLDERS or not (match := _SERIES.fullmatch(stem)):
            return None
        study, folder = match["study"], path.parent.name
        listed = (self._studies(parent).get(study) for parent in path.parents[1:_TABLE_DEPTH])
        patient, when = next(filter(None, listed), (study, None))
        if folder in _REGROUPED:
            patient, study = path.parent.parent.parent.name, path.parent.parent.name
        is_centre = folder == _REGROUPED[0] or (folder.startswith("coreg_") and not match["copy"])
        series = ("center_" if is_centre else "coreg_" if folder.startswith("coreg_") else "") + match["series"]
        if match["mask"]:
            key, drawn_on = make_key(patient, study, series + match["mask"]), make_key(patient, study, series)
            return FoundScan(key, format_, (path,), "MR-RATE", "mask", when, mask_of=drawn_on)
        return FoundScan(make_key(patient, study, series), format_, (path,), "MR-RATE", date=when, modality="MR")


def _studies(root: Path) -> dict[str, tuple[str, date | None]]:
    """Each study's patient and date, from the tables of a repository. Those with dates come last, and so prevail."""
    studies: dict[str, tuple[str, date | None]] = {}
    for pattern in ("splits.csv", "cohort/*_studies_*.csv", "metadata/*_metadata.csv"):
        for path in sorted(root.glob(pattern)):
            from volgrid.formats.tables import read_table

            table = read_table(path, ["patient_uid", "study_uid"])
            visits = zip(table.text("patient_uid"), table.dates("anon_study_date"), strict=True)
            studies.update(zip(table.text("study_uid"), visits, strict=True))
    return studies
