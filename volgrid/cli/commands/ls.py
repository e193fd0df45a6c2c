from typing import Annotated

import typer

from volgrid.cli.screen import say, show_table


def ls(
    store: Annotated[str, typer.Argument(metavar="STORE")],
    as_json: Annotated[bool, typer.Option("--json", help="A JSON list, with one object a scan.")] = False,
) -> None:
    """List a store's scans, with each subject's sessions in date order."""
    import msgspec

    import volgrid
    from volgrid.store.listing import describe_scans

    scans = describe_scans(volgrid.open(store))
    if as_json:
        say(msgspec.json.format(msgspec.json.encode(scans).decode()))
        return
    rows = [
        (
            scan.key,
            scan.kind,
            f"day {scan.date}" if isinstance(scan.date, int) else scan.date or "",
            "×".join(map(str, scan.shape)),
            "×".join(f"{step:.3g}" for step in scan.spacing_mm),
            scan.axis_codes or "none",
            scan.dtype,
            scan.boxes if scan.reviewed else "",
            "DOUBTFUL" if scan.doubt else scan.registration or "",
        )
        for scan in scans
    ]
    show_table(("key", "kind", "date", "shape", "spacing, mm", "axes", "dtype", "boxes", "registration"), rows)
