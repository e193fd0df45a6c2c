from typing import TYPE_CHECKING, Annotated

import typer

from volgrid.cli import options
from volgrid.cli.screen import say, show_table
from volgrid.errors import InputError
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
    subjects: options.Subjects = None,
    where: options.Where = None,
) -> None:
    """List the transforms that ingest has found, or accept or undo some."""
    import volgrid

    opened = volgrid.open(store)
    subset = options.subset(subjects, where)
    failures = Failures()
    if accept or undo:
        if subset:
            _require_selected([*(accept or ()), *(undo or ())], subset.keys(opened))
        _decide(opened, accept or [], undo or [], failures)
    else:
        _show(opened, subset.require_keys(opened), failures)
    failures.raise_all()


def _require_selected(keys: list[str], selected: list[str]) -> None:
    if outside := sorted(set(keys) - set(selected)):
        raise InputError(
            f"Nothing was changed: {outside[0]} is not among the scans of --subjects and --where. Leave out the key "
            "or those options."
        )


def _decide(store: "Store", accept: list[str], undo: list[str], failures: Failures) -> None:
    for key in accept:
        with failures.case(key):
            say(f"Accepted {key}. Changed: {', '.join(store.accept_transform(key))}.")
    for key in undo:
        with failures.case(key):
            say(f"Undid {key}. Changed: {', '.join(store.undo_transform(key))}.")
    if len(accept) + len(undo) == 1:
        failures.raise_first()


def _show(store: "Store", keys: list[str], failures: Failures) -> None:
    import numpy as np

    rows = []
    for key in keys:
        with failures.case(key):
            scan = store[key]
            own = scan.registration
            if own is None or own.method in ("follows", "reference"):
                continue
            step = np.array(own.found or own.transform)
            moved = scan.grid.with_affine(np.linalg.solve(step, scan.grid.affine))
            method = "headers" if own.withheld else own.method
            quality = "" if own.quality is None else f"{own.quality:.2f}"
            doubt = "by user" if own.decided else own.doubt
            rows.append((key, own.fixed, method, f"{moved.offset_mm(scan.grid):.1f}", quality, doubt or ""))
    show_table(("key", "aligned to", "placed by", "move found, mm", "quality", "doubt"), rows)
