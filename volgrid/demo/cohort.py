"""The phantom cohort as a user's files would be: NIfTI scans, a manifest and a table of boxes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import polars as pl

from volgrid.demo.phantom import GRID, LABELS, Head, PhantomLesion
from volgrid.errors import VolgridError
from volgrid.geometry import Grid
from volgrid.ingest import ingest
from volgrid.metrics.masks.boxes import mask_tracks
from volgrid.outputs import replacing_file, replacing_files

_VISITS = {"visit-1": "2024-01-15", "visit-2": "2024-07-22"}
_HEALTHY_EVERY = 4
_ABOUT_MASKS = {"mask_of": "FLAIR", "label_names": ";".join(f"{value}={name}" for value, name in LABELS.items())}


def write_cohort(
    folder: Path, subjects: int, seed: int = 0, grids: Sequence[Grid] = (GRID,), *, force: bool = False
) -> tuple[Path, Path]:
    """Writes the scans, and gives the manifest and the annotations. Every fourth subject is healthy."""
    scans: list[dict[str, str]] = []
    boxes: list[dict[str, Any]] = []
    for number in range(1, subjects + 1):
        grid = grids[number % len(grids)]
        head, subject = Head(np.random.default_rng([seed, number]), grid), f"sub-{number:02}"
        lesions: list[PhantomLesion] = []
        for _ in range(0 if number % _HEALTHY_EVERY == 0 else 1 + number % 3):
            lesions.append(head.new_lesion(lesions))
        for (session, date), present in zip(_VISITS.items(), (lesions, head.follow_up(lesions)), strict=True):
            volumes = head.scan(present)
            for name, voxels in volumes.items():
                path = f"{subject}/{session}/{name}.nii"
                with replacing_file(folder / path, "demo", force=force) as file:
                    nibabel.Nifti1Image(voxels.T, grid.affine[:, [2, 1, 0, 3]]).to_filename(file)
                about = {"date": date} | (_ABOUT_MASKS if name == "lesions" else dict.fromkeys(_ABOUT_MASKS, ""))
                scans.append({"subject": subject, "session": session, "sequence": name, "path": path} | about)
            boxes += _box_rows(f"{subject}/{session}/FLAIR", volumes["lesions"])
    with replacing_files(folder, "demo", force=force) as draft:
        pl.DataFrame(scans).write_csv(draft.file("manifest.csv"))
        pl.DataFrame(boxes, infer_schema_length=None).write_csv(draft.file("boxes.csv"))
    return folder / "manifest.csv", folder / "boxes.csv"


def _box_rows(key: str, mask: Any) -> list[dict[str, Any]]:
    """A row with no box says that the scan was looked at and has no finding."""
    boxes, _ = mask_tracks(mask)
    names = ("key", "slice", "x1", "y1", "x2", "y2", "label")
    rows = zip(boxes.frame.tolist(), boxes.corners.tolist(), np.asarray(boxes.label).tolist(), strict=True)
    found = [dict(zip(names, (key, frame - 1, *corners, LABELS[value]), strict=True)) for frame, corners, value in rows]
    return found or [{"key": key}]


def make_store(folder: Path, subjects: int = 4, seed: int = 0, *, force: bool = False) -> Path:
    """Writes the cohort to `folder/scans`, ingests it into `folder/store`, and gives that path."""
    manifest, boxes = write_cohort(folder / "scans", subjects, seed, force=force)
    if failed := ingest(manifest, folder / "store", annotations=boxes).failed:
        raise VolgridError("\n".join(failed))
    return folder / "store"
