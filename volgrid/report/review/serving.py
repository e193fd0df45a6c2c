"""Serving a run for review."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from hashlib import sha256
from pathlib import Path

from volgrid.errors import InputError
from volgrid.formats.journal import open_journal
from volgrid.report.review.session import ReviewSession
from volgrid.report.runs.items import RunItems, checked_run, refuse_too_many
from volgrid.report.runs.scenes import Sources
from volgrid.report.shared.server import PageServer, Site
from volgrid.runs.reviews import REVIEWS, Review

_PORT = ".review-port"


@contextmanager
def review_server(
    path: Path | str,
    store: Path | str | None = None,
    port: int = 0,
    images: Path | str | None = None,
    viewer: Callable[[str], Site] | None = None,
) -> Iterator[PageServer[ReviewSession]]:
    """Bound but not yet serving. One run has one server at a time. `viewer` opens a store, for the links of masks.

    A browser keeps unsaved verdicts by port, so without a `port` the run's last one is taken again if it is free.
    """
    run = checked_run(path)
    refuse_too_many([run])
    items, sources = RunItems(run, run.summary["model"]), Sources(store, images)
    opener = cache(partial(viewer, str(store or items.store))) if viewer and items.store else None
    run_id = sha256(bytes(run.path.resolve())).hexdigest()[:16]
    with (
        open_journal(run.path / REVIEWS, Review) as journal,
        _bound(ReviewSession(run_id, items, sources, journal, opener), port, last_port(run.path)) as server,
    ):
        (run.path / _PORT).write_text(str(server.server_port))
        yield server


def last_port(run: Path) -> int | None:
    with suppress(OSError, ValueError):
        return port if 0 < (port := int((run / _PORT).read_text())) < 1 << 16 else None
    return None


def _bound(session: ReviewSession, port: int, last: int | None) -> PageServer[ReviewSession]:
    if last and not port:
        with suppress(InputError):
            return PageServer(session, last)
    return PageServer(session, port)
