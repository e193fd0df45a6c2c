"""Stores each mask in its session, on its scan's own voxels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from volgrid.errors import InputError
from volgrid.formats.prediction_records import TRAINING_SUBJECT
from volgrid.predict.cases import CaseScans, CaseTask
from volgrid.predict.masks.collector import Segmentation
from volgrid.predict.outcomes import CaseStatus
from volgrid.store import Scan, Store
from volgrid.store.keys import checked_key
from volgrid.store.training_scans import FIELD, keep_checksums

_PROBABILITIES, STAMP = "_probabilities", "predicted_by"


@dataclass(frozen=True)
class StoreWriter:
    """The masks are called `name`. Their metadata has the stamp of the run that made them, and tells the model's
    training patients, whose checksums are the `training_scans`."""

    store: Store
    name: str
    probabilities: bool
    training_scans: frozenset[str]

    def name_of(self, task: CaseTask) -> str:
        return f"{task.case.name}/{task.numbered(self.name)}"

    def place_of(self, task: CaseTask) -> str:
        return self.name_of(task)

    def check(self, tasks: Sequence[CaseTask]) -> None:
        for task in tasks:
            key = checked_key(self.name_of(task), self.store.url)
            if key in self.store and STAMP not in self.store[key].meta:
                raise InputError(f"{key} exists, and is not a prediction. Choose another name, or remove it first.")

    def status(self, task: CaseTask, stamp: str) -> CaseStatus | None:
        key = self.name_of(task)
        if self._maker(key) not in (None, "prediction"):
            return CaseStatus.KEPT
        keys = [key, key + _PROBABILITIES] if self.probabilities else [key]
        if all(one in self.store and self.store[one].meta.get(STAMP) == stamp for one in keys):
            return CaseStatus.UNCHANGED
        return None

    def saver(
        self, task: CaseTask, scans: CaseScans, stamp: str, training_subject: bool
    ) -> Callable[[Segmentation], None]:
        meta = {STAMP: stamp, TRAINING_SUBJECT: training_subject or None, FIELD: self._training_list}
        return partial(self._save, task, scans.first, meta)

    @cached_property
    def _training_list(self) -> str | None:
        return keep_checksums(self.store, self.training_scans) if self.training_scans else None

    def _maker(self, key: str) -> str | None:
        return self.store[key].maker if key in self.store else None

    def _save(self, task: CaseTask, scan: Scan, meta: dict[str, Any], result: Segmentation) -> None:
        """The mask comes last, and never stands beside another run's probabilities."""
        key = self.name_of(task)
        write = partial(self.store.write, like=scan, maker="prediction", meta=meta)
        if result.probabilities is not None:
            write(key + _PROBABILITIES, result.probabilities, kind="image")
        elif self._maker(key + _PROBABILITIES) == "prediction":
            self.store.remove(key + _PROBABILITIES)
        if task.sentence is None:
            write(key, result.mask, kind="mask", names=result.names)
        else:
            write(key, result.mask, kind="mask", sentences={1: task.sentence})
