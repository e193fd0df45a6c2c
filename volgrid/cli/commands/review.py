from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from volgrid.cli import options
from volgrid.cli.screen import say, serve


def review(
    run: Annotated[Path, Argument(metavar="RUN", help="A folder that `volgrid score` wrote.")],
    store: Annotated[str | None, Option("--store", metavar="STORE", help="Show the pictures of these scans.")] = None,
    port: options.Port = 0,
    images: options.ShownImages = None,
) -> None:
    """Serve a page on this machine, to look at every item of a run and give verdicts by keyboard."""
    from volgrid.report.server import review_server
    from volgrid.runs.reviews import REVIEWS

    with review_server(run, store, port, images) as server:
        serve(server, f"Each verdict is saved at once in {run / REVIEWS}.")
        say(f"\nVerdicts saved: {len(server.session.verdicts()):,}. To apply them, run the same `volgrid score` again.")
