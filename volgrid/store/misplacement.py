"""How scans come to lie in the wrong place, and what a user is told to do about it."""

import numpy as np

from volgrid.geometry.grid import Grid

REGISTER = "Run `volgrid ingest --register` on the store."
DECIDE = "Settle it with `volgrid registration STORE --accept KEY` or --undo KEY, or give it a --transform."


def lost_header(mask: Grid, image: Grid) -> bool:
    """Whether a mask has its image's shape, but the affine that a file gets when it is saved without one."""
    if mask.shape != image.shape or mask.matches(image):
        return False
    return not mask.oriented or np.count_nonzero(mask.affine[:3]) == np.count_nonzero(mask.affine[:3, :3]) == 3


def lost_header_message(mask: str, image: str) -> str:
    return (
        f"{mask} has the shape of {image}, but its header was lost: it has no origin of its own. If it was drawn on "
        "those voxels, `volgrid ingest --copy-grid` gives it that scan's grid."
    )
