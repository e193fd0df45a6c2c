"""`volgrid.ask` and `volgrid.score`: each chooses the suite, and hands it to `asking` or to `scoring`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import volgrid
from volgrid.answers import Dialect, get_dialect
from volgrid.asking import LocalModel, PythonModel, Server
from volgrid.asking.clients.python_model import ModelFunction
from volgrid.asking.judge import Judge
from volgrid.asking.protocols import checked_protocol
from volgrid.asking.turns import NATIVE, Inquiry
from volgrid.asking.wording import Wording
from volgrid.errors import InputError
from volgrid.formats.tables import column_name
from volgrid.progress import Progress, reporting
from volgrid.runs import Run
from volgrid.scoring.answer_tables import asked_with
from volgrid.scoring.options import input_files, make_options
from volgrid.scoring.running import run_suite
from volgrid.scoring.suite import Request, Suite, refuse_unused
from volgrid.store import Store, StoreLike
from volgrid.store.subset import Subset
from volgrid.suite_registry import choose_scoring_suite, choose_suite, suite_named

if TYPE_CHECKING:
    from volgrid.asking.sending import AskOutcome
    from volgrid.render import VolumePreset

JUDGE_AUDIT = "judge.jsonl"


def ask(
    items: Path | str,
    out: Path | str,
    server: Server | LocalModel | PythonModel | ModelFunction,
    *,
    suite: str | Suite | None = None,
    store: StoreLike | None = None,
    subjects: Sequence[str] | None = None,
    where: Mapping[str, Any] | None = None,
    images: Path | str | None = None,
    protocol: str | None = None,
    dialect: str | Dialect | None = None,
    ablations: Sequence[str] = (),
    prompts: Path | str | None = None,
    max_images: int | None = None,
    limit: int | None = None,
    volumes: "str | VolumePreset | None" = None,
    progress: Progress = None,
) -> "AskOutcome":
    """Ask a model a benchmark's items, and keep its answers in the JSON Lines file `out`, as `volgrid ask` does.

    Run again, it sends only the requests that failed, were never sent, or would now show the model something else.
    A callable is given each `Prompt`, and is asked everything again unless it is a `PythonModel` that says `resume`.
    `volumes` is the preset with which a benchmark's volume items are shown as arrays.
    """
    from volgrid.asking.sending import ask_items  # `score` needs no client

    out = Path(out)
    if out.suffix != ".jsonl":
        raise InputError(f"Answers are written as JSON Lines, so {out} must end in .jsonl.")
    chosen = _asking_suite(Path(items), out, suite)
    inquiry = _inquiry(chosen, items, store, Subset(subjects, where), images, dialect, ablations, prompts)
    refuse_unused(chosen, volumes=volumes)
    _check_volumes(volumes)
    if max_images is not None and max_images < 1:
        raise InputError(f"The most images in a request must be 1 or more, not {max_images}.")
    inquiry = replace(inquiry, protocol=checked_protocol(protocol), max_images=max_images, volumes=volumes)
    model = server if isinstance(server, Server | LocalModel | PythonModel) else PythonModel.of(server)
    questions = chosen.questions(inquiry)[:limit]
    with reporting(progress, "Asking") as advance:
        return ask_items(chosen, inquiry, questions, out, model, advance)


def write_evidence(
    items: Path,
    out: Path,
    *,
    suite: str | None,
    store: str | None,
    subset: Subset,
    images: Path | None,
    dialect: str | None,
    ablations: Sequence[str],
    prompts: Path | None,
    limit: int | None,
    force: bool,
    progress: Progress,
) -> tuple[Counter[str], list[str]]:
    """Write what `ask` would send. Gives the counts of what was written, and a message for each item that failed."""
    from volgrid.asking.evidence_files import export_all

    chosen = choose_suite([items], suite)
    inquiry = replace(_inquiry(chosen, items, store, subset, images, dialect, ablations, prompts), force=force)
    questions = chosen.questions(inquiry)[:limit]
    with reporting(progress, "Rendering") as advance:
        return export_all(chosen.export, inquiry, questions, out, advance)


def score(
    answers: Path | str,
    out: Path | str,
    *,
    suite: str | Suite | None = None,
    truth: Path | str | None = None,
    protocol: str | None = None,
    store: StoreLike | None = None,
    subjects: Sequence[str] | None = None,
    where: Mapping[str, Any] | None = None,
    model: str | None = None,
    by: Sequence[str] = (),
    resample_by: str | None = None,
    judge: Server | None = None,
    prompts: Path | str | None = None,
    review: Path | str | None = None,
    cluster: str | None = None,
    progress: Progress = None,
    force: bool = False,
    **options: object,
) -> Run:
    """Score a file of answers or boxes, and write the run to the folder `out`. `volgrid score` has the same options.

    `progress` follows the judge's work. `force` replaces a run whose files have changed. Any other `options` are
    those that the suite declares, which `volgrid score --help` lists.
    """
    out = Path(out)
    address = _address(store)
    given = {"answers": answers, "truth": truth, "review": review, "prompts": prompts}
    inputs = {role: Path(path) for role, path in given.items() if path is not None}
    if isinstance(subjects, str):
        subjects = [subjects]
    subset = Subset(subjects, where)

    chosen = choose_scoring_suite(inputs["answers"], inputs.get("truth"), suite, address, options)
    refuse_unused(chosen, store=address, subset=subset, judge=judge, **options)
    inputs |= input_files(chosen.options, options)
    with reporting(progress if judge else None, "Judging") as advance:
        request = Request(
            answers=inputs["answers"],
            truth=inputs.get("truth"),
            protocol=checked_protocol(protocol),
            store=address,
            subset=subset,
            model=model,
            by=tuple(map(column_name, by)),
            resample_by=column_name(resample_by) if resample_by else None,
            judge=Judge(judge, out / JUDGE_AUDIT, advance) if judge else None,
            wording=Wording.load(chosen.prompts, prompts),
            asked=asked_with(inputs["answers"]) if chosen.reads_tables else {},
            options=make_options(chosen.options, options),
        )
        return run_suite(chosen, request, inputs, out, cluster, force=force)


def _address(store: StoreLike | None) -> str | None:
    """Jobs and records hold a store by its address."""
    if store is None:
        return None
    return store.url if isinstance(store, Store) else str(store)


def _asking_suite(items: Path, out: Path, named: str | Suite | None) -> Suite:
    """Answers that are resumed stay with the suite that asked for them, if it too can read the items."""
    chosen = choose_suite([items], named)
    if named is None and out.is_file():
        earlier = suite_named(asked_with(out).get("suite", ""))
        if isinstance(earlier, type(chosen)):
            return earlier
    return chosen


def _inquiry(
    suite: Suite,
    items: Path | str,
    store: StoreLike | None,
    subset: Subset,
    images: Path | str | None,
    dialect: str | Dialect | None,
    ablations: Sequence[str],
    prompts: Path | str | None,
) -> Inquiry:
    address = _address(store)
    refuse_unused(suite, dialect=dialect, store=address, subset=subset)
    for name in ablations:
        if name not in suite.ablations:
            raise InputError(f"{suite.name} has no ablation {name!r}. It has: {', '.join(suite.ablations) or 'none'}.")
    if images is not None and not Path(images).is_dir():
        raise InputError(f"{images} is not a folder. Give --images the folder that holds the image files.")
    inquiry = Inquiry(
        items=Path(items),
        wording=Wording.load(suite.prompts, prompts),
        store=address,
        subset=subset,
        images=None if images is None else Path(images),
        dialect=None if dialect is None else get_dialect(dialect),
        ablations=frozenset(ablations),
    )
    if address is not None:
        volgrid.open(address)  # a wrong store is refused once, and not item by item
    return inquiry


def _check_volumes(volumes: "str | VolumePreset | None") -> None:
    from volgrid.render import VOLUME_PRESETS

    names = (*VOLUME_PRESETS, NATIVE)
    if isinstance(volumes, str) and volumes not in names:
        raise InputError(f"There is no volume preset {volumes!r}. Choose from {', '.join(names)}.")
