from typing import Annotated

import typer

from volgrid.cli.screen import say, warn


def rm(
    store: Annotated[str, typer.Argument(metavar="STORE")],
    keys: Annotated[
        list[str], typer.Argument(metavar="KEY...", help="SUBJECT/SESSION/SEQUENCE, or box sets as in '*:fcos'.")
    ],
    force: Annotated[
        bool, typer.Option("--force", help="Even if others depend on them, or a key names a session or a subject.")
    ] = False,
) -> None:
    """Remove scans or box sets from a store."""
    import volgrid

    for note in volgrid.open(store).remove(*keys, force=force):
        warn(f"note: {note}")
    say(f"Removed {', '.join(keys)}.")
