from typing import Annotated

from typer import Argument

from volgrid.cli import options
from volgrid.cli.screen import serve


def view(
    store: Annotated[str, Argument(metavar="STORE")],
    key: Annotated[str | None, Argument(metavar="[KEY]", help="The scan to open first.")] = None,
    port: options.Port = 0,
    subjects: options.Subjects = None,
    where: options.Where = None,
) -> None:
    """Serve a page on this machine, to look at a store's scans with their masks and boxes."""
    from volgrid.report.viewer.viewer_site import view_server

    with view_server(store, key, port, options.subset(subjects, where)) as server:
        serve(server, "The page only reads the store.")
