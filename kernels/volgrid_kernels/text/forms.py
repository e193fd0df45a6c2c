"""The ways in which four numbers are set off as a box, and what can go wrong in an answer. Both are bit flags."""

# Forms that say nothing about the model's family.
BARE = 1 << 0  # [a, b, c, d], in any brackets
POINTS = 1 << 1  # (a, b), (c, d)
BBOX = 1 << 2  # "bbox": [a, b, c, d] or bbox(a, b, c, d)
NAMED_CORNERS = 1 << 3  # x1, y1, x2, y2 or min_x, … as keys
NAMED_SIZE = 1 << 4  # x, y, width, height as keys
NEUTRAL = BARE | POINTS | BBOX | NAMED_CORNERS | NAMED_SIZE

BBOXES = 1 << 5  # "bbox" in a list named "bboxes"
BBX_TAG = 1 << 6  # <bbx> or <bbox>
BBOX_2D = 1 << 7
BOX_2D = 1 << 8
BOX_START = 1 << 9  # <|box_start|>
BOX_TAG = 1 << 10  # <box>
BEGIN_OF_BOX = 1 << 11  # <|begin_of_box|>
DET = 1 << 12  # <|det|>
LOC = 1 << 13  # <loc0128>
LOC_UNDERSCORE = 1 << 14  # <loc_128>
ANY = (1 << 15) - 1

CUT = 1 << 0  # the text ends inside a box or a list of them
BROKEN = 1 << 1  # a box was announced, and what followed was not four numbers
TOO_MANY = 1 << 2

LABEL_BEFORE, LABEL_KEYED, LABEL_AFTER = -1, 0, 1  # where a dialect puts a label that has no JSON key
