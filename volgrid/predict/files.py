"""Predicts from scan files to mask files. Each case passes through a temporary store, so it is read as in training."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from volgrid.data.read import Reader
from volgrid.errors import InputError, VolgridError
from volgrid.files import written_whole
from volgrid.ingest import ingest
from volgrid.predict.matching import Files
from volgrid.predict.outputs import Canvas, keep_largest
from volgrid.predict.sessions import PROBABILITIES, case_of
from volgrid.predict.windows import Job, Predictor
from volgrid.store import Scan, Store, open
from volgrid.store.nifti import export

_SESSION, _RECORDS = "case/1", ".volgrid"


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
    out: Path
    largest: bool | Sequence[int]
    seg: bool
    resample: bool
    tell: Callable[[str, str], None]

    def run(self, cases: Sequence[Files]) -> None:
        with TemporaryDirectory(prefix="volgrid-") as scratch:
            self.predictor.run(self._jobs(cases, Path(scratch)))

    def _jobs(self, cases: Sequence[Files], scratch: Path) -> Iterator[Job]:
        method = repr((self.predictor.method(), self.largest, self.resample))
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
                store, recipe = self._stored(case, scratch / case.name), self.predictor.ensemble.recipe
                scan = store[f"{_SESSION}/{recipe.sequences[0]}"]
                finish = partial(self._write, case, store, scan, stamp)
                yield Job(case.name, case_of(store[_SESSION], recipe), Reader.of(store), scan.placed, finish)
            except VolgridError as error:
                self.predictor.failures[case.name] = str(error).replace(f"{_SESSION}/", "")
                shutil.rmtree(scratch / case.name, ignore_errors=True)

    def _outputs(self, case: Files) -> list[Output]:
        names = [f"{case.name}.dcm" if self.seg else f"{case.name}.nii.gz", f"probabilities/{case.name}.nii.gz"]
        return [Output(self.out / name) for name in names[: 1 + self.predictor.probabilities]]

    def _stored(self, case: Files, folder: Path) -> Store:
        for (name, rule), scan in zip(self.predictor.ensemble.recipe.normalise.items(), case.scans, strict=True):
            kind = "mask" if rule == "labels" else "image"
            report = ingest(scan.paths, folder, key=f"{_SESSION}/{name}", kind=kind, resample=self.resample, workers=1)
            if report.failed:
                raise InputError(report.failed[0])
        return open(folder)

    def _write(self, case: Files, store: Store, scan: Scan, stamp: str, canvas: Canvas) -> None:
        write, folder = partial(store.write, like=scan, maker="prediction"), Path(store.url)
        mask_file, *others = self._outputs(case)
        for output in others:
            export(write(scan.key + PROBABILITIES, canvas.probabilities(), kind="image"), folder / "scores.nii.gz")
            output.replace(folder / "scores.nii.gz", stamp)
        if self.largest:
            keep_largest(canvas.mask, self.largest)
        names = self.predictor.ensemble.recipe.labels.written(canvas.channels)
        if self.seg:
            from volgrid.formats.scans.dicom_seg_export import write_seg

            write_seg(canvas.mask, scan.grid, names, case.scans[0].paths, written := folder / "mask.dcm")
        else:
            export(write(f"{scan.key}_mask", canvas.mask, kind="mask"), written := folder / "mask.nii.gz")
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
