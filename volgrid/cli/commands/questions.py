from pathlib import Path
from typing import Annotated

import typer

from volgrid.cli.options import Force, Subjects, Where, subset
from volgrid.cli.screen import say, show_table, warn
from volgrid.failures import finishing

_PROBLEMS_SHOWN = 20


def questions(
    store: Annotated[str, typer.Argument(metavar="STORE")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A .json or .jsonl for the questions, or for --check's problems."),
    ] = None,
    check: Annotated[
        Path | None, typer.Option(metavar="QUESTIONS", help="Test this file or folder against the annotations instead.")
    ] = None,
    keys: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Only these subjects or keys. May be repeated.")
    ] = None,
    subjects: Subjects = None,
    where: Where = None,
    level: Annotated[str | None, typer.Option(metavar="L", help="Only image, or only volume.")] = None,
    task: Annotated[
        list[str] | None,
        typer.Option(
            metavar="T", help="detection, localization, classification, counting, diagnosis, captioning or change."
        ),
    ] = None,
    change_mask: Annotated[
        str | None, typer.Option(metavar="NAME", help="For --task change: the mask of what changed.")
    ] = None,
    mask: Annotated[
        str | None, typer.Option(metavar="NAME", help="For --task change: the mask of the lesions at each visit.")
    ] = None,
    sequences: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Show all of these sequences in each question.")
    ] = None,
    preset: Annotated[str | None, typer.Option(metavar="NAME", help="As for volgrid render.")] = None,
    plane: Annotated[str | None, typer.Option(metavar="P", help="As for volgrid render.")] = None,
    size: Annotated[str | None, typer.Option(metavar="N", help="As for volgrid render.")] = None,
    slices: Annotated[str | None, typer.Option(metavar="S", help="As for volgrid render.")] = None,
    window: Annotated[str | None, typer.Option(metavar="W", help="As for volgrid render.")] = None,
    domain: Annotated[str | None, typer.Option(metavar="NAME", help="The body part, such as brain.")] = None,
    template: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="How to ask for a finding by its $sentence. May be repeated."),
    ] = None,
    only_sentences: Annotated[
        bool, typer.Option("--only-sentences", help="Only ask for each finding by its sentence.")
    ] = False,
    midline: Annotated[
        str | None, typer.Option(metavar="X", help="The patient's midline: its RAS x in mm, or 'middle' of each scan.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Picks the options and the frames without findings.")] = 0,
    force: Force = False,
) -> None:
    """Turn a store's annotations into questions in SGMRI-VQA's format, or test anyone's questions against them."""
    framing = {"plane": plane, "size": size, "slices": slices, "window": window}
    if check is not None:
        choosing = (keys, level, task, change_mask, mask, sequences, domain, seed, template, only_sentences, midline)
        if any((*choosing, preset, *framing.values())):
            raise typer.BadParameter("it takes no option but --out, --subjects and --where", param_hint="--check")
        return _check(store, check, out, subjects, where, force)
    if out is None:
        raise typer.BadParameter("give a file to write, or --check and a file to test", param_hint="--out")
    from volgrid.render.options import view_from_text
    from volgrid.supervision.questions import CHANGE, LEVELS, TASKS, write_questions

    view = (lambda scan: view_from_text(scan, preset, None, **framing)) if preset or any(framing.values()) else None
    chosen = subset(subjects, where)
    levels = [level] if level else LEVELS
    written, failed = finishing(
        lambda: write_questions(
            store,
            out,
            keys=keys or (),
            levels=levels,
            tasks=task or None,
            view=view,
            sequences=[name.strip() for names in sequences or () for name in names.split(",")],
            change_mask=change_mask,
            mask=mask,
            domain=domain,
            seed=seed,
            subjects=chosen.subjects,
            where=chosen.where,
            templates=template or (),
            only_sentences=only_sentences,
            midline=midline,
            force=force,
        )
    )
    tasks = task or ([CHANGE] if written.pairs else TASKS)
    show_table(("task", *levels), [(name, *(f"{written.questions[at, name]:,}" for at in levels)) for name in tasks])
    for reason, count in written.passed_over.items():
        warn(f"note: scans {reason} were left out: {count:,}.")
    if written.obvious:
        warn(f"note: questions left out because nearly all of their kind have one answer: {written.obvious:,}.")
    if written.constant is not None:
        say(f"A blind model that always gives the references' typical box has a V-Score of {written.constant:.1%}.")
    about = []
    if written.scans:
        about.append(f"{written.scans:,} scan{'s' * (written.scans != 1)} ({written.healthy:,} healthy)")
    if written.pairs:
        about.append(f"{written.pairs:,} pair{'s' * (written.pairs != 1)} of scans ({written.unchanged:,} unchanged)")
    say(f"Wrote {written.questions.total():,} questions about {' and '.join(about)} to {out}.")
    if failed:
        raise failed


def _check(
    store: str, path: Path, out: Path | None, subjects: list[str] | None, where: list[str] | None, force: bool
) -> None:
    from collections import Counter

    from volgrid.asking.questions.question_files import save_records
    from volgrid.supervision.checking import KINDS, check_questions

    if out is not None and out.resolve() == path.resolve():
        raise typer.BadParameter("the problems would replace the questions; give another file", param_hint="--out")
    chosen = subset(subjects, where)
    checkup = check_questions(store, path, subjects=chosen.subjects, where=chosen.where)
    for problem in checkup.problems[:_PROBLEMS_SHOWN]:
        say(f"{problem.place}: {problem.kind}: {problem.message}")
    if out is not None:
        save_records(out, checkup.problems, "questions --check", force=force)
    elif len(checkup.problems) > _PROBLEMS_SHOWN:
        say(f"… and {len(checkup.problems) - _PROBLEMS_SHOWN:,} more. Add --out FILE.jsonl to keep them all.")
    wrong = Counter(problem.kind for problem in checkup.problems)
    rows = [(kind, *(f"{counts[kind]:,}" for counts in (checkup.hold, wrong, checkup.undecided))) for kind in KINDS]
    show_table(("claim", "right", "wrong", "cannot tell"), rows)
    for note in checkup.notes:
        warn(f"note: {note}")
    say(f"Questions: {checkup.questions:,}. Without an annotated scan: {wrong['scan']:,}. Problems: {wrong.total():,}.")
    if checkup.problems:
        raise typer.Exit(1)
