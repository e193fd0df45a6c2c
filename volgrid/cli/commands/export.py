from pathlib import Path
from typing import Annotated

import typer

from volgrid.cli.screen import say, warn


def export(
    store: Annotated[str, typer.Argument(metavar="STORE")],
    key: Annotated[str, typer.Argument(metavar="KEY", help="SUBJECT/SESSION/SEQUENCE")],
    out: Annotated[Path, typer.Argument(metavar="OUT.nii.gz")],
    aligned: Annotated[bool, typer.Option("--aligned", help="On the subject's reference grid.")] = False,
) -> None:
    """Write a scan as NIfTI, with its source's voxels, scaling and affine."""
    import volgrid
    from volgrid.store import nifti
    from volgrid.store.keys import checked_key

    scan = volgrid.open(store)[checked_key(key, "KEY")]
    nifti.export(scan.aligned if aligned else scan, out)
    if not scan.grid.oriented:
        warn(f"note: {key} has no orientation, so the sides that a viewer shows for it mean nothing.")
    say(f"Wrote {out}.")
