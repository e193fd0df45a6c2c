from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from volgrid.cli import options
from volgrid.cli.screen import say, serve, warn


def review(
    run: Annotated[Path, Argument(metavar="RUN", help="A folder that `volgrid score` wrote.")],
    store: Annotated[str | None, Option("--store", metavar="STORE", help="Show the pictures of these scans.")] = None,
    port: Annotated[
        int, Option(min=0, max=65535, metavar="N", help="On 127.0.0.1; 0 takes the run's last one, or any free one.")
    ] = 0,
    images: options.ShownImages = None,
    subjects: options.Subjects = None,
    where: options.Where = None,
) -> None:
    """Serve a page on this machine, to look at every item of a run and give verdicts by keyboard."""
    from volgrid.report.review.review_server import last_port, review_server
    from volgrid.runs.reviews import REVIEWS

    last = last_port(run)
    with review_server(run, store, port, images, options.subset(subjects, where)) as server:
        if last not in (None, server.server_port):
            warn(
                f"The last review of this run had port {last}. If its page said “Not saved”, start again with "
                f"--port {last}, or export that page's CSV and give it to `volgrid score --review`."
            )
        serve(server, f"Each verdict is saved at once in {run / REVIEWS}.")
        saved = len(server.site.log.verdicts())
        say(f"\nVerdicts saved: {saved:,}. To apply them, run the same `volgrid score` again.")
