from typing import Annotated

import typer

from volgrid.cli.screen import say, warn
from volgrid.failures import finishing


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

    notes, failed = finishing(lambda: volgrid.open(store).remove(*keys, force=force))
    for note in notes:
        warn(f"note: {note}")
    if failed:
        say("Removed all but those that failed.")
        raise failed
    say(f"Removed {', '.join(keys)}.")
