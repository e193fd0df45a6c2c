from pathlib import Path
from typing import Annotated, Any

import typer

from volgrid.cli.screen import say, warn
from volgrid.errors import InputError


def export(
    store: Annotated[str, typer.Argument(metavar="STORE")],
    keys: Annotated[
        list[str], typer.Argument(metavar="KEY...", help="Scans, sessions, subjects, or patterns such as '*/T1'.")
    ],
    out: Annotated[
        Path,
        typer.Argument(metavar="OUT", help="Ending in .nii.gz, .nii, .dcm or .json, or a folder. May hold {subject}."),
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
) -> None:
    """Write scans as NIfTI, a mask as DICOM SEG, or a scan's boxes as COCO on its frames."""
    import volgrid
    from volgrid.store import nifti
    from volgrid.store.metadata import conditions

    opened = volgrid.open(store)
    chosen = opened.matching(*keys)
    if where and not (chosen := sorted(set(chosen) & set(opened.select(**conditions(where))))):
        raise InputError("No scan among those keys meets --where. `volgrid ls --meta` shows the metadata.")
    scans = [opened[key].aligned if aligned else opened[key] for key in chosen]
    if (suffix := out.suffix.lower()) in (".dcm", ".json") or source:
        if len(scans) > 1:
            raise InputError(f"A DICOM SEG or a COCO file holds one scan, and the keys name {len(scans):,}. Give one.")
        _as_coco(scans[0], out) if suffix == ".json" and not source else _as_seg(scans[0], source, out)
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


def _as_coco(scan: Any, out: Path) -> None:
    """On the frames of a render in the same folder, or else on new ones."""
    from volgrid import View, render
    from volgrid.formats import coco

    if not scan.reviewed:
        raise InputError(
            f"{scan.key} has no annotations. Add some with `volgrid ingest --annotations` or --boxes-from."
        )
    if (saved := out.parent / "view.json").exists():
        view, frames = coco.read_view(saved), sorted(out.parent.glob("*_[0-9][0-9][0-9]*.png"))
        if not view.grid.matches(scan.grid) or len(frames) != len(view):
            raise InputError(f"{out.parent} holds other frames than one render of {scan.key}. Choose another folder.")
    else:
        frames = render.write(scan, view := View.of(scan.grid), out.parent)
    count = coco.write_coco(out, scan.key, view, frames, scan.boxes)
    say(f"{count:,} boxes on {len(frames):,} frames.")
