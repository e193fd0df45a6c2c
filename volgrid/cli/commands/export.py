from pathlib import Path
from typing import Annotated, Any

import typer

from volgrid.cli.screen import say, warn
from volgrid.errors import InputError


def export(
    store: Annotated[str, typer.Argument(metavar="STORE")],
    key: Annotated[str, typer.Argument(metavar="KEY", help="SUBJECT/SESSION/SEQUENCE")],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="Ending in .nii.gz, .nii, .dcm or .json.")],
    aligned: Annotated[bool, typer.Option("--aligned", help="On the subject's reference grid.")] = False,
    source: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="For DICOM SEG, the series that the mask was drawn on.")
    ] = None,
) -> None:
    """Write a scan as NIfTI, a mask as DICOM SEG, or a scan's boxes as COCO on its frames."""
    import volgrid
    from volgrid.store import nifti
    from volgrid.store.keys import checked_key

    scan = volgrid.open(store)[checked_key(key, "KEY")]
    scan = scan.aligned if aligned else scan
    if out.suffix.lower() == ".dcm" or source:
        _as_seg(scan, source, out)
    elif out.suffix.lower() == ".json":
        _as_coco(scan, out)
    else:
        nifti.export(scan, out)
        if not scan.grid.oriented:
            warn(f"note: {key} has no orientation, so the sides that a viewer shows for it mean nothing.")
    say(f"Wrote {out}.")


def _as_seg(scan: Any, source: Path | None, out: Path) -> None:
    from volgrid.formats.scans.dicom_seg_export import write_seg
    from volgrid.ingest.walking import dicom_files
    from volgrid.store.values import whole_labels

    if source is None or not source.exists() or out.suffix.lower() != ".dcm":
        raise InputError("For DICOM SEG, end OUT in .dcm, and name the folder of the mask's images with --source.")
    if scan.kind != "mask" or scan.ndim != 3 or (labels := whole_labels(scan[...])) is None:
        raise InputError(f"{scan.key} is not a 3D mask of whole numbers, so it cannot be a DICOM SEG. Export NIfTI.")
    with dicom_files(source) as files:
        numbers = write_seg(labels, scan.grid, scan.names, files, out)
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
