"""`predict`: any model, over a dataset, a store or files, into a store or into files."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from volgrid.data.cohort import Selection
from volgrid.data.patches import PatchDataset
from volgrid.data.recipe import Recipe
from volgrid.data.workers.epochs import rank_of
from volgrid.errors import InputError
from volgrid.formats.scans import split_name
from volgrid.geometry.labels import Labels
from volgrid.ingest.archives import Scratch
from volgrid.ingest.options import Location
from volgrid.predict.cases import FileCase, StoredCase, Task
from volgrid.predict.folder_writer import FolderWriter
from volgrid.predict.folders import ModelLike
from volgrid.predict.hardware import DeviceLike
from volgrid.predict.masks.largest import checked_largest
from volgrid.predict.model import DatasetSettings, Model, ModelOptions
from volgrid.predict.networks.graphs import Outputs
from volgrid.predict.outcomes import CaseOutcome, CaseStatus, ReportOutcome, require_no_failure
from volgrid.predict.predictor import Predictor, RunOptions
from volgrid.predict.runner import Precision
from volgrid.predict.sources import CaseFinder, Cases, Source, checked_source, store_at, store_of
from volgrid.predict.spreading import ClusterRun
from volgrid.predict.store_writer import StoreWriter
from volgrid.progress import progress as progress_bar
from volgrid.store import Store


def predict(
    model: ModelLike,
    patches: PatchDataset | Store | Location | Sequence[Location],
    name: str = "prediction",
    *,
    out: Store | Location | None = None,
    subjects: Sequence[str] | None = None,
    where: Mapping[str, Any] | None = None,
    sequences: Mapping[str, str] | None = None,
    resample: bool = False,
    recipe: Recipe | None = None,
    orientation: str | None = None,
    overlap: float | None = None,
    flip: bool | Sequence[int] | None = None,
    outputs: Outputs | None = None,
    names: Mapping[int, str] | None = None,
    labels: Labels | None = None,
    sentences: Sequence[str] | None = None,
    probabilities: bool = False,
    largest: bool | Sequence[int] = False,
    seg: bool = False,
    device: DeviceLike | None = None,
    precision: Precision = "mixed",
    batch_size: int | None = None,
    resume: bool | None = None,
    rank: int | None = None,
    ranks: int | None = None,
    cluster: str | None = None,
    progress: bool = True,
    on_outcome: ReportOutcome | None = None,
) -> list[Any]:
    """Give each case a mask on the voxels of its first sequence, and list the masks' keys or their files.

    `model` is a callable, a saved folder, nnU-Net's results, or a list of those to average. `patches` is a
    `PatchDataset`, a store, or scan files. The masks are stored as `name`, or written to the folder or the store `out`.
    A case that fails does not stop the others, and a `PredictionError` then lists them. See docs/prediction.md.
    """
    source = checked_source(patches)
    dataset = DatasetSettings(source.recipe, source.tiles.overlap) if isinstance(source, PatchDataset) else None
    model_options = ModelOptions(dataset, recipe, overlap, orientation, flip, outputs, labels, names)
    options = RunOptions(probabilities, checked_largest(largest), device, precision, batch_size, resume)
    own_model = Model.of(model, model_options)
    writer = _writer(source, out, name, own_model, seg=seg, probabilities=probabilities)
    run: Callable[[Sequence[Task], ReportOutcome], None]
    if cluster:
        run = ClusterRun(cluster, _with_absolute_paths(model), model_options, writer, options).run
    else:
        run = Predictor(own_model, writer, options, place=rank).run

    own_rank, all_ranks = rank_of(rank, ranks)
    finder = CaseFinder(own_model.recipe, sequences or {}, slice(own_rank, None, all_ranks))
    with Scratch() as scratch:
        cases, failures, others = _cases(source, writer, finder, Selection(subjects, where), scratch, resample)
        tasks = [task for case in cases for task in _tasks(case, source, sentences)]
        writer.check(tasks + [task for case in others for task in _tasks(case, source, sentences)])
        with _reporting(len(tasks) + len(failures), scratch, progress, on_outcome) as report:
            for case_name, message in failures.items():
                report(CaseOutcome(case_name, CaseStatus.FAILED, message))
            run(tasks, report)
    return [writer.place_of(task) for task in tasks]


def _writer(
    source: Source, out: Store | Location | None, name: str, model: Model, *, seg: bool, probabilities: bool
) -> StoreWriter | FolderWriter:
    own = store = store_of(source)
    if out is not None:
        store = out if isinstance(out, Store) else store_at(out)
    if seg and (own is not None or store is not None):
        raise InputError(
            "A DICOM SEG is made from DICOM files, into a folder. For a store's masks, use volgrid export."
        )
    if store is not None:
        if own is not None and own.url != store.url:
            raise InputError(f"A mask is stored beside its scan, so those of {own.url} cannot go to {store.url}.")
        return StoreWriter(store, name, probabilities, model.training_scans)
    if out is None or isinstance(out, Store):
        raise InputError("These are files, and not a store. Say where their masks go, with out= and a folder.")
    folder = Path(out).expanduser().absolute()
    if not folder.is_dir() and (split_name(folder)[1] or folder.suffix == ".dcm"):
        raise InputError(f"{folder} is named as a file. Give a folder, in which each case gets a file of its own name.")
    if seg:
        return FolderWriter(folder, ".dcm", probabilities)
    takes_pictures = model.results is not None and model.results.plan.takes_pictures
    return FolderWriter(folder, ".png" if takes_pictures else ".nii.gz", probabilities)


def _cases(
    source: Source,
    writer: StoreWriter | FolderWriter,
    finder: CaseFinder,
    selection: Selection,
    scratch: Scratch,
    resample: bool,
) -> Cases:
    if not isinstance(source, list):
        return finder.in_store(source, selection)
    if selection != Selection():
        raise InputError("Subjects and conditions choose among a store's sessions. Of files, give those that you want.")
    if isinstance(writer, StoreWriter):
        return finder.into_store(source, writer.store, scratch, resample=resample)
    return finder.in_files(source, writer.folder, scratch, resample=resample)


def _tasks(case: StoredCase | FileCase, source: Source, sentences: Sequence[str] | None) -> list[Task]:
    if isinstance(sentences, str):
        raise InputError(f"sentences is a list, such as [{sentences!r}].")
    if sentences is None and isinstance(source, PatchDataset):
        sentences = source.sentences(case.name)
    if sentences is None:
        return [Task(case)]
    return [Task(case, sentence, number) for number, sentence in enumerate(sentences, 1)]


@contextmanager
def _reporting(
    total: int, scratch: Scratch, progress: bool, on_outcome: ReportOutcome | None
) -> Iterator[ReportOutcome]:
    """Passes each outcome on, and at the end raises for those that failed."""
    outcomes = list[CaseOutcome]()
    with progress_bar("Predicting", shown=progress) as advance:

        def report(outcome: CaseOutcome) -> None:
            outcome = outcome._replace(message=scratch.restore_names(outcome.message), total=total)
            outcomes.append(outcome)
            advance(len(outcomes), total)
            if on_outcome:
                on_outcome(outcome)
            elif outcome.status is CaseStatus.KEPT:
                warnings.warn(f"{outcome.name} has been corrected by a person, so it is kept.", stacklevel=1)

        yield report
    require_no_failure(outcomes)


def _with_absolute_paths(model: Any) -> Any:
    if isinstance(model, str | os.PathLike):
        return Path(model).expanduser().absolute()
    return [_with_absolute_paths(one) for one in model] if isinstance(model, list | tuple) else model
