from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from volgrid.cli import options
from volgrid.cli.screen import say, show_table, warn

if TYPE_CHECKING:
    from volgrid.ingest import Report


def ingest(
    store: Annotated[str, typer.Option(help="A folder or s3://bucket/prefix. It is made if need be.")],
    sources: Annotated[
        list[Path] | None,
        typer.Argument(metavar="SOURCE...", help="Scan files, folders, archives, manifests or tables about patients."),
    ] = None,
    key: Annotated[str | None, typer.Option(metavar="SUBJECT/SESSION/SEQUENCE", help="The key of one scan.")] = None,
    kind: Annotated[
        str | None, typer.Option(metavar="image|mask", help="What the files are, whatever their names.")
    ] = None,
    mask_of: Annotated[str | None, typer.Option(metavar="NAME", help="The scan that the masks were drawn on.")] = None,
    names: Annotated[
        str | None, typer.Option(metavar="1=liver,2=tumour", help="The names of the masks' labels.")
    ] = None,
    spacing: options.Spacing = None,
    trust: options.Trust = None,
    channels: options.Channels = None,
    separate_pictures: Annotated[
        bool, typer.Option("--separate-pictures", help="Numbered pictures are not the slices of one scan.")
    ] = False,
    sequence: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=RULE", help="Name scans as `volgrid name` does, as in 'T1=MR:*t1*'. May be repeated."
        ),
    ] = None,
    keep_column: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Keep a column that may identify. May be repeated.")
    ] = None,
    annotations: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="A table, COCO or Slicer markups. May be repeated.")
    ] = None,
    coordinates: Annotated[
        str | None, typer.Option(metavar="LPS|RAS", help="Which way the millimetres of an annotation table run.")
    ] = None,
    box_set: Annotated[
        str | None, typer.Option(metavar="NAME", help="Keep --annotations as this box set, beside the findings.")
    ] = None,
    coco: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="The exported data set that COCO results are about.")
    ] = None,
    boxes_from: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Annotate scans from their masks of this name or pattern. May be repeated."),
    ] = None,
    register: Annotated[bool, typer.Option("--register", help="Align each subject's scans to one grid.")] = False,
    reference: Annotated[
        str | None, typer.Option(metavar="NAME", help="The sequence or key to align to, at a first registration.")
    ] = None,
    transform: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=FILE", help="An ITK transform from the reference to a scan. May be repeated."),
    ] = None,
    even_slices: Annotated[
        bool, typer.Option("--even-slices", help="Interpolate unevenly spaced DICOM slices.")
    ] = False,
    copy_grid: Annotated[
        bool, typer.Option("--copy-grid", help="Give masks whose header was lost the grid of their scan.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Store and register again, and replace whatever has a scan's key.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what is found and its keys; write nothing.")] = False,
    workers: Annotated[int | None, typer.Option(min=1, help="Scans at a time.  [default: one a core]")] = None,
    cluster: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler.")] = None,
) -> None:
    """Bring scans and their annotations into a store."""
    from volgrid.ingest import ingest as run
    from volgrid.store.naming import rules_from
    from volgrid.store.values import parsed_names

    if not all("=" in given for given in transform or ()):
        raise typer.BadParameter("write it as KEY=FILE", param_hint="--transform")
    report = run(
        sources or [],
        store,
        key=key,
        kind=kind,
        mask_of=mask_of,
        names=parsed_names(names, "--names") if names else None,
        sequences=rules_from(sequence or ()),
        keep_columns=keep_column or (),
        annotations=annotations,
        coordinates=coordinates,
        box_set=box_set,
        coco=coco,
        boxes_from=boxes_from or (),
        spacing=options.spacing(spacing),
        trust=trust,
        channels=options.channels(channels),
        separate_pictures=separate_pictures,
        register=register,
        reference=reference,
        transforms=dict(given.split("=", 1) for given in transform or ()),
        even_slices=even_slices,
        copy_grid=copy_grid,
        force=force,
        dry_run=dry_run,
        workers=workers,
        cluster=cluster,
        progress=True,
    )
    if dry_run:
        _show_found(report)
    _show_warnings(report, store)
    if report.new_salt:
        say(f"The salt behind the patients' names is in {report.new_salt}. Keep it, to add DICOM files later.")
    if dry_run:
        say(f"{len(report.found):,} found; nothing was written.")
    else:
        say(f"{store}: {_counts(report) or 'nothing to do'}.")
    if report.failed or (report.ambiguous and not dry_run):
        raise typer.Exit(1)


def _show_found(report: "Report") -> None:
    rows = [
        (scan.key, scan.kind, "" if scan.date is None else scan.date, scan.layout, len(scan.paths), scan.paths[0])
        for scan in report.found
    ]
    show_table(("key", "kind", "date", "named by", "files", "source"), rows)


def _show_warnings(report: "Report", store: str) -> None:
    from volgrid.notes import grouped_notes

    for note in grouped_notes(report.notes):
        warn(f"note: {note}")
    for message in report.ambiguous:
        warn(f"ambiguous: {message}")
    for reason, count in Counter(report.headers_kept.values()).items():
        first = next(key for key, own in report.headers_kept.items() if own == reason)
        scans = first if count == 1 else f"{first} and {count - 1:,} more"
        warn(f"headers kept: {scans}: {reason}.")
    for doubted, doubt in report.doubtful.items():
        warn(f"doubtful: {doubted}: {doubt}.")
    if report.headers_kept or report.doubtful:
        warn(f"`volgrid registration {store}` lists them, and takes --accept KEY and --undo KEY.")
    for failure in report.failed:
        warn(f"failed: {failure}")


def _counts(report: "Report") -> str:
    counts = {
        "added": len(report.added),
        "replaced": len(report.replaced),
        "unchanged": len(report.unchanged),
        "renamed": len(report.renamed),
        "ambiguous": len(report.ambiguous),
        "described": len(report.described),
        "annotated": len(report.annotated),
        "registered": len(report.registered),
        "doubtful": len(report.doubtful),
        "failed": len(report.failed),
    }
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
