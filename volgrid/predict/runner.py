"""Slides an ensemble over the volumes of jobs. Batches span cases, and the work stays on the network's device.

By default a batch has 2 to 16 windows, across cases, so that it has about a million voxels, or a quarter of that on a
CPU. Windows of over 128³ voxels go one at a time, and so on a CPU do those with over 128 MiB of scores.

A case's voxels go to the device once. Windows, blending, interpolation and labels are worked out there, and only the
mask comes back. Meanwhile threads read the next cases and write the last. Probabilities are interpolated on the host.

Precision and memory on a GPU:
- A network with float32 weights runs in mixed precision, with cuDNN's tuning. A detector does not, and
  `precision="float32"` turns mixed precision off.
- If its scores overflow, an operation has no half-precision form, or it gives only 0 and 1, which would hide an
  overflow, that case and the later ones run in float32.
- If the device's memory runs out, the batch is halved, down to one window. After that, the case is blended on the host.
"""

import logging
import math
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from volgrid.errors import InputError, VolgridError
from volgrid.predict import hardware
from volgrid.predict.jobs import Collector, Job, JobQueue, Work
from volgrid.predict.networks.detectors import Detectors
from volgrid.predict.networks.ensemble import Ensemble
from volgrid.predict.outcomes import CaseOutcome, CaseStatus, ReportOutcome, failure_message
from volgrid.predict.volumes import InputVolume

Precision = Literal["mixed", "float32"]

_BATCH_VOXELS, _CPU_BATCH_VOXELS, _PAIRED_VOXELS, _MOST_WINDOWS = 1 << 20, 1 << 18, 128**3, 16
_CPU_BATCH_SCORES = 1 << 26


_LOG = logging.getLogger("volgrid")


class _UnsafePrecision(Exception):
    """Mixed precision has overflowed, or could do so unseen."""


class _OpenJob:
    """One whose windows are under way. They are cut and collected on its `device`."""

    def __init__(self, name: str, work: Work, device: torch.device) -> None:
        self.name, self.work, self.device = name, work, device
        self.has_left_the_device = False
        self.starts = work.volume.tiling.windows
        self.restart()

    def restart(self) -> None:
        self.taken = 0
        self._volume: InputVolume | None = None
        self._collector: Collector | None = None

    @property
    def volume(self) -> InputVolume:
        self._volume = self._volume or self.work.volume.to(self.device)
        return self._volume

    @property
    def collector(self) -> Collector:
        self._collector = self._collector or self.work.collector(self.work.volume, self.device)
        return self._collector


class _QueuedWindow(NamedTuple):
    job: _OpenJob
    start: tuple[int, ...]


def run_jobs(
    ensemble: Ensemble,
    jobs: Iterable[Job],
    report: ReportOutcome,
    *,
    device: torch.device | None = None,
    precision: Precision = "mixed",
    batch_size: int | None = None,
) -> None:
    """A job that fails is reported, and the others go on. A fault of the model stops the run."""
    with ensemble.evaluating(device), hardware.tuned(ensemble.device):
        _Runner(ensemble, jobs, report, precision, batch_size).run()


class _Runner:
    """Where the device's memory runs out or mixed precision fails, it steps down, and the open jobs begin again."""

    def __init__(
        self,
        ensemble: Ensemble,
        jobs: Iterable[Job],
        report: ReportOutcome,
        precision: Precision,
        batch_size: int | None,
    ) -> None:
        self._ensemble, self._device, self._report_outcome = ensemble, ensemble.device, report
        in_float32 = all(network.input_like.dtype == torch.float32 for network in ensemble.networks)
        # Half precision would round a box's corners, and hide an overflow behind the detector's own filtering.
        may_mix = precision == "mixed" and in_float32 and not isinstance(ensemble, Detectors)
        self._mixed = may_mix and hardware.gains_from_mixed_precision(self._device)
        self._batch_size = self._given_batch_size = batch_size
        self._classes = 1 if isinstance(ensemble, Detectors) else ensemble.recipe.labels.channels
        self._stopwatch = hardware.Stopwatch(self._device)
        self._queue = JobQueue(jobs, self._device, self._report)
        self._open = list[_OpenJob]()

    def run(self) -> None:
        with self._queue:
            while self._predict_or_step_down(self._next_batch()):
                self._queue.report_written(_MOST_WINDOWS)
                self._queue.read_ahead()
            self._queue.report_written(0)

    def _report(self, name: str, status: CaseStatus, message: str) -> None:
        self._report_outcome(CaseOutcome(name, status, message, self._stopwatch.lap()))

    def _next_batch(self) -> list[_QueuedWindow]:
        batch, size = list[_QueuedWindow](), self._batch_size or self._default_batch_size()
        while len(batch) < size:
            job = next((one for one in self._open if one.taken < len(one.starts)), None)
            if job:
                batch.append(_QueuedWindow(job, job.starts[job.taken]))
                job.taken += 1
            elif batch and not self._queue.most_waiting:  # two large cases are never held at once
                break
            elif following := self._queue.next_work():
                self._open.append(_OpenJob(*following, self._device))
            else:
                break
        return batch

    def _default_batch_size(self) -> int:
        """Two at the least where they fit, since on a CPU torch picks a far slower convolution for a lone window."""
        voxels, on_cpu = math.prod(self._ensemble.recipe.window), self._device.type == "cpu"
        size = (_CPU_BATCH_VOXELS if on_cpu else _BATCH_VOXELS) // voxels
        size = max(size, 2 if voxels <= _PAIRED_VOXELS else 1)
        if on_cpu:
            size = min(size, max(_CPU_BATCH_SCORES // (self._classes * voxels), 1))
        return min(size, _MOST_WINDOWS)

    def _predict_or_step_down(self, batch: list[_QueuedWindow]) -> bool:
        """False if there was nothing left to do."""
        if not batch:
            return False
        try:
            self._predict(batch)
            return True
        except (RuntimeError, _UnsafePrecision) as error:
            if hardware.is_out_of_memory(error):
                self._use_less_memory(batch, error)
            elif self._mixed:  # a RuntimeError may be from an operation that has no form in half precision
                self._mixed = False
                _LOG.warning("The model runs in float32 from here on: %.200s", error)
            else:
                raise
        for job in self._open:
            job.restart()
        return True

    def _use_less_memory(self, batch: list[_QueuedWindow], error: Exception) -> None:
        if len(batch) > 1:
            self._batch_size = len(batch) // 2
            _LOG.warning("%s is out of memory, so a batch now has %d windows.", self._device, self._batch_size)
        elif not batch[0].job.has_left_the_device:
            for job in self._open:
                job.device, job.has_left_the_device = hardware.HOST, True
                _LOG.warning("%s is out of memory, so %s is blended on the host.", self._device, job.name)
            self._batch_size = self._given_batch_size  # the blend was the cause, so larger batches may fit again
        else:
            raise VolgridError(
                f"{self._device} has too little memory for the model and one window. Free some, or give --device cpu."
            ) from error

    def _predict(self, batch: list[_QueuedWindow]) -> None:
        windows = torch.stack([job.volume.window(start).to(self._device) for job, start in batch])
        sides = [job.work.volume.side for job, _ in batch]
        sentences = [job.work.sentence for job, _ in batch if job.work.sentence is not None]
        precision = torch.autocast(self._device.type, torch.float16) if self._mixed else nullcontext()
        with self._stopwatch.timing(), precision:
            outputs = self._ensemble(windows, sides, sentences or None)
        if self._mixed and any(network.gives_decisions for network in self._ensemble.networks):
            raise _UnsafePrecision("it gives only 0 and 1, which would hide an overflow in half precision.")
        if isinstance(outputs, Tensor):
            self._classes = outputs.shape[1]
            self._ensemble.recipe.labels.painting(self._classes)  # a mismatch stops the run, and not one job
        for window, own in zip(batch, outputs, strict=True):
            if window.job in self._open:
                self._collect(window, own)

    def _collect(self, window: _QueuedWindow, output: Any) -> None:
        job, is_last = window.job, window.start == window.job.starts[-1]
        try:
            job.collector.add(window.start, output, self._ensemble.outputs == "logits")
            if is_last:
                job.collector.finish()
        except (VolgridError, MemoryError) as error:
            if self._mixed and isinstance(error, InputError):
                raise _UnsafePrecision("its scores are not finite in half precision.") from error
            self._open.remove(job)
            self._report(job.name, CaseStatus.FAILED, failure_message(error))
            return
        if is_last:
            self._open.remove(job)
            self._queue.write(job.name, job.collector, job.work.save)
