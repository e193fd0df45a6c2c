from typing import Annotated

from typer import Argument

from volgrid.cli import options
from volgrid.cli.screen import serve


def view(
    store: Annotated[str, Argument(metavar="STORE")],
    key: Annotated[str | None, Argument(metavar="[KEY]", help="The scan to open first.")] = None,
    port: options.Port = 0,
) -> None:
    """Serve a page on this machine, to look at a store's scans with their masks and boxes."""
    from volgrid.report.viewer.viewing import view_server

    with view_server(store, key, port) as server:
        serve(server, "The page only reads the store.")
