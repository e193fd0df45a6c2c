"""An image's size and a voxel's spacing, as people type them on the command line."""

import re

from volgrid.errors import InputError

SPACING_HELP = "Of files without an orientation, in mm, such as 5,1,1."
TRUST_HELP = "What to follow in a NIfTI header that contradicts itself, or spm for Analyze."


def parse_spacing(text: str) -> tuple[float, float, float]:
    try:
        slices, rows, columns = map(float, re.split(r"[,x×]", text))
    except ValueError:
        raise InputError(
            f"--spacing is three lengths in mm, for slices, rows and columns, such as 5,1,1; not {text!r}."
        ) from None
    return slices, rows, columns


def parse_image_size(text: str, *, depth: bool = False) -> tuple[int, ...]:
    """Reads 320x256 as (width, height), with a third number where a `depth` is allowed. One number is a square."""
    sides = re.split(r"\s*[x×,*]\s*", text.strip(), flags=re.IGNORECASE)
    most_sides = 3 if depth else 2
    if len(sides) > most_sides or not all(re.fullmatch(r"[1-9]\d{0,5}", side) for side in sides):
        raise InputError(f"{text!r} is not an image size. Give the width and the height in pixels, as in 320x256.")
    if len(sides) == 1:
        sides = [sides[0], sides[0]]
    return tuple(map(int, sides))
