"""Serving a run for review."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from volgrid.formats.journal import open_journal
from volgrid.pages.server import PageServer
from volgrid.report.items import Items, checked_run, refuse_too_many
from volgrid.report.reviewing import ReviewSession
from volgrid.report.scenes import Sources
from volgrid.runs.reviews import REVIEWS, Review


@contextmanager
def review_server(
    path: Path | str, store: Path | str | None = None, port: int = 0, images: Path | str | None = None
) -> Iterator[PageServer[ReviewSession]]:
    """Bound but not yet serving. One run has one server at a time."""
    run = checked_run(path)
    refuse_too_many([run])
    items, sources = Items(run, run.summary["model"]), Sources(store, images)
    with (
        open_journal(run.path / REVIEWS, Review) as journal,
        PageServer(ReviewSession(items, sources, journal), port) as server,
    ):
        yield server
