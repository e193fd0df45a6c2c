"""Each case's reference and predicted volume, from two folders of files or two sequences of a store."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from volgrid.answers import Status
from volgrid.errors import InputError, VolgridError
from volgrid.formats.scans.volume import ReadOptions, Trust
from volgrid.geometry import Grid
from volgrid.geometry.labels import Labels
from volgrid.notes import grouped_notes
from volgrid.scoring.item_ids import as_in_references
from volgrid.scoring.options import flag
from volgrid.scoring.reading_ahead import Job, StoreJob
from volgrid.scoring.suite import Request
from volgrid.scoring.summary import naming
from volgrid.scoring.training_subjects import training_cases
from volgrid.store import Store
from volgrid.store.keys import sequence_of, session_of, subject_of
from volgrid.store.subset import matching_subjects
from volgrid.typed_sizes import SPACING_HELP, TRUST_HELP, parse_spacing

ABOUT: dict[str, Any] = dict.fromkeys(
    ("case", "subject", "key", "reference_volume", "predicted_volume", "status", "error", "file_notes"), pl.String
)
"""The columns that describe a case. `status` is null where the reference could not be read."""


@dataclass(frozen=True)
class PairOptions:
    resample: bool = flag(False, "Move a prediction onto its reference's grid.")
    spacing: Sequence[float] | None = flag(None, SPACING_HELP, "SLICE,ROW,COLUMN", parse_spacing)
    trust: Trust | None = flag(None, TRUST_HELP, "sform|qform|pixdim|spm")


class Loaded(NamedTuple):
    """`notes` are what ingest would say of its file."""

    voxels: NDArray[Any]
    grid: Grid
    labels: Labels
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Pair:
    """`truth` and `predicted` are keys of `store` or, without one, files that are read with `options`."""

    case: str
    truth: str
    predicted: str | None
    store: Store | None
    options: ReadOptions = ReadOptions()  # noqa: RUF009 - a tuple cannot change

    def job(self, score: Job) -> Job:
        """The job of scoring this pair, which says what it will read from a store."""
        if self.store is None:
            return score
        return StoreJob(score, self.store, [key for key in (self.truth, self.predicted) if key])

    def about(
        self, status: Status | None, error: VolgridError | None = None, notes: Sequence[str] = ()
    ) -> dict[str, str | None]:
        """The case's values of the `ABOUT` columns."""
        return {
            "case": self.case,
            "subject": None if self.store is None else subject_of(self.case),
            "key": None if self.store is None else self.truth,
            "reference_volume": self.truth,
            "predicted_volume": self.predicted,
            "status": status,
            "error": str(error) if error else None,
            "file_notes": "\n".join(notes) or None,
        }

    def load(self, source: str, *, mask: bool = True) -> Loaded:
        is_prediction = source == self.predicted
        return load_volume(source, self.store, mask=mask, options=self.options._replace(is_prediction=is_prediction))

    def labelled(self, source: str, only: Sequence[int] = ()) -> Loaded:
        """With whole numbers for voxels, which may have to be among `only`."""
        from volgrid.metrics.masks.scores import label_array

        loaded = self.load(source)
        voxels = label_array(loaded.voxels, source)
        if only and voxels.max() > max(only):
            raise InputError(f"{source} has the label {int(voxels.max())}. This leaderboard numbers its labels {only}.")
        return loaded._replace(voxels=voxels)

    def prediction(self, truth: Loaded, may_resample: bool, only: Sequence[int] = ()) -> tuple[dict[str, Any], Any]:
        """What describes the case, and the predicted labels on the reference's grid: zeros if there are none."""
        try:
            given = self.labelled(self.predicted, only) if self.predicted else None
        except VolgridError as error:
            return self.about(Status.UNREADABLE, error), np.zeros_like(truth.voxels)
        if given is None:
            return self.about(Status.NO_ANSWER), np.zeros_like(truth.voxels)
        values = {name: value for value, name in truth.labels.names.items()}
        for value, name in given.labels.names.items():
            if values.get(name, value) != value and truth.labels.names.get(value) != name:
                raise InputError(
                    f"{self.predicted} numbers {name!r} {value}, and {self.truth} numbers it {values[name]}. Labels "
                    "are compared by number, so write the prediction with the reference's numbers."
                )
        try:
            placed = self.onto_reference(given, truth, may_resample)
        except InputError as error:
            return self.about(Status.UNREADABLE, error), np.zeros_like(truth.voxels)
        return self.about(Status.READ, notes=truth.notes + given.notes), placed

    def numbers_alike(self, truth: Labels) -> bool:
        """Whether a stored prediction calls each of its labels what the reference calls it."""
        if self.store is None or not (self.predicted and truth.names):
            return False
        with suppress(VolgridError):  # `prediction` reports it
            names = self.store[self.predicted].names
            return bool(names) and all(truth.names.get(value) == name for value, name in names.items())
        return False

    def onto_reference(self, predicted: Loaded, truth: Loaded, may_resample: bool) -> NDArray[Any]:
        from volgrid.metrics.masks.scores import on_grid, seen_from

        grid = predicted.grid
        if self.store is not None and self.predicted and not truth.grid.matches_for_labels(grid):
            grid = seen_from(self.store[self.truth], self.store[self.predicted])
        try:
            return on_grid(predicted.voxels, grid, truth.grid, may_resample)
        except InputError as error:
            raise InputError(f"{self.predicted} and {self.truth}: {error}") from None


def load_volume(source: str, store: Store | None, *, mask: bool = True, options: ReadOptions | None = None) -> Loaded:
    from volgrid.formats.scans import read_scan, split_name
    from volgrid.geometry.scaling import real_values

    if store is not None:
        scan = store[source]
        return Loaded(scan[...], scan.grid, scan.label_set)
    volume = read_scan(split_name(Path(source))[1] or "", [Path(source)], mask=mask, options=options)
    notes = tuple(f"{source}: {note}." for note in volume.notes)
    return Loaded(real_values(volume.voxels, volume.slope, volume.intercept), volume.grid, Labels(), notes)


def read_options(request: Request) -> ReadOptions:
    options = ReadOptions.of(request.options.spacing, request.options.trust)
    if request.store and options != ReadOptions():
        raise InputError("--spacing and --trust are for files. Give them to `volgrid ingest`, and leave them out here.")
    return options


def as_published(pairs: Sequence[Pair], counts: Counter[str], notes: list[str]) -> list[Pair]:
    """The challenges' programs score the cases that have a prediction, and do not look for others."""
    missing = [pair.case for pair in pairs if pair.predicted is None]
    counts["cases_left_out"] += len(missing)
    notes += naming("Cases without a prediction, which the published rules leave out and corrected counts", missing)
    return [pair for pair in pairs if pair.predicted is not None]


def find_pairs(request: Request, counts: Counter[str], notes: list[str], *, case_folders: bool = False) -> list[Pair]:
    """A pair for each reference. Predictions without one are counted and noted."""
    if request.truth is None:
        raise InputError("Give the references with --truth: a folder, or with --store the name of their sequence.")
    if request.store:
        truth = _in_store(request, str(request.truth))
        predicted = _in_store(request, str(request.answers))
    else:
        from volgrid.scoring.mask_files import files_by_case

        truth, predicted = files_by_case(request.truth, request.answers, case_folders=case_folders)
    cases = as_in_references(pl.Series(list(predicted)), pl.Series(list(truth)), request, counts)
    predicted = dict(zip(cases, predicted.values(), strict=True))
    if not truth.keys() & predicted.keys():
        raise InputError(
            f"{request.answers} and {request.truth} have no case in common: one has {next(iter(predicted))!r} and the "
            f"other {next(iter(truth))!r}. Give a prediction its reference's name, or ingest both and give --store."
        )
    chosen = chosen_cases(truth, request)
    predictions = {case: [source] for case, source in predicted.items()}
    trained_on = training_cases(chosen, predictions, request, counts, notes)
    chosen = [case for case in chosen if case not in trained_on]
    predicted = {case: key for case, key in predicted.items() if case not in truth or case in chosen}
    truth = {case: truth[case] for case in chosen}
    extra = [case for case in predicted if case not in truth]
    counts["predictions_without_a_reference"] += len(extra)
    notes += naming("Predictions without a reference, which are not scored", extra)
    options = read_options(request)
    store = request.opened_store if request.store else None
    return [Pair(case, source, predicted.get(case), store, options) for case, source in truth.items()]


def chosen_cases(references: Mapping[str, str], request: Request) -> list[str]:
    """Those that `where` and `subjects` leave. A case's subject is the first part of its name."""
    where = request.subset.where
    cases = list(references)
    if where and not request.store:
        raise InputError("--where selects by a store's metadata. Give --store, or leave it out.")
    if where:
        keys = set(request.opened_store.select(**where))
        cases = [case for case in cases if references[case] in keys]
    if request.subset.subjects is not None:
        known = set(map(subject_of, references))
        subjects = set(matching_subjects(request.subset.subjects, known, "The set of references"))
        cases = [case for case in cases if subject_of(case) in subjects]
    if not cases:
        raise InputError("No case is selected. Check --subjects, and that --where fits the references' own metadata.")
    return cases


def without_failures(rows: pl.DataFrame, counts: Counter[str], notes: list[str]) -> pl.DataFrame:
    """Counts and notes the cases that went wrong, and leaves out those whose reference did."""
    cases = rows.unique(["case", "status"], maintain_order=True)
    missing = cases.filter(status=Status.NO_ANSWER)["case"].to_list()
    bad_predictions = cases.filter(status=Status.UNREADABLE)["error"].to_list()
    bad_references = cases.filter(pl.col("status").is_null())["error"].to_list()
    counts["missing_predictions"] += len(missing)
    counts["unreadable_predictions"] += len(bad_predictions)
    counts["unreadable_references"] += len(bad_references)
    notes += naming("Cases without a prediction, which get no credit unless --subjects leaves them out", missing)
    notes += naming("Predictions that cannot be used, which get no credit", bad_predictions)
    notes += naming("Unreadable references, whose cases are not scored", bad_references)
    if "file_notes" in rows:
        notes += grouped_notes(note for own in cases["file_notes"].drop_nulls() for note in own.split("\n"))
        rows = rows.drop("file_notes")
    rows = rows.drop_nulls("status")
    if not len(rows):
        raise InputError(f"No reference could be read. {cases['error'][0]}" if len(cases) else "No case is selected.")
    errors = rows["error"].drop_nulls()
    if len(errors) and Status.READ not in rows["status"]:
        raise InputError(f"No prediction could be used. {errors[0]}")
    return rows


def _in_store(request: Request, sequence: str) -> dict[str, str]:
    store = request.opened_store
    keys = [key for key in store if sequence_of(key) == sequence]
    if not keys:
        known = ", ".join(sorted(set(map(sequence_of, store)))[:20])
        raise InputError(f"{store.url} has no sequence {sequence!r}. With --store, give two of: {known}.")
    return {session_of(key): key for key in keys}
