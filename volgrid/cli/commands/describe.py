from pathlib import Path
from typing import Annotated

import typer

from volgrid.cli import options
from volgrid.cli.screen import say, show_table


def describe(
    store: Annotated[str, typer.Argument(metavar="STORE")],
    out: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Also write a page with plots.")] = None,
    subjects: options.Subjects = None,
    where: options.Where = None,
    as_json: Annotated[bool, typer.Option("--json", help="Everything, as one JSON object.")] = False,
    force: options.Force = False,
) -> None:
    """Say what a cohort holds, who lacks which sequence, and which scans are odd. No voxel is read."""
    import msgspec

    import volgrid
    from volgrid.report.cohort import Description

    opened = volgrid.open(store)
    description = Description(opened, options.subset(subjects, where).require_keys(opened))
    if out:
        description.save(out, force=force)
    if as_json:
        return say(msgspec.json.format(msgspec.json.encode(description.to_dict()).decode()))
    say(f"{store}: {description.headline}")
    for table in description.tables():
        say(f"\n{table.title}")
        show_table(table.headings, table.rows)
        if table.left_out:
            say(f"… and {table.left_out:,} more, which --json lists.")
    if out:
        say(f"\nWrote {out}.")
