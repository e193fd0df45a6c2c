"""Predicts from scan files to mask files."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from volgrid.errors import InputError, VolgridError
from volgrid.files import written_whole
from volgrid.predict.fields import SCRATCH_SESSION, Field, Inputs
from volgrid.predict.matching import Files
from volgrid.predict.outputs import keep_largest
from volgrid.predict.windows import Job, Predictor
from volgrid.store.nifti_arrays import export_array

_RECORDS = ".volgrid"


class Output:
    """A file that a case gives. A hidden record says which run wrote it, and what bytes, so that a later run can skip
    it, and never replaces what somebody has changed or put there."""

    def __init__(self, path: Path) -> None:
        self.path, self._record = path, path.parent / _RECORDS / f"{path.name}.json"

    def stamp(self) -> str | None:
        """Of the run that wrote the file; None if there is no file."""
        if not self.path.exists():
            return None
        try:
            return str(json.loads(self._record.read_bytes())[_digest(self.path)])
        except (OSError, ValueError, LookupError, TypeError):
            raise InputError(
                f"{self.path} is not as volgrid predict wrote it, so it is kept. Move it, or give another --out."
            ) from None

    def replace(self, written: Path, stamp: str) -> None:
        """The record knows the old file and the new one, whichever an interruption leaves."""
        known = {_digest(self.path): old} if (old := self.stamp()) else {}
        with written_whole(self._record) as file:
            file.write(json.dumps(known | {_digest(written): stamp}).encode())
        with written_whole(self.path) as file, written.open("rb") as source:
            shutil.copyfileobj(source, file)


@dataclass
class FileRun:
    """`tell` gets each case's name and "written" or "unchanged"."""

    predictor: Predictor
    inputs: Inputs
    out: Path
    largest: bool | Sequence[int]
    seg: bool
    resample: bool
    tell: Callable[[str, str], None]

    def run(self, cases: Sequence[Files]) -> None:
        with TemporaryDirectory(prefix="volgrid-") as scratch:
            self.predictor.run(self._jobs(cases, Path(scratch)))

    def _jobs(self, cases: Sequence[Files], scratch: Path) -> Iterator[Job]:
        method = repr((self.predictor.ensemble.digest(), self.inputs, self.largest, self.resample))
        for case in cases:
            try:
                if case.fault or (self.seg and case.scans[0].format != "dicom"):
                    raise InputError(
                        case.fault or "a DICOM SEG refers to DICOM images, and these are not. Write NIfTI."
                    )
                facts = [(str(path), *_size_and_time(path)) for scan in case.scans for path in scan.paths]
                stamp = hashlib.sha256(repr((method, facts)).encode()).hexdigest()[:16]
                if {output.stamp() for output in self._outputs(case)} == {stamp}:
                    self.tell(case.name, "unchanged")
                    continue
                (folder := scratch / case.name).mkdir()
                field = self.inputs.of_files(case.scans, folder / "store", self.resample)
                yield Job(case.name, field, partial(self._write, case, folder, stamp))
            except VolgridError as error:
                self.predictor.failures[case.name] = str(error).replace(f"{SCRATCH_SESSION}/", "")
                shutil.rmtree(scratch / case.name, ignore_errors=True)

    def _outputs(self, case: Files) -> list[Output]:
        names = [f"{case.name}.dcm" if self.seg else f"{case.name}.nii.gz", f"probabilities/{case.name}.nii.gz"]
        return [Output(self.out / name) for name in names[: 1 + self.inputs.probabilities]]

    def _write(self, case: Files, folder: Path, stamp: str, field: Field) -> None:
        mask_file, *others = self._outputs(case)
        for output in others:
            export_array(field.probabilities(), field.header, folder / "scores.nii.gz")
            output.replace(folder / "scores.nii.gz", stamp)
        mask = keep_largest(field.mask(), self.largest)
        if self.seg:
            from volgrid.formats.scans.dicom_seg_export import write_seg

            names = self.predictor.ensemble.recipe.labels.written(field.canvas.channels)
            write_seg(mask, field.header.grid, names, case.scans[0].paths, written := folder / "mask.dcm", "prediction")
        else:
            export_array(mask, field.header, written := folder / "mask.nii.gz")
        mask_file.replace(written, stamp)
        shutil.rmtree(folder)
        self.tell(case.name, "written")


def _size_and_time(path: Path) -> tuple[int, int]:
    """Of a file, or of all the files in a folder."""
    facts = [one.stat() for one in (path, *path.rglob("*"))]
    return sum(one.st_size for one in facts), max(one.st_mtime_ns for one in facts)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
