"""Writes each case's result as a file. It never replaces one that it did not write, or that has changed since."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from volgrid.disk import written_whole
from volgrid.errors import InputError
from volgrid.formats import prediction_records as records
from volgrid.outputs import Draft, KeptFileError, replacing_files
from volgrid.predict.cases import CaseScans, CaseTask, FileCase
from volgrid.predict.masks.collector import Segmentation
from volgrid.predict.outcomes import CaseStatus
from volgrid.store.nifti_arrays import NiftiHeader, export_array

Suffix = Literal[".nii.gz", ".dcm", ".png", ".csv"]
COMMAND = "predict"


@dataclass(frozen=True)
class CaseFiles:
    """A file for each case, in one folder. With `force`, any file in its place is replaced."""

    folder: Path
    suffix: Suffix
    force: bool

    def name_of(self, task: CaseTask) -> str:
        return task.numbered(task.case.file_name)

    def place_of(self, task: CaseTask) -> Path:
        return self.folder / f"{self.name_of(task)}{self.suffix}"

    def check(self, tasks: Sequence[CaseTask]) -> None:
        counts = Counter(self.name_of(task).lower() for task in tasks)
        if rivals := [task for task in tasks if counts[self.name_of(task).lower()] > 1]:
            raise InputError(
                f"Several cases, such as {rivals[0].case.name}, would be written to {self.place_of(rivals[0])}. Rename "
                "one, or predict them into different folders."
            )

    def status(self, task: CaseTask, stamp: str) -> CaseStatus | None:
        paths = self._files_of(task)
        if {own_stamp(path) for path in paths} == {stamp}:
            return CaseStatus.UNCHANGED
        if self.force:
            return None
        for path in filter(records.has_changed, paths):  # known before the network runs
            raise KeptFileError(path, COMMAND)
        if paths[0].exists() and records.is_of_another_case(paths[0], task.case.marks()):
            what = "table" if self.suffix == ".csv" else "mask"
            raise InputError(f"{paths[0]} is the {what} of a scan from another place. Move it, or give another --out.")
        return None

    def _files_of(self, task: CaseTask) -> list[Path]:
        return [self.place_of(task)]


@dataclass(frozen=True)
class FolderWriter(CaseFiles):
    """The masks are NIfTI files, DICOM SEGs or pictures, by their `suffix`."""

    probabilities: bool

    def status(self, task: CaseTask, stamp: str) -> CaseStatus | None:
        if self.suffix == ".dcm" and not (isinstance(task.case, FileCase) and task.case.first.format == "dicom"):
            raise InputError("a DICOM SEG refers to DICOM images, and these are not. Write NIfTI.")
        return super().status(task, stamp)

    def _files_of(self, task: CaseTask) -> list[Path]:
        return [self.place_of(task), self._probabilities_of(task)] if self.probabilities else [self.place_of(task)]

    def saver(
        self, task: CaseTask, scans: CaseScans, stamp: str, training_subject: bool
    ) -> Callable[[Segmentation], None]:
        about = records.Provenance(stamp, task.case.marks(), training_subject)
        return partial(self._save, task, NiftiHeader.of(scans.first), about)

    def _probabilities_of(self, task: CaseTask) -> Path:
        return self.folder / records.PROBABILITIES / f"{self.name_of(task)}.nii.gz"

    def _save(self, task: CaseTask, header: NiftiHeader, about: records.Provenance, result: Segmentation) -> None:
        """The mask comes last, and never stands beside another run's probabilities."""
        mask, probabilities = self.place_of(task), self._probabilities_of(task)
        with replacing(mask, about, force=self.force) as mask_draft:
            self._write_mask(task, header, result, mask_draft.file(mask.name))
            if result.probabilities is not None:
                check_replaceable(mask_draft, mask)
                with replacing(probabilities, about, force=self.force) as draft:
                    export_array(result.probabilities, header, draft.file(probabilities.name))
            elif own_stamp(probabilities):
                check_replaceable(mask_draft, mask)
                probabilities.unlink()

    def _write_mask(self, task: CaseTask, header: NiftiHeader, result: Segmentation, path: Path) -> None:
        if self.suffix == ".dcm":
            from volgrid.formats.scans.dicom_seg_export import write_seg

            assert isinstance(task.case, FileCase)
            write_seg(result.mask, header.grid, result.names, task.case.first.paths, path, "prediction")
        elif self.suffix == ".png":
            from PIL import Image

            if len(result.mask) > 1:
                raise InputError(
                    f"The model was trained on pictures, and this has {len(result.mask)} slices. Give one."
                )
            pixels = result.mask[0] if result.mask.dtype == np.uint8 else result.mask[0].astype(np.uint16)
            with written_whole(path) as file:
                Image.fromarray(pixels).save(file, "PNG")
        else:
            export_array(result.mask, header, path)


def own_stamp(path: Path) -> str | None:
    """Of the run that wrote the file as it is now; None if there is no file, or if no run did."""
    return records.stamp_of(path) if path.is_file() else None


@contextmanager
def replacing(path: Path, about: records.Provenance, *, force: bool) -> Iterator[Draft]:
    """A draft that is to get the file `path.name`, whose provenance is then recorded."""
    with replacing_files(path.parent, COMMAND, force=force) as draft:
        yield draft
        check_replaceable(draft, path)
        records.note_replacement(draft.file(path.name), path, about)


def check_replaceable(draft: Draft, path: Path) -> None:
    """A stamp also shows that a file is predict's own, and ranks on several machines cannot lose one another's."""
    if own_stamp(path):
        draft.vouch_for(path.name)
    draft.check()
