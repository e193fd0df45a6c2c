"""Opens a run for review, and binds its server to a port."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from hashlib import sha256
from pathlib import Path

from volgrid.errors import InputError
from volgrid.formats.journal import open_journal
from volgrid.report.review.review_site import ReviewSite
from volgrid.report.review.verdicts import VerdictLog
from volgrid.report.runs.checks import checked_run, refuse_too_many
from volgrid.report.runs.items import RunItems
from volgrid.report.runs.selection import selected_items
from volgrid.report.runs.sources import Sources
from volgrid.report.shared.page_server import PageServer
from volgrid.report.viewer.viewer_site import ViewerSite
from volgrid.runs import Run
from volgrid.runs.reviews import REVIEWS, Review
from volgrid.store import StoreLike
from volgrid.store.keys import subject_of
from volgrid.store.subset import Subset

_PORT_FILE = ".review-port"
_HIGHEST_PORT = 65_535


@contextmanager
def review_server(
    run: Run | Path | str,
    store: StoreLike | None = None,
    port: int = 0,
    images: Path | str | None = None,
    subset: Subset | None = None,
) -> Iterator[PageServer[ReviewSite]]:
    """Bound but not yet serving. One run has one server at a time. The page lists the items about the `subset`.

    A browser keeps unsaved verdicts by port, so without a `port` the run's last one is taken again if it is free.
    """
    run = checked_run(run)
    refuse_too_many([run])
    sources = Sources(store, images)
    whole = RunItems(run, run.summary["model"])
    (listed,) = selected_items([whole], subset or Subset(), sources)
    run_id = sha256(bytes(run.path.resolve())).hexdigest()[:16]
    with open_journal(run.path / REVIEWS, Review) as journal:
        site = ReviewSite(run_id, listed, sources, VerdictLog(whole, journal), _viewer_opener(listed, store))
        with _bound(site, port, last_port(run.path)) as server:
            (run.path / _PORT_FILE).write_text(str(server.server_port))
            yield server


def last_port(run: Path) -> int | None:
    try:
        port = int((run / _PORT_FILE).read_text())
    except (OSError, ValueError):
        return None
    return port if 0 < port <= _HIGHEST_PORT else None


def _viewer_opener(items: RunItems, store: StoreLike | None) -> Callable[[], ViewerSite] | None:
    """For the links of masks that are in a store. The viewer has the listed items' subjects, and opens on first use."""
    if not items.store:
        return None
    subset = Subset()
    if items.is_partial:
        subset = Subset(sorted({subject_of(key) for key in items.table["reference_volume"].unique()}))
    return cache(partial(ViewerSite, items.store if store is None else store, subset=subset))


def _bound(site: ReviewSite, port: int, last: int | None) -> PageServer[ReviewSite]:
    if last and not port:
        with suppress(InputError):  # it is in use
            return PageServer(site, last)
    return PageServer(site, port)
