from typing import Annotated

import typer

from volgrid.cli.screen import say, show_table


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
    import numpy as np

    import volgrid

    opened = volgrid.open(store)
    for key in accept or ():
        say(f"Accepted {key}. Changed: {', '.join(opened.accept_transform(key))}.")
    for key in undo or ():
        say(f"Undid {key}. Changed: {', '.join(opened.undo_transform(key))}.")
    if accept or undo:
        return
    rows = []
    for key, scan in opened.items():
        if (own := scan.registration) and own.method not in ("follows", "reference"):
            step = np.array(own.found or own.transform)
            found_mm = volgrid.Grid(scan.grid.shape, np.linalg.solve(step, scan.grid.affine)).offset_mm(scan.grid)
            method = "headers" if own.withheld else own.method
            quality = "" if own.quality is None else f"{own.quality:.2f}"
            rows.append(
                (key, own.fixed, method, f"{found_mm:.1f}", quality, "by user" if own.decided else own.doubt or "")
            )
    show_table(("key", "aligned to", "placed by", "move found, mm", "quality", "doubt"), rows)
