"""Where a detector's boxes go: into a box set on the case's first scan, or into a table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from volgrid.errors import InputError
from volgrid.formats import prediction_records as records
from volgrid.geometry import Grid
from volgrid.predict.boxes.collector import FoundBoxes
from volgrid.predict.cases import CaseScans, CaseTask, StoredCase
from volgrid.predict.folder_writer import CaseFiles, replacing
from volgrid.predict.outcomes import CaseStatus
from volgrid.predict.store_writer import STAMP
from volgrid.store import Scan, Store, annotations, training_scans
from volgrid.store.annotations import box_set_of
from volgrid.store.box_sets import Thresholds
from volgrid.store.fields import Value
from volgrid.store.keys import SET_MARK


@dataclass(frozen=True)
class BoxSetWriter:
    """The sets are called `name`, and have the stamp and the training patients as a `StoreWriter`'s masks do."""

    store: Store
    name: str
    thresholds: Thresholds | None
    training_scans: frozenset[str]

    def name_of(self, task: CaseTask) -> str:
        return f"{task.case.name}/{task.numbered(self.name)}"

    def place_of(self, task: CaseTask) -> str:
        return f"{_first_scan(task).key}{SET_MARK}{task.numbered(self.name)}"

    def check(self, tasks: Sequence[CaseTask]) -> None:
        for task in tasks:
            annotations.require_free_name(self.store, task.case.name, task.numbered(self.name))

    def status(self, task: CaseTask, stamp: str) -> CaseStatus | None:
        scan, name = _first_scan(task), task.numbered(self.name)
        if name not in scan.box_sets:
            return None
        present = box_set_of(scan, name)
        if present.maker == "person":
            return CaseStatus.KEPT
        annotations.require_room(scan, name, "prediction")
        return CaseStatus.UNCHANGED if present.meta.get(STAMP) == stamp else None

    def saver(
        self, task: CaseTask, scans: CaseScans, stamp: str, training_subject: bool
    ) -> Callable[[FoundBoxes], None]:
        meta: dict[str, Value] = {STAMP: stamp}
        if training_subject:
            meta[records.TRAINING_SUBJECT] = True
        if self.training_scans:
            meta[training_scans.FIELD] = self._training_list
        return partial(self._save, task, scans.first, meta)

    @cached_property
    def _training_list(self) -> str:
        return training_scans.keep_checksums(self.store, self.training_scans)

    def _save(self, task: CaseTask, scan: Scan, meta: dict[str, Value], found: FoundBoxes) -> None:
        boxes = found.boxes if task.sentence is None else found.boxes.replace(label=[task.sentence] * len(found.boxes))
        box_set = annotations.predicted_box_set(scan.key, scan.grid, boxes, found.slice_axis, self.thresholds, meta)
        name = task.numbered(self.name)
        annotations.put_box_set(scan, name, box_set)
        for other in self.store[task.case.name].values():  # an earlier model may have had another first sequence
            if other.key != scan.key and name in other.box_sets and other.box_sets.summary(name).maker == "prediction":
                annotations.remove_box_set(other, name)


@dataclass(frozen=True)
class TableWriter(CaseFiles):
    """Each case gets a table of its own."""

    thresholds: Thresholds | None

    def saver(
        self, task: CaseTask, scans: CaseScans, stamp: str, training_subject: bool
    ) -> Callable[[FoundBoxes], None]:
        about = records.Provenance(stamp, task.case.marks(), training_subject)
        key = scans.first.key if isinstance(task.case, StoredCase) else self.name_of(task)
        return partial(self._save, task, key, scans.first.grid, about)

    def _save(self, task: CaseTask, key: str, grid: Grid, about: records.Provenance, found: FoundBoxes) -> None:
        from volgrid.lesions.tables import box_set_table  # only now is polars needed
        from volgrid.runs.display import write_csv

        boxes = found.boxes if task.sentence is None else found.boxes.replace(label=[task.sentence] * len(found.boxes))
        meta = {records.TRAINING_SUBJECT: about.training_subject}
        box_set = annotations.predicted_box_set(key, grid, boxes, found.slice_axis, self.thresholds, meta)
        path = self.place_of(task)
        with replacing(path, about, force=self.force) as draft:
            write_csv(box_set_table(key, "prediction", box_set), draft.file(path.name))


def join_tables(tables: Sequence[Path], out: Path, *, force: bool) -> None:
    """Of the cases that have one, under one header."""
    contents = [path.read_bytes() for path in tables if path.exists()]
    if contents:
        rows = [content.partition(b"\n")[2] for content in contents[1:]]
        with replacing(out, records.Provenance("table", [], False), force=force) as draft:
            draft.file(out.name).write_bytes(b"".join([contents[0], *rows]))


def _first_scan(task: CaseTask) -> Scan:
    if not isinstance(task.case, StoredCase):
        raise InputError("A box set lies on a stored scan, and this is a file.")
    return task.case.read().first
