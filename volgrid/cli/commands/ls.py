from typing import Annotated, Any

import typer

from volgrid.cli.screen import say, show_failures, show_table


def ls(
    store: Annotated[str, typer.Argument(metavar="STORE")],
    as_json: Annotated[bool, typer.Option("--json", help="A JSON list, with one object a scan.")] = False,
    where: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Only scans with this metadata. May be repeated.")
    ] = None,
    meta: Annotated[bool, typer.Option("--meta", help="Add a column for each field of metadata.")] = False,
) -> None:
    """List a store's scans, with each subject's sessions in date order."""
    import msgspec

    import volgrid
    from volgrid.store.listing import describe_scans
    from volgrid.store.metadata import conditions

    opened, damaged = volgrid.open(store), list[str]()
    scans = describe_scans(opened, opened.select(**conditions(where)) if where else opened, damaged)
    if as_json:
        say(msgspec.json.format(msgspec.json.encode(scans).decode()))
    else:
        _show(scans, sorted({name for scan in scans for name in scan.meta}) if meta else [])
    show_failures(damaged)
    if damaged:
        raise typer.Exit(1)


def _show(scans: list[Any], fields: list[str]) -> None:
    set_heading = ["box sets"] if any(scan.box_sets for scan in scans) else []
    rows = [
        (
            scan.key,
            scan.kind,
            f"day {scan.date}" if isinstance(scan.date, int) else scan.date or "",
            "×".join(map(str, scan.shape)),
            "×".join(f"{step:.3g}" for step in scan.spacing_mm) if scan.spacing_mm else "unknown",
            scan.axis_codes or "none",
            scan.dtype,
            scan.boxes if scan.reviewed else "",
            *([", ".join(f"{name} ({one.boxes:,})" for name, one in scan.box_sets.items())] if set_heading else []),
            "DOUBTFUL" if scan.doubt else scan.registration or "",
            *(scan.meta.get(name, "") for name in fields),
        )
        for scan in scans
    ]
    about = ("key", "kind", "date", "shape", "spacing, mm", "axes", "dtype", "boxes")
    show_table((*about, *set_heading, "registration", *fields), rows)
