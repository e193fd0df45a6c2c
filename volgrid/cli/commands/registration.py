from typing import TYPE_CHECKING, Annotated

import typer

from volgrid.cli.screen import say, show_table
from volgrid.failures import Failures

if TYPE_CHECKING:
    from volgrid.store import Store


def registration(
    store: Annotated[str, typer.Argument(metavar="STORE")],
    accept: Annotated[
        list[str] | None, typer.Option(metavar="KEY", help="Use the transform found for this scan. May be repeated.")
    ] = None,
    undo: Annotated[
        list[str] | None, typer.Option(metavar="KEY", help="Place this scan by its header. May be repeated.")
    ] = None,
) -> None:
    """List the transforms that ingest has found, or accept or undo some."""
    import volgrid

    opened, failures = volgrid.open(store), Failures()
    if accept or undo:
        _decide(opened, accept or [], undo or [], failures)
    else:
        _show(opened, failures)
    failures.raise_all()


def _decide(store: "Store", accept: list[str], undo: list[str], failures: Failures) -> None:
    for key in accept:
        with failures.case(key):
            say(f"Accepted {key}. Changed: {', '.join(store.accept_transform(key))}.")
    for key in undo:
        with failures.case(key):
            say(f"Undid {key}. Changed: {', '.join(store.undo_transform(key))}.")
    if len(accept) + len(undo) == 1:
        failures.raise_first()


def _show(store: "Store", failures: Failures) -> None:
    import numpy as np

    rows = []
    for key in store:
        with failures.case(key):
            scan = store[key]
            if (own := scan.registration) and own.method not in ("follows", "reference"):
                step = np.array(own.found or own.transform)
                found_mm = scan.grid.with_affine(np.linalg.solve(step, scan.grid.affine)).offset_mm(scan.grid)
                method = "headers" if own.withheld else own.method
                quality = "" if own.quality is None else f"{own.quality:.2f}"
                doubt = "by user" if own.decided else own.doubt or ""
                rows.append((key, own.fixed, method, f"{found_mm:.1f}", quality, doubt))
    show_table(("key", "aligned to", "placed by", "move found, mm", "quality", "doubt"), rows)
