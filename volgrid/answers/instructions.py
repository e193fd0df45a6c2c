"""How to write a box in a dialect, in words that a model is told."""

from volgrid.answers.dialect import Dialect

_ORDERS = {
    "xyxy": "left, top, right, bottom",
    "yxyx": "top, left, bottom, right",
    "xywh": "left, top, width, height",
    "xyzxyz": "the column, row and slice at which it starts, and then those at which it ends",
    "zyxzyx": "the slice, row and column of its first voxel, and then those of its last",
}


def box_rule(dialect: Dialect, size: tuple[int, ...]) -> str:
    """The order and the scale of a box's numbers, on an image that is sent at `size`."""
    scale = dialect.scale
    if dialect.ndim == 3:
        units = "each divided by the volume's size" if scale.span else "as edges: the first slice runs from 0 to 1"
    elif scale.span is not None:
        last = (scale.written_span or scale.span) - scale.centred
        units = f"from 0 at the image's top left corner to {last:g} at its bottom right"
    elif scale.resize is not None and (seen := scale.resize(*size)) != tuple(size):
        units = f"in pixels from the top left corner of the image resized to {seen[0]}×{seen[1]}"
    else:
        units = "in pixels from the image's top left corner"
    return f"Its numbers are {_ORDERS[dialect.order]}, {units}."
