from typing import TYPE_CHECKING, Annotated

import typer

from volgrid.cli import options
from volgrid.cli.screen import say, show_failures, show_table, warn

if TYPE_CHECKING:
    from volgrid.store.listing import ScanListing


def ls(
    store: Annotated[str, typer.Argument(metavar="STORE")],
    as_json: Annotated[bool, typer.Option("--json", help="A JSON list, with one object a scan.")] = False,
    subjects: options.Subjects = None,
    where: options.Where = None,
    meta: Annotated[bool, typer.Option("--meta", help="Add a column for each field of metadata.")] = False,
) -> None:
    """List a store's scans, with each subject's sessions in date order."""
    import msgspec

    import volgrid
    from volgrid.store.listing import describe_scans, preloaded

    damaged: list[str] = []
    subset = options.subset(subjects, where)
    opened = preloaded(volgrid.open(store), subset.subjects)
    keys = subset.keys(opened)
    if subset and not keys:
        warn("note: no scan is selected. A value of --where is one exact value, and --meta shows those that there are.")
    scans = describe_scans(opened, keys, damaged)
    if as_json:
        say(msgspec.json.format(msgspec.json.encode(scans).decode()))
    else:
        _show(scans, sorted({name for scan in scans for name in scan.meta}) if meta else [])
    show_failures(damaged)
    if damaged:
        raise typer.Exit(1)


def _show(scans: list["ScanListing"], fields: list[str]) -> None:
    has_box_sets = any(scan.box_sets for scan in scans)
    headings = ["key", "kind", "date", "shape", "spacing, mm", "axes", "dtype", "boxes"]
    if has_box_sets:
        headings.append("box sets")
    show_table((*headings, "registration", *fields), [_row(scan, has_box_sets, fields) for scan in scans])


def _row(scan: "ScanListing", has_box_sets: bool, fields: list[str]) -> list[object]:
    date = f"day {scan.date}" if isinstance(scan.date, int) else scan.date
    spacing = "×".join(f"{step:.3g}" for step in scan.spacing_mm) if scan.spacing_mm else "unknown"
    shape = "×".join(map(str, scan.shape))
    row: list[object] = [scan.key, scan.kind, date or "", shape, spacing, scan.axis_codes or "none", scan.dtype]
    row.append(scan.boxes if scan.reviewed else "")
    if has_box_sets:
        row.append(", ".join(f"{name} ({box_set.boxes:,})" for name, box_set in scan.box_sets.items()))
    row.append("DOUBTFUL" if scan.doubt else scan.registration or "")
    return row + [scan.meta.get(name, "") for name in fields]
