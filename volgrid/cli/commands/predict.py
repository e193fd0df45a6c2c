import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import volgrid
from volgrid.cli import options
from volgrid.cli.screen import say, show_failures
from volgrid.errors import InputError, require

if TYPE_CHECKING:
    from volgrid.predict.outcomes import CaseOutcome


def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="A folder that save_model wrote, or of nnU-Net's results.")],
    inputs: Annotated[
        list[Path] | None, Argument(metavar="[INPUT]...", help="Scan files, DICOM folders or a cohort.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="FOLDER", help="Where CASE.nii.gz is written.")] = None,
    store: Annotated[
        str | None, Option("--store", metavar="STORE", help="Predict its sessions or, with INPUT, store the results.")
    ] = None,
    name: Annotated[str, Option("--name", metavar="NAME", help="The masks' name in the store.")] = "prediction",
    average_with: Annotated[
        list[Path] | None, Option(metavar="MODEL", help="A further model with the same recipe.")
    ] = None,
    subjects: options.Subjects = None,
    where: options.Where = None,
    sequences: Annotated[
        list[str] | None, Option("--sequence", metavar="NAME=PATTERN", help="Which scan is the model's NAME.")
    ] = None,
    even_slices: Annotated[bool, Option("--even-slices", help="Take DICOM slices that are unevenly spaced.")] = False,
    spacing: options.Spacing = None,
    trust: options.Trust = None,
    channels: options.Channels = None,
    orientation: Annotated[
        str | None, Option(metavar="FILE|CODES|native", help="How an nnU-Net model's training files lay.")
    ] = None,
    overlap: Annotated[
        float | None, Option(metavar="SHARE", help="Of neighbouring windows, from 0 to below 1.")
    ] = None,
    flip: Annotated[
        str | None, Option(metavar="AXES", help="Average over mirrors along these axes, such as 2, 012 or none.")
    ] = None,
    names: Annotated[str | None, Option(metavar="1=liver,2=tumour", help="The names of the masks' labels.")] = None,
    probabilities: Annotated[bool, Option("--probabilities", help="Write the probabilities too.")] = False,
    largest: Annotated[bool, Option("--largest", help="Keep only the largest part of each label.")] = False,
    largest_of: Annotated[list[int] | None, Option(metavar="LABEL", help="The same for this label alone.")] = None,
    seg: Annotated[bool, Option("--seg", help="Write DICOM SEG, as CASE.dcm.")] = False,
    device: Annotated[
        str | None, Option("--device", metavar="D", help="Such as cpu or cuda:1. By default a GPU, if any.")
    ] = None,
    precision: Annotated[Any, Option(metavar="mixed|float32", parser=str, help="Of the network, on a GPU.")] = "mixed",
    batch_size: Annotated[int | None, Option(min=1, metavar="N", help="Windows at a time.")] = None,
    resume: Annotated[bool, Option(help="Skip the cases that have this model's result.")] = True,
    rank: Annotated[int | None, Option(metavar="N", help="Take this process's share of the cases, from 0.")] = None,
    ranks: Annotated[int | None, Option(metavar="N", help="How many processes share the cases.")] = None,
    cluster: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")] = None,
    force: options.Force = False,
) -> None:
    """Run a saved model on scan files, or on the sessions of a store. Running it again resumes."""
    if (inputs and bool(out) == bool(store)) or not (inputs or store):
        raise InputError("Give either INPUT with --out FOLDER or with --store STORE, or --store STORE alone.")
    patterns = _patterns(sequences or [])
    axes = _axes(flip)
    subset = options.subset(subjects, where)
    require("torch", "torch")
    from volgrid.predict import run
    from volgrid.predict.outcomes import PredictionError
    from volgrid.store.values import parsed_names

    source = inputs or volgrid.open(str(store))
    target = volgrid.create(store) if inputs and store else out
    label_names = parsed_names(names, "--names") if names else None
    tally = _OutcomePrinter()
    with suppress(PredictionError):  # the tally has the failures
        run.predict(
            [model, *(average_with or [])], source, name, out=target,
            subjects=subset.subjects, where=subset.where, sequences=patterns, even_slices=even_slices,
            spacing=options.spacing(spacing), trust=trust, channels=options.channels(channels),
            orientation=orientation, overlap=overlap, flip=axes, names=label_names,
            probabilities=probabilities, largest=largest or largest_of or False, seg=seg, device=device,
            precision=precision, batch_size=batch_size, resume=resume, rank=rank, ranks=ranks, cluster=cluster,
            force=force, progress=False, on_outcome=tally.add,
        )  # fmt: skip
    tally.show()
    if tally.failures:
        raise typer.Exit(1)


def _patterns(sequences: list[str]) -> dict[str, str]:
    patterns = dict(one.partition("=")[::2] for one in sequences)
    if not all(patterns.values()):
        raise InputError("Write --sequence as NAME=PATTERN, such as --sequence 'T1=*mprage*'.")
    return patterns


def _axes(flip: str | None) -> list[int] | None:
    if flip is None:
        return None
    if flip != "none" and not set(flip) <= set("012, "):
        raise InputError(f"--flip lists the axes that were flipped in training, such as 2 or 012; not {flip!r}.")
    return [int(axis) for axis in flip if axis.isdigit()]


class _OutcomePrinter:
    """Prints each case's outcome as it comes, and their sum at the end."""

    def __init__(self) -> None:
        self.failures = list[str]()
        self._counts = Counter[str]()
        self._began, self._network_seconds = time.perf_counter(), 0.0

    def add(self, outcome: "CaseOutcome") -> None:
        self._counts[outcome.status] += 1
        self._network_seconds += outcome.network_seconds
        if outcome.message:
            self.failures.append(f"{outcome.name}: {outcome.message}")
        say(f"{self._counts.total():,}/{outcome.total:,} {outcome.name}: {outcome.status}")

    def show(self) -> None:
        failed_last = sorted(self._counts, key=lambda status: status == "failed")
        counts = ", ".join(f"{self._counts[status]:,} {status}" for status in failed_last) or "No case"
        seconds = time.perf_counter() - self._began
        say(f"{counts}, in {seconds:,.1f} s. The network took {self._network_seconds:,.1f} s.")
        show_failures(self.failures, most=100)
