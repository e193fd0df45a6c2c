from typing import Annotated

import typer

from volgrid.cli.screen import say, warn


def mv(
    store: Annotated[str, typer.Argument(metavar="STORE")],
    key: Annotated[
        str, typer.Argument(metavar="KEY", help="A scan, a session or a subject, or box sets as in '*:fcos'.")
    ],
    new_key: Annotated[str, typer.Argument(metavar="NEW_KEY")],
) -> None:
    """Rename a scan, a session, a subject or a box set."""
    import volgrid

    for note in volgrid.open(store).rename(key, new_key):
        warn(f"note: {note}")
    say(f"Renamed {key} to {new_key}.")
