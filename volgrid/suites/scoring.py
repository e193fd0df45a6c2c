"""From a file of answers to a run folder, for any suite."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from volgrid.chat import Server
from volgrid.chat.judge import Judge
from volgrid.errors import InputError
from volgrid.formats.tables import column_name
from volgrid.harness.answer_tables import asked_with
from volgrid.harness.running import run_suite
from volgrid.harness.suite import Request, Suite, checked_protocol, refuse_unused
from volgrid.harness.wording import Wording
from volgrid.runs import Run
from volgrid.store.keys import is_part
from volgrid.suites.box_sets import BoxSets, box_set_names
from volgrid.suites.detection import Centres
from volgrid.suites.registry import choose_suite

JUDGE_AUDIT = "judge.jsonl"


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
    Any other `options` are the suite's own, such as `dialect`, `image_size`, `by_label`, `volume` and `gap` for boxes.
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
            f"--suite {BoxSets.name}."
        )
    if names and name not in names and is_part(name) and not Path(name).exists():
        raise InputError(
            f"{name} is neither a file nor a box set of {store}, which has {', '.join(sorted(names))}. For a mask, add "
            "--suite masks."
        )
    return BoxSets.name if name in names else None
