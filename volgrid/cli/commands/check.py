from typing import Annotated

import typer

from volgrid.cli import options
from volgrid.cli.screen import say, warn


def check(
    store: Annotated[str, typer.Argument(metavar="STORE")],
    repair: Annotated[bool, typer.Option("--repair", help="Mend records, and remove unused arrays.")] = False,
    grace_hours: Annotated[
        float, typer.Option(min=0, help="Keep the unused arrays of scans changed this recently, for running jobs.")
    ] = 24,
    subjects: options.Subjects = None,
    where: options.Where = None,
) -> None:
    """Read a store, and find damage, grids that disagree and boxes outside their scan."""
    from volgrid.store.check import check as check_store

    subset = options.subset(subjects, where)
    checkup = check_store(
        store, subjects=subset.subjects, where=subset.where, repair=repair, grace_hours=grace_hours, progress=True
    )
    for warning in checkup.warnings:
        warn(f"warning: {warning}")
    for problem in checkup.problems:
        say(problem)
    removed = f" Unused files removed: {checkup.files_removed:,}." if repair else ""
    say(f"Scans checked: {checkup.scans:,}. Problems: {len(checkup.problems):,}.{removed}")
    if checkup.problems:
        raise typer.Exit(1)
