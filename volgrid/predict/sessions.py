"""Predicts the sessions of a store, and stores each mask on its scan's own voxels."""

import dataclasses
import hashlib
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import msgspec

from volgrid.data.patches import PatchDataset
from volgrid.data.workers.epochs import rank_of
from volgrid.errors import InputError, VolgridError
from volgrid.geometry.labels import Labels
from volgrid.predict.ensemble import Ensemble, Model, Outputs, members
from volgrid.predict.fields import Field, Inputs, Prepared, RecipeInputs, layouts_of
from volgrid.predict.graphs import Graph
from volgrid.predict.outputs import checked_largest, keep_largest
from volgrid.predict.windows import Job, Predictor
from volgrid.progress import progress as progress_bar
from volgrid.store import Scan, Store
from volgrid.store.keys import checked_key

PROBABILITIES = "_probabilities"
KEPT = "kept, as a person has corrected it"
_STAMP = "predicted_by"


def predict(
    model: Model | Sequence[Model],
    patches: PatchDataset,
    name: str,
    *,
    probabilities: bool = False,
    flip: bool | Sequence[int] = False,
    largest: bool | Sequence[int] = False,
    outputs: Outputs | None = None,
    names: Mapping[int, str] | None = None,
    labels: Labels | None = None,
    sentences: Sequence[str] | None = None,
    batch_size: int | None = None,
    resume: bool = False,
    rank: int | None = None,
    ranks: int | None = None,
    progress: bool = True,
) -> list[str]:
    """Give each session of `patches` a mask called `name`, on the native grid of its first sequence. Lists their keys.

    `model` is any callable, or a list of them to average. Windows follow the dataset's recipe and overlap, and are
    not augmented. See docs/prediction.md.
    """
    if not isinstance(patches, PatchDataset) or patches.transform:
        raise InputError(
            "predict takes a PatchDataset with no transform, since it cannot tell whether a transform moves voxels. "
            "Build one without, and put any change of values in the model."
        )
    if isinstance(sentences, str):
        raise InputError(f"sentences is a list, such as [{sentences!r}].")
    recipe, (rank, ranks) = patches.recipe, rank_of(rank, ranks)
    labels = Labels.of(labels or recipe.labels)
    labels = labels if names is None else dataclasses.replace(labels, names=names, pairs=None)
    ensemble = Ensemble(model, dataclasses.replace(recipe, labels=labels), flip=flip, outputs=outputs)
    predictor, inputs = Predictor(ensemble, batch_size), RecipeInputs(ensemble.recipe, patches.tiles, probabilities)
    cases = [inputs.of_case(patches.store, patches.cases[at]) for at in range(rank, len(patches.cases), ranks)]
    asked = [(case, patches.sentences(case.session) if sentences is None else sentences) for case in cases]
    exact = all(isinstance(one, Graph) for one in members(model))
    told = list[str]()
    with progress_bar("Predicting", shown=progress) as advance:

        def tell(key: str, status: str) -> None:
            told.append(status)
            advance(len(told), len(wanted))
            if status == KEPT:
                warnings.warn(f"{key} has been corrected by a person, so it is kept.", stacklevel=1)

        run = StoreRun(patches.store, predictor, inputs, name, checked_largest(largest), resume or exact, tell)
        run.run(wanted := run.wanted(asked))
    if failures := [f"{key}: {message}" for key, message in predictor.failures.items()]:
        listed = "\n".join(failures[:10])
        raise VolgridError(
            f"{len(failures):,} of {len(wanted):,} masks were not made; the others are stored.\n{listed}"
        )
    return [one.key for one in wanted]


class Wanted(NamedTuple):
    key: str
    case: Prepared
    sentence: str | None


@dataclass
class StoreRun:
    """With `resume`, a mask is skipped if its stamp says that these weights and settings made it from these scans.

    `tell` gets each key and what became of it.
    """

    store: Store
    predictor: Predictor
    inputs: Inputs
    name: str
    largest: bool | Sequence[int]
    resume: bool
    tell: Callable[[str, str], None]

    def wanted(self, asked: Sequence[tuple[Prepared, Sequence[str] | None]]) -> list[Wanted]:
        """Each case comes with its sentences, or with None for a model that takes none."""
        wanted = [
            Wanted(f"{case.session}/{self.name}{f'_{number}' * (sentence is not None)}", case, sentence)
            for case, sentences in asked
            for number, sentence in enumerate([None] if sentences is None else sentences, 1)
        ]
        for key, *_ in wanted:
            if checked_key(key, self.store.url) in self.store and _STAMP not in self.store[key].meta:
                raise InputError(f"{key} exists, and is not a prediction. Choose another name, or remove it first.")
        return wanted

    def run(self, wanted: list[Wanted]) -> None:
        self.predictor.run(self._jobs(wanted))

    def _jobs(self, wanted: list[Wanted]) -> Iterator[Job]:
        method = repr((self.predictor.ensemble.digest(), self.inputs, self.largest))
        for key, case, sentence in wanted:
            stamp = hashlib.sha256(msgspec.json.encode((method, case.layouts, case.identity, sentence))).hexdigest()[
                :16
            ]
            try:
                scan = self._unchanged(case)
                if self._made_by(key) not in (None, "prediction"):
                    self.tell(key, KEPT)
                elif self.resume and self._has(key, stamp):
                    self.tell(key, "unchanged")
                else:
                    yield Job(key, case.field(), partial(self._write, key, scan, stamp, sentence), sentence)
            except VolgridError as error:
                self.predictor.failures[key] = str(error)

    def _made_by(self, key: str) -> str | None:
        return self.store[key].maker if key in self.store else None

    def _has(self, key: str, stamp: str) -> bool:
        keys = [key, key + PROBABILITIES][: 1 + self.inputs.probabilities]
        return all(one in self.store and self.store[one].meta.get(_STAMP) == stamp for one in keys)

    def _unchanged(self, case: Prepared) -> Scan:
        """The case's first scan, once all of them are found to be those that the dataset saw."""
        scans = [self.store[key] for key in case.layouts]
        for key, layout in layouts_of(scans).items():
            if layout != case.layouts[key]:
                raise InputError(f"{key} was replaced after the dataset was built. Build it again.")
        return scans[0]

    def _write(self, key: str, scan: Scan, stamp: str, sentence: str | None, field: Field) -> None:
        """The mask comes last, and never stands beside another run's probabilities."""
        write = partial(self.store.write, like=scan, maker="prediction", meta={_STAMP: stamp})
        if self.inputs.probabilities:
            write(key + PROBABILITIES, field.probabilities(), kind="image")
        elif self._made_by(key + PROBABILITIES) == "prediction":
            self.store.remove(key + PROBABILITIES)
        mask, labels = keep_largest(field.mask(), self.largest), self.predictor.ensemble.recipe.labels
        if sentence is None:
            write(key, mask, kind="mask", names=labels.written(field.canvas.channels))
        else:
            write(key, mask, kind="mask", sentences={1: sentence})
        self.tell(key, "written")
