from pathlib import Path
from typing import Annotated, Any

import typer

from volgrid.cli import options
from volgrid.cli.screen import say, show_table, warn
from volgrid.errors import InputError


def export(
    store: Annotated[str, typer.Argument(metavar="STORE")],
    keys: Annotated[
        list[str],
        typer.Argument(
            metavar="KEY...", help="Scans, sessions, subjects, patterns such as '*/T1', or box sets as in '*:fcos'."
        ),
    ],
    out: Annotated[
        Path,
        typer.Argument(
            metavar="OUT", help="Ending in .nii.gz, .nii, .dcm, .json or .csv, or a folder. May hold {subject}."
        ),
    ],
    where: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Only scans with this metadata. May be repeated.")
    ] = None,
    straighten: Annotated[
        bool, typer.Option("--straighten", help="Resample a tilted stack onto perpendicular axes, for ITK.")
    ] = False,
    aligned: Annotated[bool, typer.Option("--aligned", help="On the subject's reference grid.")] = False,
    source: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="For DICOM SEG, the series that the mask was drawn on.")
    ] = None,
    boxes: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The mask or box set that gives the boxes. By default the findings."),
    ] = None,
    coco: Annotated[
        bool, typer.Option("--coco", help="Write the scans as one COCO data set, split by patient.")
    ] = False,
    split_by: Annotated[
        str | None, typer.Option(metavar="FIELD", help="The metadata that has each patient's split. By default split.")
    ] = None,
    rgb: Annotated[str | None, typer.Option(metavar="A,B,C", help="Three sequences as the frames' colours.")] = None,
) -> None:
    """Write scans as NIfTI, a mask as DICOM SEG, or boxes as a table or as COCO."""
    import volgrid
    from volgrid.store import nifti
    from volgrid.store.keys import SET_MARK
    from volgrid.store.metadata import conditions

    opened = volgrid.open(store)
    if any(SET_MARK in key for key in keys):
        sets = [one for key in keys for one in opened.matching_box_sets(key)]
        chosen, names = list(dict.fromkeys(key for key, _ in sets)), {name for _, name in sets} | {boxes or sets[0][1]}
        if len(names) > 1:
            raise InputError(f"One export holds one box set, and these are {' and '.join(sorted(names))}. Give one.")
        boxes = names.pop()
    else:
        chosen = opened.matching(*keys)
    if where and not (chosen := sorted(set(chosen) & set(opened.select(**conditions(where))))):
        raise InputError("No scan among those keys meets --where. `volgrid ls --meta` shows the metadata.")
    scans = [opened[key].aligned if aligned else opened[key] for key in chosen]
    suffix = out.suffix.lower()
    if (split_by or rgb) and not coco:
        raise InputError("--split-by and --rgb are for a COCO data set. Add --coco.")
    if boxes and not (coco or suffix in (".csv", ".json")):
        raise InputError("Boxes are written as a table or as COCO. End OUT in .csv or .json, or add --coco.")
    if aligned and (coco or suffix == ".csv"):
        raise InputError("A table or a data set of boxes is in the scans' own voxels. Leave out --aligned.")
    if coco:
        return _as_data_set(opened, scans, boxes, out, split_by, rgb)
    if suffix == ".csv":
        return _as_table(opened, scans, boxes, out)
    if suffix in (".dcm", ".json") or source:
        if len(scans) > 1:
            remedy = "Give one, or add --coco for a data set" if suffix == ".json" else "Give one"
            raise InputError(f"A DICOM SEG or a COCO file holds one scan, and the keys name {len(scans):,}. {remedy}.")
        _as_coco(opened, scans[0], boxes, out) if suffix == ".json" and not source else _as_seg(scans[0], source, out)
    elif chosen == keys[:1] and suffix and not out.is_dir() and "{" not in str(out):
        nifti.export(scans[0], out, straighten=straighten)
    else:
        nifti.export_all(scans, nifti.export_paths(chosen, str(out)), straighten=straighten)
    for scan in scans if suffix not in (".dcm", ".json") else ():
        for note in nifti.export_notes(scan, straighten=straighten):
            warn(f"note: {note}")
    say(f"Wrote {out}." if len(scans) == 1 else f"Wrote {len(scans):,} scans to {out}.")


def _as_seg(scan: Any, source: Path | None, out: Path) -> None:
    from volgrid.ingest import export_seg

    if source is None or out.suffix.lower() != ".dcm":
        raise InputError("For DICOM SEG, end OUT in .dcm, and name the folder of the mask's images with --source.")
    numbers = export_seg(scan, source, out)
    if changed := [f"{value} is {number}" for value, number in numbers.items() if value != number]:
        warn(f"note: a SEG numbers its segments from 1, so label {', '.join(changed)}.")


def _as_table(store: Any, scans: list[Any], boxes: str | None, out: Path) -> None:
    import polars as pl

    from volgrid.lesions.exporting import table_of
    from volgrid.runs.display import write_csv

    table = pl.concat([table_of(store, scan, boxes) for scan in scans], how="diagonal")
    if out.exists():
        raise InputError(f"{out} exists, and somebody may have corrected it. Remove it, or give another name.")
    out.parent.mkdir(parents=True, exist_ok=True)
    write_csv(table, out)
    say(f"Wrote {table['x1'].count():,} boxes of {len(scans):,} scans to {out}.")


def _as_coco(store: Any, scan: Any, boxes: str | None, out: Path) -> None:
    from volgrid.lesions.exporting import marked_scan, write_scan

    count, frames = write_scan(marked_scan(store, scan, boxes), out)
    say(f"{count:,} boxes on {frames:,} frames.")


def _as_data_set(
    store: Any, scans: list[Any], boxes: str | None, out: Path, split_by: str | None, rgb: str | None
) -> None:
    from volgrid.data.splits import splits_for_export
    from volgrid.lesions.exporting import marked_scan, write_data_set

    colours = options.channels(rgb)
    if len(colours) not in (0, 3):
        raise InputError(f"--rgb names three sequences, such as T1,FLAIR,T1c; not {rgb!r}.")
    if masks := [scan.key for scan in scans if scan.kind == "mask"]:
        raise InputError(f"{masks[0]} is a mask. Name the images to show, as in '*/FLAIR', and the mask with --boxes.")
    marked = [marked_scan(store, scan, boxes) for scan in scans]
    splits, how = splits_for_export(store, scans, split_by)
    counts = write_data_set(store, marked, out, splits, colours)
    show_table(("split", "patients", "frames", "boxes"), [(name, *own) for name, own in counts.items()])
    say(f"Wrote a COCO data set to {out}. {how}")
