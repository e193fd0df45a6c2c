import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from volgrid.cli.screen import say


def review(
    run: Annotated[Path, Argument(metavar="RUN", help="A folder that `volgrid score` wrote.")],
    store: Annotated[str | None, Option("--store", metavar="STORE", help="Show the pictures of these scans.")] = None,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="On 127.0.0.1; 0 takes any free one.")] = 0,
) -> None:
    """Serve a page on this machine, to look at every item of a run and give verdicts by keyboard."""
    from volgrid.report.server import review_server
    from volgrid.runs.reviews import REVIEWS

    with review_server(run, store, port) as server:
        with suppress(KeyboardInterrupt):
            say(f"Open {server.url}")
            say(f"Each verdict is saved at once in {run / REVIEWS}. Ctrl+C stops the server.")
            sys.stdout.flush()
            server.serve_forever()
        say(f"\nVerdicts saved: {len(server.session.verdicts()):,}. To apply them, run the same `volgrid score` again.")
