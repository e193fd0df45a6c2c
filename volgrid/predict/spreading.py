"""Spreads tasks over the workers of a Dask cluster, which must see the same paths."""

import threading
import uuid
from collections.abc import Sequence
from concurrent.futures import as_completed
from dataclasses import dataclass, field

from volgrid import cluster as clusters
from volgrid.predict.cases import CaseTask
from volgrid.predict.folders import ModelLike
from volgrid.predict.model import Model, ModelOptions
from volgrid.predict.outcomes import CaseOutcome, ReportOutcome
from volgrid.predict.predictor import Predictor, RunOptions, Writer

_TASKS_A_JOB = 4
_ONE_AT_A_TIME = threading.Lock()  # a worker's threads share its device, and the model's modes
_LATEST: dict[str, Predictor] = {}  # so that a worker loads the model once for a run


@dataclass(frozen=True)
class ClusterRun:
    """A `model` that is a folder is loaded by each worker. Any other is sent to them."""

    address: str
    model: ModelLike
    model_options: ModelOptions
    writer: Writer
    options: RunOptions
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def run(self, tasks: Sequence[CaseTask], report: ReportOutcome) -> None:
        with clusters.executor(self.address) as pool:
            futures = [
                pool.submit(self._on_worker, tasks[at : at + _TASKS_A_JOB]) for at in range(0, len(tasks), _TASKS_A_JOB)
            ]
            try:
                for future in as_completed(futures):
                    for outcome in future.result():
                        report(outcome)
            finally:
                for future in futures:
                    future.cancel()

    def _on_worker(self, tasks: Sequence[CaseTask]) -> list[CaseOutcome]:
        outcomes = list[CaseOutcome]()
        with _ONE_AT_A_TIME:
            if self.token not in _LATEST:
                _LATEST.clear()
                model = Model.of(self.model, self.model_options)
                _LATEST[self.token] = Predictor(model, self.writer, self.options, clusters.place_on_host())
            _LATEST[self.token].run(tasks, outcomes.append)
        return outcomes
