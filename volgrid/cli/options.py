"""Option values that several commands take."""

import re

from volgrid.errors import InputError


def image_size(text: str | None) -> tuple[int, int] | None:
    """ "320x256" as (width, height). One number is a square."""
    if text is None:
        return None
    if not (sides := re.fullmatch(r"\s*([1-9]\d{0,5})\s*(?:[x×,*]\s*([1-9]\d{0,5})\s*)?", text, re.IGNORECASE)):
        raise InputError(f"{text!r} is not an image size. Give the width and the height in pixels, as in 320x256.")
    return int(sides[1]), int(sides[2] or sides[1])
