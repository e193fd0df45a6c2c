"""`predict`: any model, over a dataset, a store or files, into a store or into files."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Literal

from volgrid.data.patches import PatchDataset
from volgrid.data.recipe import Recipe
from volgrid.data.workers.epochs import rank_of
from volgrid.errors import InputError
from volgrid.formats.scans.volume import Trust
from volgrid.geometry.labels import Labels
from volgrid.ingest.archives import Scratch
from volgrid.ingest.options import Location, ReadingKeywords
from volgrid.notes import warn_of
from volgrid.predict.cases import CaseTask, FileCase, StoredCase
from volgrid.predict.destinations import Destination, destination, names_a_table
from volgrid.predict.folders import ModelLike
from volgrid.predict.hardware import DeviceLike
from volgrid.predict.masks.largest import checked_largest
from volgrid.predict.model import DatasetSettings, Model, ModelOptions
from volgrid.predict.networks.graphs import Outputs
from volgrid.predict.networks.network import GivesBoxesError
from volgrid.predict.outcomes import CaseOutcome, CaseStatus, ReportOutcome, require_no_failure
from volgrid.predict.predictor import Predictor, RunOptions, Writer
from volgrid.predict.runner import Precision
from volgrid.predict.sources import CaseFinder, Cases, Source, checked_source
from volgrid.predict.spreading import ClusterRun
from volgrid.progress import Progress, reporting
from volgrid.store import Store
from volgrid.store.box_sets import Thresholds
from volgrid.store.subset import Subset

Run = Callable[[Sequence[CaseTask], ReportOutcome], None]


def predict(
    model: ModelLike,
    patches: PatchDataset | Store | Location | Sequence[Location],
    name: str = "prediction",
    *,
    out: Store | Location | None = None,
    subjects: Sequence[str] | None = None,
    where: Mapping[str, object] | None = None,
    sequences: Mapping[str, str] | None = None,
    even_slices: bool = False,
    spacing: tuple[float, float, float] | None = None,
    trust: Trust | None = None,
    channels: Sequence[str] = (),
    recipe: Recipe | None = None,
    orientation: str | None = None,
    overlap: float | None = None,
    flip: bool | Sequence[int] | None = None,
    outputs: Outputs | Literal["boxes"] | None = None,
    names: Mapping[int, str] | None = None,
    labels: Labels | None = None,
    sentences: Sequence[str] | None = None,
    probabilities: bool = False,
    largest: bool | Sequence[int] = False,
    seg: bool = False,
    thresholds: Thresholds | None = None,
    device: DeviceLike | None = None,
    precision: Precision = "mixed",
    batch_size: int | None = None,
    resume: bool | None = None,
    force: bool = False,
    rank: int | None = None,
    ranks: int | None = None,
    cluster: str | None = None,
    progress: Progress = True,
    on_outcome: ReportOutcome | None = None,
) -> list[str | Path]:
    """Give each case a mask or a box set on the voxels of its first sequence, and list their keys or their files.

    `model` is a callable, a saved folder, nnU-Net's results, or a list of those to average. `patches` is a
    `PatchDataset`, a store, or scan files. The results are stored as `name`, or written to the folder, the table or the
    store `out`. A case that fails does not stop the others, and a `PredictionError` then lists them. See
    docs/prediction.md, and docs/detectors.md for boxes.
    """
    source = checked_source(patches)
    subset = Subset(subjects, where)
    if subset and isinstance(source, list):
        raise InputError("Subjects and conditions choose among a store's sessions. Of files, give those that you want.")
    if names_a_table(out):  # only boxes go into one
        outputs = "boxes"
    dataset = DatasetSettings(source.recipe, source.tiles.overlap) if isinstance(source, PatchDataset) else None
    model_options = ModelOptions(dataset, recipe, overlap, orientation, flip, outputs, labels, names, thresholds)
    options = RunOptions(probabilities, checked_largest(largest), device, precision, batch_size, resume, thresholds)
    # Without a spacing, numbered pictures have no geometry as slices, so each is a case of its own.
    reading = ReadingKeywords(spacing=spacing, trust=trust, channels=channels, separate_pictures=spacing is None)
    own_rank, all_ranks = rank_of(rank, ranks)

    with (
        Scratch() as scratch,
        destination(source, out, name, seg=seg, is_shared=bool(cluster) or all_ranks > 1, force=force) as target,
    ):

        def prepared(model_options: ModelOptions) -> tuple[Model, Writer, Run]:
            own_model = Model.of(model, model_options)
            writer = target.writer(own_model, options)
            if cluster:
                spread = ClusterRun(cluster, _with_absolute_paths(model), model_options, writer, options)
                return own_model, writer, spread.run
            return own_model, writer, Predictor(own_model, writer, options, place=rank).run

        own_model, writer, run = prepared(model_options)
        finder = CaseFinder(own_model.recipe, sequences or {}, slice(own_rank, None, all_ranks), reading)
        cases, failures, others, notes = _cases(source, target, finder, subset, scratch, even_slices)
        tasks = [task for case in cases for task in _tasks(case, source, sentences)]
        all_tasks = tasks + [task for case in others for task in _tasks(case, source, sentences)]
        writer.check(all_tasks)
        outcomes = list[CaseOutcome]()
        with _reporting(outcomes, len(tasks) + len(failures), scratch, progress, on_outcome) as report:
            for case_name, message in failures.items():
                report(CaseOutcome(case_name, CaseStatus.FAILED, message))
            try:
                run(tasks, report)
            except GivesBoxesError:  # only its first output tells that a plain callable is a detector
                own_model, writer, run = prepared(replace(model_options, outputs="boxes"))
                writer.check(all_tasks)
                failed = {outcome.name for outcome in outcomes}
                run([task for task in tasks if writer.name_of(task) not in failed], report)
        target.finish(writer, tasks)
        warn_of(map(scratch.restore_names, [*notes, *(note for outcome in outcomes for note in outcome.notes)]))
        require_no_failure(outcomes)
        return target.places(writer, tasks)


def _cases(
    source: Source, target: Destination, finder: CaseFinder, subset: Subset, scratch: Scratch, even_slices: bool
) -> Cases:
    if not isinstance(source, list):
        if finder.reading.spacing or finder.reading.trust or finder.reading.channels:
            raise InputError("spacing, trust and channels are for files. A store's scans have their own.")
        return finder.in_store(source, subset)
    if isinstance(target.place, Store):
        return finder.into_store(source, target.place, scratch, even_slices=even_slices)
    return finder.in_files(source, target.place, scratch, even_slices=even_slices)


def _tasks(case: StoredCase | FileCase, source: Source, sentences: Sequence[str] | None) -> list[CaseTask]:
    if isinstance(sentences, str):
        raise InputError(f"sentences is a list, such as [{sentences!r}].")
    if sentences is None and isinstance(source, PatchDataset):
        sentences = source.sentences(case.name)
    if sentences is None:
        return [CaseTask(case)]
    return [CaseTask(case, sentence, number) for number, sentence in enumerate(sentences, 1)]


@contextmanager
def _reporting(
    outcomes: list[CaseOutcome], total: int, scratch: Scratch, progress: Progress, on_outcome: ReportOutcome | None
) -> Iterator[ReportOutcome]:
    """Passes each outcome on, and adds it to `outcomes`."""
    with reporting(progress, "Predicting") as advance:

        def report(outcome: CaseOutcome) -> None:
            outcome = outcome._replace(message=scratch.restore_names(outcome.message), total=total)
            outcomes.append(outcome)
            advance(len(outcomes), total)
            if on_outcome:
                on_outcome(outcome)
            elif outcome.status is CaseStatus.KEPT:
                warnings.warn(f"{outcome.name} has been corrected by a person, so it is kept.", stacklevel=1)

        yield report


def _with_absolute_paths(model: ModelLike) -> ModelLike:
    if isinstance(model, str | os.PathLike):
        return Path(model).expanduser().absolute()
    if isinstance(model, list | tuple):
        return [_with_absolute_paths(one) for one in model]
    return model
