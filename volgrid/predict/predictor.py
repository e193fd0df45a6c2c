"""Takes tasks from their scans to their writer, in one process."""

import hashlib
import threading
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import msgspec
import torch

from volgrid.errors import InputError
from volgrid.geometry.sides import can_be_mirrored
from volgrid.predict import hardware
from volgrid.predict.boxes.collector import BoxCollectorOptions
from volgrid.predict.cases import CaseScans, CaseTask, FileCase, StoredCase
from volgrid.predict.jobs import Job, Work
from volgrid.predict.masks.collector import MaskCollectorOptions
from volgrid.predict.model import Model
from volgrid.predict.networks.detectors import Detectors
from volgrid.predict.networks.identity import identity_of
from volgrid.predict.outcomes import CaseOutcome, CaseStatus, ReportOutcome
from volgrid.predict.runner import Precision, run_jobs
from volgrid.store.box_sets import Thresholds


class Writer(Protocol):
    """Where results go. A `stamp` stands for the model, the settings and the scans that a result is made from."""

    def name_of(self, task: CaseTask) -> str:
        """What messages call its result."""

    def place_of(self, task: CaseTask) -> str | Path: ...

    def check(self, tasks: Sequence[CaseTask]) -> None:
        """Refuses the whole run, before any work is done."""

    def status(self, task: CaseTask, stamp: str) -> CaseStatus | None:
        """UNCHANGED if a result with that stamp is there, KEPT if one is there that must stay, and else None."""

    def saver(self, task: CaseTask, scans: CaseScans, stamp: str, training_subject: bool) -> Callable[[Any], None]:
        """What takes the result. It does not keep the scans' voxels alive."""


@dataclass(frozen=True)
class RunOptions:
    """The arguments of `predict` that bear on how it runs, and on what it makes of the scores."""

    probabilities: bool
    largest: bool | Sequence[int]
    device: hardware.DeviceLike | None
    precision: Precision
    batch_size: int | None
    resume: bool | None
    thresholds: Thresholds | None = None

    def __post_init__(self) -> None:
        if not (self.batch_size is None or (isinstance(self.batch_size, int) and self.batch_size >= 1)):
            raise InputError(f"batch_size is how many windows the model gets at once, not {self.batch_size!r}.")
        if self.precision not in ("mixed", "float32"):
            raise InputError(f'precision is "mixed" or "float32", not {self.precision!r}.')


class Predictor:
    """`place` is this process's number among those that share its machine's GPUs."""

    def __init__(self, model: Model, writer: Writer, options: RunOptions, place: int | None = None) -> None:
        self._model, self._writer, self._options = model, writer, options
        device = options.device or (None if model.is_placed else hardware.best_device())
        self._device = None if device is None else hardware.checked_device(device, place)
        self._collecting = _collecting(model, options)
        self._trained_on = dict[str, bool]()  # by subject
        self._subject_locks = defaultdict[str, threading.Lock](threading.Lock)  # cases are read on several threads

        identity = identity_of(model.ensemble.networks)
        if options.resume and identity is None:
            warnings.warn(
                "Nothing tells this function from another, so all cases are predicted again. To resume, give predict "
                "a torch module or a saved model.",
                stacklevel=3,
            )
        self._resumes = identity is not None and (model.is_loaded if options.resume is None else options.resume)
        outputs = [network.outputs for network in model.ensemble.networks]
        settings = (model.ensemble.mirrors, outputs, model.preprocessing, self._collecting, options.precision)
        # A repr has the names of classes and fields, so renaming one makes every stored result be predicted again.
        self._method = hashlib.sha256(repr((identity, settings, sorted(model.training_scans))).encode()).hexdigest()

    def run(self, tasks: Sequence[CaseTask], report: ReportOutcome) -> None:
        notes = dict[str, tuple[str, ...]]()

        def noted(outcome: CaseOutcome) -> None:
            report(outcome._replace(notes=notes.pop(outcome.name, ())))

        jobs = (Job(self._writer.name_of(task), partial(self._read, task, notes)) for task in tasks)
        precision, batch_size = self._options.precision, self._options.batch_size
        run_jobs(self._model.ensemble, jobs, noted, device=self._device, precision=precision, batch_size=batch_size)

    def _read(self, task: CaseTask, notes: dict[str, tuple[str, ...]], device: torch.device) -> Work | CaseStatus:
        model, case = self._model, task.case
        facts = msgspec.msgpack.encode((self._method, case.fingerprint(), task.sentence))
        stamp = hashlib.sha256(facts).hexdigest()[:16]
        status = self._writer.status(task, stamp)
        if status is CaseStatus.KEPT or (status is CaseStatus.UNCHANGED and self._resumes):
            return status

        scans = case.read()
        notes[self._writer.name_of(task)] = (*scans.notes, *model.preprocessing.notes(scans))
        volume = model.preprocessing.volume(scans, device)
        _require_true_mirrors(model, volume.side, task.sentence)
        save = self._writer.saver(task, scans, stamp, self._is_training_subject(case, scans))
        return Work(volume, self._collecting.collector, save, self._collecting.host_bytes(volume), task.sentence)

    def _is_training_subject(self, case: StoredCase | FileCase, scans: CaseScans) -> bool:
        """The answer takes all of a subject's sessions, so it is kept for that subject's other cases."""
        checksums = self._model.training_scans
        with self._subject_locks[case.subject]:
            if case.subject not in self._trained_on:
                self._trained_on[case.subject] = bool(checksums) and case.has_any(checksums, scans)
            return self._trained_on[case.subject]


def _require_true_mirrors(model: Model, side: int | None, sentence: str | None) -> None:
    """Refuses flips after which a label or the sentence could name the wrong side. `side` is the left-right axis."""
    ensemble = model.ensemble
    if side is None and ensemble.has_sides and len(ensemble.mirrors) > 1:
        raise InputError("It has no orientation, so its left and right cannot be swapped. Leave out flip.")
    may_swap_sides = any(axes and (side is None or side in axes) for axes in ensemble.mirrors)
    if not may_swap_sides:
        return
    sentence_is_sure = sentence is None or can_be_mirrored(sentence)
    if side is not None and not sentence_is_sure:
        raise InputError(f"It is unclear how {sentence!r} reads in a mirror. Leave out flip.")
    # nnU-Net trains on mirrors whatever its labels are called, so its own models are run as it runs them.
    labels_are_sure = model.results or ensemble.targets_can_be_mirrored
    if not (labels_are_sure and sentence_is_sure):
        raise InputError("Its label or sentence has a side that no mirror can swap. Leave that axis out of flip.")


def _collecting(model: Model, options: RunOptions) -> MaskCollectorOptions | BoxCollectorOptions:
    if isinstance(model.ensemble, Detectors):
        return BoxCollectorOptions(model.ensemble.names, options.thresholds)
    groups = model.results.largest_groups if model.results else ()
    return MaskCollectorOptions(model.recipe.labels, options.probabilities, options.largest, groups)
