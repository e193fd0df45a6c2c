"""`volgrid predict`: a saved model over files or a store, in this process or on a cluster."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import as_completed
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch

from volgrid import cluster as clusters
from volgrid.data.cohort import Selection
from volgrid.data.samplers import GridSampler
from volgrid.errors import InputError, VolgridError
from volgrid.ingest.archives import Scratch
from volgrid.ingest.columns import Columns
from volgrid.ingest.finding import Finder
from volgrid.ingest.plan import Report
from volgrid.predict.ensemble import Ensemble
from volgrid.predict.fields import Inputs, RecipeInputs
from volgrid.predict.files import FileRun
from volgrid.predict.matching import Files, Matcher
from volgrid.predict.saved import load_model
from volgrid.predict.sessions import StoreRun
from volgrid.predict.windows import Predictor
from volgrid.store import open
from volgrid.store.storage import storage_at

Tell = Callable[[str, str, int], None]
"""Gets a case's name, what became of it, and how many cases there are."""
_CASES_A_JOB, _OVERLAP = 4, 0.25


@dataclass
class Outcome:
    """`done` has "written" or "unchanged" by case, and `failed` a message."""

    done: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    network_seconds: float = 0.0


@dataclass(frozen=True)
class Deployment:
    """A model's folder, what loads it, and how to run it once. A cluster's workers must see the same paths."""

    model: Path
    load: Callable[["Deployment", Any], tuple[Ensemble, Inputs]]
    device: str | None = None
    cluster: str | None = None
    flip: Sequence[int] | None = None
    largest: bool = False
    probabilities: bool = False
    batch_size: int | None = None

    def on_files(
        self, source: Path, out: Path, tell: Tell, *, patterns: Mapping[str, str], seg: bool, resample: bool
    ) -> Outcome:
        source, out, report = source.absolute(), out.absolute(), Report()
        ensemble = self.load(self, "cpu")[0] if self.cluster else self._loaded[0].ensemble
        matcher = Matcher(ensemble.recipe, source, patterns)
        if out.resolve() in (source.resolve(), source.resolve().parent if source.is_file() else None):
            raise InputError(f"{out} holds the input, so masks would be taken for scans. Give another --out.")
        with Scratch() as scratch:
            found = Finder(storage_at(out), report, scratch, Columns([], report.notes), True).find([source], None)
            if not (cases := matcher.cases(found)) and not report.failed:
                raise InputError(f"{source} holds only masks. Give the images that the model reads.")
            outcome = self._spread(partial(self._files, out, seg, resample), cases, tell)
        outcome.failed |= {f"input {number}": message for number, message in enumerate(report.failed, 1)}
        return outcome

    def on_store(self, store: str, name: str, tell: Tell, *, subjects: Sequence[str] | None) -> Outcome:
        sessions = Selection(subjects).sessions(opened := open(store))
        return self._spread(partial(self._sessions, opened.url, name), [session.key for session in sessions], tell)

    def _spread(self, work: Callable[..., Outcome], cases: Sequence[Any], tell: Tell) -> Outcome:
        if self.cluster is None:
            return work(cases, lambda case, status: tell(case, status, len(cases)))
        total, parts = Outcome(), [cases[at : at + _CASES_A_JOB] for at in range(0, len(cases), _CASES_A_JOB)]
        with clusters.executor(self.cluster) as pool:
            for future in as_completed([pool.submit(work, part, _silent) for part in parts]):
                part = future.result()
                for case, status in part.done.items():
                    tell(case, status, len(cases))
                total = Outcome(
                    total.done | part.done, total.failed | part.failed, total.network_seconds + part.network_seconds
                )
        return total

    def _files(self, out: Path, seg: bool, resample: bool, cases: Sequence[Files], tell: Any) -> Outcome:
        (predictor, inputs), done = self._loaded, dict[str, str]()
        FileRun(predictor, inputs, out, self.largest, seg, resample, partial(_noted, done, tell)).run(cases)
        return Outcome(done, predictor.failures, predictor.network_seconds)

    def _sessions(self, url: str, name: str, keys: Sequence[str], tell: Any) -> Outcome:
        (predictor, inputs), store, done, asked = self._loaded, open(url), dict[str, str](), []
        for key in keys:
            try:
                asked.append((inputs.of_session(store, store[key]), None))
            except VolgridError as error:
                predictor.failures[f"{key}/{name}"] = str(error)
        run = StoreRun(store, predictor, inputs, name, self.largest, True, partial(_noted, done, tell))
        run.run(run.wanted(asked))
        return Outcome(done, predictor.failures, predictor.network_seconds)

    @cached_property
    def _loaded(self) -> tuple[Predictor, Inputs]:
        try:
            device = torch.device(self.device or ("cuda" if torch.cuda.is_available() else "cpu"))
            torch.empty(0, device=device)
        except (RuntimeError, AssertionError) as error:  # a torch without CUDA asserts
            raise InputError(f"--device {self.device} cannot be used: {str(error).splitlines()[0]}") from None
        ensemble, inputs = self.load(self, device)
        return Predictor(ensemble, self.batch_size), inputs


def load_saved(deployment: Deployment, device: Any) -> tuple[Ensemble, Inputs]:
    model = load_model(deployment.model)
    ensemble = Ensemble(model, model.recipe, flip=deployment.flip or (), device=device)
    return ensemble, RecipeInputs(model.recipe, GridSampler(_OVERLAP), deployment.probabilities)


def _noted(done: dict[str, str], tell: Callable[[str, str], None], case: str, status: str) -> None:
    done[case] = status
    tell(case, status)


def _silent(case: str, status: str) -> None:
    """A worker's cases are told when its job is done."""
