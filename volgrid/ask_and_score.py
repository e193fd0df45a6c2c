"""`volgrid.ask` and `volgrid.score`: each chooses the suite, and hands it to `asking` or to `scoring`."""

from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from volgrid.answers import Dialect, get_dialect
from volgrid.asking import LocalModel, Prompt, PythonModel, Server
from volgrid.asking.judge import Judge
from volgrid.asking.protocols import checked_protocol
from volgrid.asking.sending import AskOutcome, ask_items
from volgrid.asking.turns import NATIVE, Inquiry
from volgrid.asking.wording import Wording
from volgrid.errors import InputError
from volgrid.formats.tables import column_name
from volgrid.geometry import Boxes
from volgrid.render import VOLUME_PRESETS, VolumePreset
from volgrid.runs import Run
from volgrid.scoring.answer_tables import asked_with
from volgrid.scoring.box_sets import BoxSetSuite, box_set_names
from volgrid.scoring.running import run_suite
from volgrid.scoring.suite import Request, Suite, refuse_unused
from volgrid.store.keys import is_part
from volgrid.suite_registry import choose_suite
from volgrid.suites.detection import Centres

JUDGE_AUDIT = "judge.jsonl"


def ask(
    items: Path | str,
    out: Path | str,
    server: Server | LocalModel | PythonModel | Callable[[Prompt], str | Boxes | None],
    *,
    suite: str | Suite | None = None,
    store: Path | str | None = None,
    images: Path | str | None = None,
    protocol: str | None = None,
    dialect: str | Dialect | None = None,
    ablations: Sequence[str] = (),
    prompts: Path | str | None = None,
    max_images: int | None = None,
    limit: int | None = None,
    volumes: str | VolumePreset | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> AskOutcome:
    """Ask a model a benchmark's items, and keep its answers in the JSON Lines file `out`, as `volgrid ask` does.

    Run again, it sends only the requests that failed, were never sent, or would now show the model something else.
    A callable is given each `Prompt`, and is asked everything again unless it is a `PythonModel` that says `resume`.
    `volumes` is the preset with which a benchmark's volume items are shown as arrays.
    """
    if (out := Path(out)).suffix != ".jsonl":
        raise InputError(f"Answers are written as JSON Lines, so {out} must end in .jsonl.")
    chosen, inquiry = inquire(items, suite, store, images, protocol, dialect, ablations, prompts, max_images)
    refuse_unused(chosen, volumes=volumes)
    if isinstance(volumes, str) and volumes not in (NATIVE, *VOLUME_PRESETS):
        raise InputError(f"There is no volume preset {volumes!r}. Choose from {', '.join((*VOLUME_PRESETS, NATIVE))}.")
    inquiry = replace(inquiry, volumes=volumes)
    model = server if isinstance(server, Server | LocalModel | PythonModel) else PythonModel.of(server)
    return ask_items(chosen, inquiry, chosen.questions(inquiry)[:limit], out, model, progress)


def inquire(
    items: Path | str,
    suite: str | Suite | None,
    store: Path | str | None,
    images: Path | str | None,
    protocol: str | None,
    dialect: str | Dialect | None,
    ablations: Sequence[str],
    prompts: Path | str | None,
    max_images: int | None,
) -> tuple[Suite, Inquiry]:
    chosen = choose_suite([Path(items)], suite)
    refuse_unused(chosen, dialect=dialect, store=store)
    if unknown := [name for name in ablations if name not in chosen.ablations]:
        raise InputError(
            f"{chosen.name} has no ablation {unknown[0]!r}. It has: {', '.join(chosen.ablations) or 'none'}."
        )
    if max_images is not None and max_images < 1:
        raise InputError(f"The most images in a request must be 1 or more, not {max_images}.")
    if images is not None and not Path(images).is_dir():
        raise InputError(f"{images} is not a folder. Give --images the folder that holds the image files.")
    inquiry = Inquiry(
        Path(items),
        Wording.load(chosen.prompts, prompts),
        None if store is None else str(store),
        None if images is None else Path(images),
        checked_protocol(protocol),
        None if dialect is None else get_dialect(dialect),
        frozenset(ablations),
        max_images,
    )
    if store is not None:
        inquiry.scans  # noqa: B018 - a wrong store is refused once, not item by item
    return chosen, inquiry


def score(
    answers: Path | str,
    out: Path | str,
    *,
    suite: str | Suite | None = None,
    truth: Path | str | None = None,
    protocol: str | None = None,
    store: Path | str | None = None,
    model: str | None = None,
    by: Sequence[str] = (),
    resample_by: str | None = None,
    judge: Server | None = None,
    prompts: Path | str | None = None,
    review: Path | str | None = None,
    cluster: str | None = None,
    progress: Callable[[int, int], None] | None = None,
    force: bool = False,
    **options: Any,
) -> Run:
    """Score a file of answers or boxes, and write the run to the folder `out`. `volgrid score` has the same options.

    `progress` is called with (done, total) while the judge works. `force` replaces a run whose files have changed.
    Any other `options` are the suite's own, such as `dialect`, `image_size`, `by_label` and `gap` for boxes.
    """
    step_labels = options.get("step_labels")
    given = {"answers": answers, "truth": truth, "review": review, "step_labels": step_labels, "prompts": prompts}
    inputs, out = {role: Path(path) for role, path in given.items() if path is not None}, Path(out)
    if suite is None and options.get("within") is not None:
        suite = Centres.name
    # Finding the box sets walks every scan of the store, so a file such as answers.jsonl is spared that.
    plainly_a_file = Path(answers).is_file() and Path(answers).suffix != ""
    if suite is None and store is not None and not plainly_a_file:
        suite = _suite_of_a_name(str(answers), str(store))
    chosen = choose_suite([inputs[role] for role in ("answers", "truth") if role in inputs], suite)
    options["step_labels"] = inputs.get("step_labels")
    refuse_unused(chosen, store=store, judge=judge, **options)
    own = {one.name: options[one.name] for one in fields(chosen.options) if options.get(one.name) is not None}
    request = Request(
        answers=inputs["answers"],
        truth=inputs.get("truth"),
        protocol=checked_protocol(protocol),
        store=None if store is None else str(store),
        model=model,
        by=tuple(map(column_name, by)),
        resample_by=resample_by and column_name(resample_by),
        judge=Judge(judge, out / JUDGE_AUDIT, progress) if judge else None,
        wording=Wording.load(chosen.prompts, prompts),
        asked=asked_with(inputs["answers"]) if chosen.reads_tables else {},
        options=chosen.options(**own),
    )
    return run_suite(chosen, request, inputs, out, cluster, force=force)


def _suite_of_a_name(name: str, store: str) -> str | None:
    """For answers that could be the name of a box set."""
    names = box_set_names(store)
    if name in names and Path(name).is_file():
        raise InputError(
            f"{name} is both a file and a box set of {store}. Give the file's full path, or for the box set, add "
            f"--suite {BoxSetSuite.name}."
        )
    if names and name not in names and is_part(name) and not Path(name).exists():
        raise InputError(
            f"{name} is neither a file nor a box set of {store}, which has {', '.join(sorted(names))}. For a mask, add "
            "--suite masks."
        )
    return BoxSetSuite.name if name in names else None
