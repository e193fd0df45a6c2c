"""Runs an ensemble over cases by sliding window. Batches span cases, and threads read and write beside the network."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from volgrid.data.augment.spatial import left_right_axis
from volgrid.data.cases import Case
from volgrid.data.read import Reader
from volgrid.data.samplers import GridSampler
from volgrid.errors import InputError, VolgridError
from volgrid.geometry import Grid
from volgrid.geometry.warp import Warp, crop_matrix, moved
from volgrid.predict.blend import Blend
from volgrid.predict.ensemble import Ensemble
from volgrid.predict.outputs import Canvas

_BATCH_VOXELS, _PAIRED_VOXELS, _MOST_WINDOWS = 1 << 20, 128**3, 16


@dataclass
class Job:
    """One mask to make, on the grid `scan`, in the case's millimetres. `finish` gets it, on the writing thread."""

    name: str
    case: Case
    reader: Reader
    scan: Grid
    finish: Callable[[Canvas], None]
    sentence: str | None = None


class _Progress:
    """A job under way. Its windows cover the scan, even where that reaches beyond the case's grid."""

    def __init__(self, job: Job, predictor: "Predictor") -> None:
        recipe, self.job = predictor.ensemble.recipe, job
        if len(predictor.ensemble.mirrors) > 1 and recipe.labels.pairs and not job.scan.oriented:
            raise InputError("It has no orientation, so its left and right labels cannot be mirrored. Leave out flip.")
        to_grid = np.linalg.solve(job.case.grid.affine, job.scan.affine)
        edges = moved(to_grid, np.array(list(product(*((-0.5, n - 0.5) for n in job.scan.shape))))) + 0.5
        self.origin = np.floor(edges.min(axis=0) + 0.02).astype(int)
        shape = np.maximum(np.ceil(edges.max(axis=0) - 0.02).astype(int) - self.origin, 1).tolist()
        starts = predictor.tiles.starts(job.name, shape, recipe.window)
        self.shape, self.left = tuple(np.minimum(shape, recipe.window).tolist()), math.prod(map(len, starts))
        self.blend, self.side = Blend(shape, recipe.window, starts), left_right_axis(job.case)
        to_scan = np.linalg.solve(to_grid, crop_matrix(self.origin))
        self.canvas = Canvas(shape, to_scan, job.scan.shape, recipe.labels, predictor.probabilities)


class _Batch(NamedTuple):
    places: list[tuple[_Progress, list[int]]]
    windows: Tensor


@dataclass
class Predictor:
    """`failures` has a message for each job that failed, and `network_seconds` the time spent waiting for models."""

    ensemble: Ensemble
    tiles: GridSampler
    batch_size: int | None = None
    probabilities: bool = False
    failures: dict[str, str] = field(default_factory=dict)
    network_seconds: float = 0.0

    def __post_init__(self) -> None:
        if not (self.batch_size is None or (isinstance(self.batch_size, int) and self.batch_size >= 1)):
            raise InputError(f"batch_size is how many windows the model gets at once, not {self.batch_size!r}.")

    def method(self) -> str:
        """All that decides the results and that can be known, as text."""
        return repr((self.ensemble.digest(), self.ensemble.recipe, self.tiles, self.probabilities))

    def run(self, jobs: Iterable[Job]) -> None:
        """`jobs` is read on the reading thread, so making the next one overlaps with the network too."""
        batches, writes = self._batches(jobs), deque[Future[None]]()
        with self.ensemble.evaluating(), ThreadPoolExecutor(1) as reading, ThreadPoolExecutor(1) as writing:
            coming = reading.submit(next, batches, None)
            while batch := coming.result():
                coming, start = reading.submit(next, batches, None), time.perf_counter()
                sentences: Any = [one.job.sentence for one, _ in batch.places]
                sides = [one.side for one, _ in batch.places]
                scores = self.ensemble(batch.windows, sides, None if sentences[0] is None else sentences)
                self.ensemble.recipe.labels.painting(scores.shape[1])  # a mismatch stops the run, and not one job
                self.network_seconds += time.perf_counter() - start
                writes.append(writing.submit(self._write, batch.places, scores, self.ensemble.outputs == "logits"))
                if len(writes) > 2:
                    writes.popleft().result()
            for write in writes:
                write.result()

    def _batches(self, jobs: Iterable[Job]) -> Iterator[_Batch]:
        recipe = self.ensemble.recipe
        voxels = math.prod(recipe.window)  # on a CPU, torch picks a far slower convolution for a lone window
        count = self.batch_size or min(max(_BATCH_VOXELS // voxels, 1 + (voxels <= _PAIRED_VOXELS)), _MOST_WINDOWS)
        places: list[tuple[_Progress, list[int]]] = []
        windows = np.empty((count, recipe.channels, *recipe.window), np.float32)
        for job in jobs:
            try:
                progress = _Progress(job, self)
                for start in progress.blend.windows():
                    warp = Warp(crop_matrix(progress.origin + start), progress.shape)
                    job.reader.image(job.case, warp, windows[len(places)])
                    places.append((progress, start))
                    if len(places) == count:
                        yield _Batch(places, torch.from_numpy(windows))
                        places, windows = [], np.empty_like(windows)
            except VolgridError as error:
                self.failures.setdefault(job.name, str(error))
        if places:
            yield _Batch(places, torch.from_numpy(windows[: len(places)]))

    def _write(self, places: list[tuple[_Progress, list[int]]], scores: Tensor, logits: bool) -> None:
        for (progress, start), window in zip(places, scores, strict=True):
            if progress.job.name in self.failures:
                continue
            try:
                progress.canvas.add(progress.blend.add(start, window), logits)
                progress.left -= 1
                if not progress.left:
                    progress.job.finish(progress.canvas)
            except VolgridError as error:
                self.failures[progress.job.name] = str(error)
