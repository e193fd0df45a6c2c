"""Runs an ensemble over fields by sliding window. Batches span cases, and threads read and write beside the network."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from volgrid.errors import InputError, VolgridError
from volgrid.predict.ensemble import Ensemble
from volgrid.predict.fields import Field

_BATCH_VOXELS, _CPU_BATCH_VOXELS, _PAIRED_VOXELS, _MOST_WINDOWS = 1 << 20, 1 << 18, 128**3, 16


class Job(NamedTuple):
    """One mask to make. `finish` gets the field when all its windows are in, on the writing thread."""

    name: str
    field: Field
    finish: Callable[[Field], None]
    sentence: str | None = None


class _Place(NamedTuple):
    job: Job
    start: list[int]
    is_last: bool


@dataclass
class Predictor:
    """`failures` has a message for each job that failed, and `network_seconds` the time spent waiting for models."""

    ensemble: Ensemble
    batch_size: int | None = None
    failures: dict[str, str] = field(default_factory=dict)
    network_seconds: float = 0.0

    def __post_init__(self) -> None:
        if not (self.batch_size is None or (isinstance(self.batch_size, int) and self.batch_size >= 1)):
            raise InputError(f"batch_size is how many windows the model gets at once, not {self.batch_size!r}.")

    def run(self, jobs: Iterable[Job]) -> None:
        """`jobs` is read on the reading thread, so making the next one overlaps with the network too."""
        batches = self._batches(jobs)
        with self.ensemble.evaluating(), ThreadPoolExecutor(1) as reading, ThreadPoolExecutor(1) as writing:
            coming, written = reading.submit(next, batches, None), writing.submit(lambda: None)
            while batch := coming.result():
                coming, scores = reading.submit(next, batches, None), self._scores(*batch)
                written.result()
                written = writing.submit(self._write, batch[0], scores, self.ensemble.outputs == "logits")
            written.result()

    def _scores(self, places: list[_Place], windows: Tensor) -> Tensor:
        start = time.perf_counter()
        sentences: Any = None if places[0].job.sentence is None else [place.job.sentence for place in places]
        scores = self.ensemble(windows, [place.job.field.side for place in places], sentences)
        self.ensemble.recipe.labels.painting(scores.shape[1])  # a mismatch stops the run, and not one job
        self.network_seconds += time.perf_counter() - start
        return scores

    def _batches(self, jobs: Iterable[Job]) -> Iterator[tuple[list[_Place], Tensor]]:
        recipe = self.ensemble.recipe
        voxels = math.prod(recipe.window)  # on a CPU, torch picks a far slower convolution for a lone window
        budget = _CPU_BATCH_VOXELS if self.ensemble.networks[0].like.device.type == "cpu" else _BATCH_VOXELS
        count = self.batch_size or min(max(budget // voxels, 1 + (voxels <= _PAIRED_VOXELS)), _MOST_WINDOWS)
        places, windows = list[_Place](), np.empty((count, recipe.channels, *recipe.window), np.float32)
        for job in jobs:
            try:
                if job.field.side is None and recipe.labels.pairs and len(self.ensemble.mirrors) > 1:
                    raise InputError("It has no orientation, so its left and right cannot be swapped. Leave out flip.")
                for start in (starts := list(job.field.blend.windows())):
                    job.field.fill(start, windows[len(places)])
                    places.append(_Place(job, start, start is starts[-1]))
                    if len(places) == count:
                        yield places, torch.from_numpy(windows)
                        places, windows = [], np.empty_like(windows)
            except VolgridError as error:
                self.failures.setdefault(job.name, str(error))
        if places:
            yield places, torch.from_numpy(windows[: len(places)])

    def _write(self, places: list[_Place], scores: Tensor, logits: bool) -> None:
        for (job, start, is_last), window in zip(places, scores, strict=True):
            if job.name in self.failures:
                continue
            try:
                job.field.add(start, window, logits)
                if is_last:
                    job.finish(job.field)
            except VolgridError as error:
                self.failures[job.name] = str(error)
