"""The markers by which a model announces a box. To add one, add it to `MARKED` and name it in a `Dialect`."""

from typing import NamedTuple


class Syntax(NamedTuple):
    """`marker` is a regular expression, in lower case, for what stands before the four numbers."""

    name: str
    marker: str = ""


BBOXES = Syntax('"bboxes" lists', r"bboxes\b")
BBX_TAG = Syntax("<bbx> tags", r"<bbo?x>")
BBOX_2D = Syntax('"bbox_2d" keys', r"bbox_2d")
BOX_2D = Syntax('"box_2d" keys', r"box_2d")
BOX_START = Syntax("<|box_start|> markers", r"<\|?box_start\|?>")
BOX_TAG = Syntax("<box> tags", r"<box>")
BEGIN_OF_BOX = Syntax("<|begin_of_box|> markers", r"<\|?begin_of_box\|?>")
DET = Syntax("<|det|> markers", r"<\|?det\|?>")
LOC = Syntax("<loc0000> tokens")
LOC_UNDERSCORE = Syntax("<loc_0> tokens")
PLAIN = Syntax("plain numbers", r"(?:bbox|bounding_box)\b(?!>)")
"""Says nothing about the model's family. Numbers with no marker at all are in this syntax too."""

BX_START = Syntax("<bx_start> markers", r"<bx_start>")
BBOX_3D = Syntax('"bbox_3d" keys', r"b?box_3d")

MARKED = (BBOXES, BBX_TAG, BBOX_2D, BOX_2D, BOX_START, BOX_TAG, BEGIN_OF_BOX, DET, LOC, LOC_UNDERSCORE)
"""Those of 2D boxes."""
