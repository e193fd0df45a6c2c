from typing import Annotated

import typer

from volgrid.cli.screen import say, warn
from volgrid.progress import reporting


def check(
    store: Annotated[str, typer.Argument(metavar="STORE")],
    repair: Annotated[bool, typer.Option("--repair", help="Mend records, and remove unused arrays.")] = False,
    grace_hours: Annotated[
        float, typer.Option(min=0, help="Keep the unused arrays of scans changed this recently, for running jobs.")
    ] = 24,
) -> None:
    """Read a whole store, and find damage, grids that disagree and boxes outside their scan."""
    import volgrid
    from volgrid.errors import DamageError
    from volgrid.store import commits
    from volgrid.store.check import check as check_store
    from volgrid.store.storage import storage_at

    try:
        volgrid.open(store)
    except DamageError:
        if not repair:
            raise
        commits.create_store(storage_at(store))
    with reporting(True, "Checking") as advance:
        checkup = check_store(volgrid.open(store), repair=repair, grace_hours=grace_hours, progress=advance)
    for warning in checkup.warnings:
        warn(f"warning: {warning}")
    for problem in checkup.problems:
        say(problem)
    removed = f" Unused files removed: {checkup.files_removed:,}." if repair else ""
    say(f"Scans checked: {checkup.scans:,}. Problems: {len(checkup.problems):,}.{removed}")
    if checkup.problems:
        raise typer.Exit(1)
