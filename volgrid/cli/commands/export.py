from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from volgrid.cli import options
from volgrid.cli.screen import say, show_table, warn
from volgrid.errors import InputError
from volgrid.failures import Failures

if TYPE_CHECKING:
    from volgrid.store import Scan, Store
    from volgrid.store.subset import Subset


def export(
    store: Annotated[str, typer.Argument(metavar="STORE")],
    *,
    keys: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="KEY...",
            help="Scans, sessions, subjects, patterns such as '*/T1', or box sets as in '*:fcos'. "
            "Without any, all the scans of --subjects and --where.",
        ),
    ] = None,
    out: Annotated[
        Path,
        typer.Argument(
            metavar="OUT", help="Ending in .nii.gz, .nii, .dcm, .json or .csv, or a folder. May hold {subject}."
        ),
    ],
    subjects: options.Subjects = None,
    where: options.Where = None,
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
    force: options.Force = False,
) -> None:
    """Write scans as NIfTI, a mask as DICOM SEG, or boxes as a table or as COCO."""
    import volgrid
    from volgrid.store.nifti import scans_to_export

    opened = volgrid.open(store)
    subset = options.subset(subjects, where)
    failures = Failures()
    if keys:
        chosen, boxes = _chosen(opened, keys, boxes, failures)
        if subset:
            chosen = _selected(opened, chosen, subset, failures)
    else:
        _require_output(opened, out, subset)
        chosen = subset.require_keys(opened)
    is_one_case = len(chosen) == 1 and not failures.errors
    suffix = out.suffix.lower()
    if (split_by or rgb) and not coco:
        raise InputError("--split-by and --rgb are for a COCO data set. Add --coco.")
    if boxes and not (coco or suffix in (".csv", ".json")):
        raise InputError("Boxes are written as a table or as COCO. End OUT in .csv or .json, or add --coco.")
    if aligned and (coco or suffix == ".csv"):
        raise InputError("A table or a data set of boxes is in the scans' own voxels. Leave out --aligned.")
    scans = scans_to_export(opened, chosen, failures, aligned=aligned)
    if coco:
        _as_data_set(opened, scans, boxes, out, split_by, rgb, failures, force)
    elif suffix == ".csv":
        _as_table(opened, scans, boxes, out, failures, force)
    elif suffix in (".dcm", ".json") or source:
        failures.raise_first()
        if len(scans) > 1:
            remedy = "Give one, or add --coco for a data set" if suffix == ".json" else "Give one"
            raise InputError(f"A DICOM SEG or a COCO file holds one scan, and the keys name {len(scans):,}. {remedy}.")
        if suffix == ".json" and not source:
            _as_coco(opened, scans[0], boxes, out, force)
        else:
            _as_seg(scans[0], source, out, force)
        say(f"Wrote {out}.")
    else:
        _as_nifti(scans, _nifti_paths(keys or [], chosen, out), out, failures, straighten, force)
    if is_one_case:
        failures.raise_first()
    failures.raise_all()


def _chosen(store: "Store", names: list[str], boxes: str | None, failures: Failures) -> tuple[list[str], str | None]:
    """The keys that the names stand for, and the box set that they or --boxes name."""
    from volgrid.store.keys import SET_MARK

    are_box_sets = any(SET_MARK in name for name in names)
    keys: list[str] = []
    set_names = {boxes} if boxes else set()
    for name in names:
        with failures.case(name):
            if are_box_sets:
                sets = store.matching_box_sets(name, failures=failures)
                keys += [key for key, _ in sets]
                set_names.add(sets[0][1])
            else:
                keys += store.matching(name)
    if not keys:
        failures.raise_first()
    if len(set_names) > 1:
        raise InputError(f"One export holds one box set, and these are {' and '.join(sorted(set_names))}. Give one.")
    return list(dict.fromkeys(keys)), next(iter(set_names), None)


def _selected(store: "Store", keys: list[str], subset: "Subset", failures: Failures) -> list[str]:
    """Those of the keys that are in the subset. A damaged scan outside it is no failure of this export."""
    selected = set(subset.keys(store))
    for key in (failures.errors.keys() & set(store)) - selected:
        del failures.errors[key]
    if selected.isdisjoint(keys):
        given = "--where" if subset.subjects is None else "--subjects and --where"
        raise InputError(f"No scan among those keys meets {given}. `volgrid ls --meta` shows the metadata.")
    return sorted(selected.intersection(keys))


def _require_output(store: "Store", out: Path, subset: "Subset") -> None:
    """With one argument after the store, either KEY or OUT is missing. A key must not be taken for a folder."""
    from volgrid.store.keys import SET_MARK, subject_of
    from volgrid.store.subset import is_pattern

    name = str(out)
    if not subset:
        raise InputError("Give the keys to export and then OUT, or give OUT with --subjects or --where.")
    if SET_MARK in name or is_pattern(name) or subject_of(name) in store.subjects:
        raise InputError(f"{name} looks like a key. Add OUT after it or, if it is OUT, put the key '*' before it.")


def _nifti_paths(names: list[str], chosen: list[str], out: Path) -> dict[str, Path]:
    from volgrid.store.nifti import export_paths

    if chosen == names and len(chosen) == 1 and out.suffix and not out.is_dir() and "{" not in str(out):
        return {chosen[0]: out}
    return export_paths(chosen, str(out))


def _as_nifti(
    scans: list["Scan"], paths: dict[str, Path], out: Path, failures: Failures, straighten: bool, force: bool
) -> None:
    from volgrid.store import nifti

    written = nifti.export_all(scans, paths, failures, straighten=straighten, force=force)
    for scan in written:
        for note in nifti.export_notes(scan, straighten=straighten):
            warn(f"note: {note}")
    if written:
        say(f"Wrote {out}." if len(paths) == 1 else f"Wrote {len(written):,} scans to {out}.")


def _as_seg(scan: "Scan", source: Path | None, out: Path, force: bool) -> None:
    from volgrid.ingest import export_seg

    if source is None or out.suffix.lower() != ".dcm":
        raise InputError("For DICOM SEG, end OUT in .dcm, and name the folder of the mask's images with --source.")
    numbers = export_seg(scan, source, out, force=force)
    if changed := [f"{value} is {number}" for value, number in numbers.items() if value != number]:
        warn(f"note: a SEG numbers its segments from 1, so label {', '.join(changed)}.")


def _as_table(
    store: "Store", scans: list["Scan"], boxes: str | None, out: Path, failures: Failures, force: bool
) -> None:
    import polars as pl

    from volgrid.lesions.exporting import table_of
    from volgrid.outputs import replacing_file
    from volgrid.runs.display import write_csv

    tables = []
    for scan in scans:
        with failures.case(scan.key):
            tables.append(table_of(store, scan, boxes))
    if not tables:
        failures.raise_first()
    table = pl.concat(tables, how="diagonal")
    with replacing_file(out, "export", force=force) as draft:
        write_csv(table, draft)
    say(f"Wrote {table['x1'].count():,} boxes of {len(tables):,} scans to {out}.")


def _as_coco(store: "Store", scan: "Scan", boxes: str | None, out: Path, force: bool) -> None:
    from volgrid.lesions.exporting import marked_scan, write_scan

    count, frames = write_scan(marked_scan(store, scan, boxes), out, force=force)
    say(f"{count:,} boxes on {frames:,} frames.")


def _as_data_set(
    store: "Store",
    scans: list["Scan"],
    boxes: str | None,
    out: Path,
    split_by: str | None,
    rgb: str | None,
    failures: Failures,
    force: bool,
) -> None:
    from volgrid.data.splits import splits_for_export
    from volgrid.lesions.exporting import marked_scan, write_data_set
    from volgrid.store.keys import subject_of

    colours = options.channels(rgb)
    if len(colours) not in (0, 3):
        raise InputError(f"--rgb names three sequences, such as T1,FLAIR,T1c; not {rgb!r}.")
    if masks := [scan.key for scan in scans if scan.kind == "mask"]:
        raise InputError(f"{masks[0]} is a mask. Name the images to show, as in '*/FLAIR', and the mask with --boxes.")
    marked = []
    for scan in scans:
        with failures.case(scan.key):
            marked.append(marked_scan(store, scan, boxes))
    if not marked:
        failures.raise_first()
    splits, how = splits_for_export(store, scans, split_by, failures)
    marked = [one for one in marked if subject_of(one.scan.key) in splits]
    counts = write_data_set(store, marked, out, splits, colours, failures, force=force)
    if not counts:
        failures.raise_first()
    show_table(("split", "patients", "frames", "boxes"), [(name, *own) for name, own in counts.items()])
    say(f"Wrote a COCO data set to {out}. {how}")
