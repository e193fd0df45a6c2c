import time
from collections import Counter
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from volgrid.cli.screen import say, show_failures
from volgrid.errors import InputError, require


def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="A folder that save_model wrote, or of nnU-Net's results.")],
    source: Annotated[Path | None, Argument(metavar="[INPUT]", help="A file, a DICOM folder or a cohort.")] = None,
    out: Annotated[Path | None, Option(metavar="FOLDER", help="Where CASE.nii.gz is written.")] = None,
    store: Annotated[str | None, Option("--store", metavar="STORE", help="Predict this store's sessions.")] = None,
    name: Annotated[str, Option("--name", metavar="NAME", help="The masks' name in the store.")] = "prediction",
    subjects: Annotated[
        list[str] | None, Option("--subject", metavar="S", help="Only this subject of the store.")
    ] = None,
    sequences: Annotated[
        list[str] | None, Option("--sequence", metavar="NAME=PATTERN", help="Which scan is the model's NAME.")
    ] = None,
    seg: Annotated[bool, Option("--seg", help="Write DICOM SEG, as CASE.dcm.")] = False,
    resample: Annotated[bool, Option("--resample", help="Take DICOM slices that are unevenly spaced.")] = False,
    probabilities: Annotated[bool, Option("--probabilities", help="Write the probabilities too.")] = False,
    largest: Annotated[bool, Option("--largest", help="Keep only the largest part of each label.")] = False,
    flip: Annotated[
        str | None, Option(metavar="AXES", help="Average over mirrors along these axes, such as 2, 012 or none.")
    ] = None,
    batch_size: Annotated[int | None, Option(min=1, metavar="N", help="Windows at a time.")] = None,
    device: Annotated[
        str | None, Option("--device", metavar="D", help="Such as cpu or cuda:1. By default a GPU, if any.")
    ] = None,
    cluster: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")] = None,
) -> None:
    """Run a saved model on scan files, or on the sessions of a store. Running it again resumes."""
    on_files = bool(source or out or sequences or seg or resample)
    if on_files == bool(store or subjects) or not (source and out if on_files else store):
        raise InputError("Give either INPUT and --out FOLDER, or --store STORE and --name NAME.")
    patterns = dict(one.partition("=")[::2] for one in sequences or ())
    if not all(patterns.values()):
        raise InputError("Write --sequence as NAME=PATTERN, such as --sequence 'T1=*mprage*'.")
    if flip not in (None, "none") and not set(flip) <= set("012, "):
        raise InputError(f"--flip lists the axes that were flipped in training, such as 2 or 012; not {flip!r}.")
    axes = None if flip is None else [int(axis) for axis in flip if axis.isdigit()]
    require("torch", "torch")
    from volgrid.predict.deployment import Deployment, load_saved

    load: Any = load_saved
    if (model / "plans.json").exists() or (model / "../plans.json").exists():
        require("nnunetv2", "nnunet")
        load = import_module("volgrid.interop.nnunet.results").load_results

    start, counts = time.perf_counter(), Counter[str]()

    def tell(case: str, status: str, total: int) -> None:
        counts[status] += 1
        say(f"{counts.total():,}/{total:,} {case}: {status}")

    deployment = Deployment(model.absolute(), load, device, cluster, axes, largest, probabilities, batch_size)
    if source and out:
        outcome = deployment.on_files(source, out, tell, patterns=patterns, seg=seg, resample=resample)
    else:
        outcome = deployment.on_store(str(store), name, tell, subjects=subjects or None)
    told = ", ".join(f"{count:,} {status}" for status, count in (counts + Counter(failed=len(outcome.failed))).items())
    say(f"{told}, in {time.perf_counter() - start:,.1f} s. The network took {outcome.network_seconds:,.1f} s.")
    show_failures([f"{case}: {message}" for case, message in outcome.failed.items()], most=100)
    if outcome.failed:
        raise typer.Exit(1)
