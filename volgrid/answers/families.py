"""The model families, and how each writes boxes."""

import re
import warnings

from numpy.typing import ArrayLike

from volgrid.answers.dialect import Dialect
from volgrid.answers.scales import Resize, Scale
from volgrid.answers.status import MAX_ANSWER_BOXES, MAX_ANSWER_BYTES, Status
from volgrid.answers.syntaxes import (
    BBOX_2D,
    BBOX_3D,
    BBOXES,
    BBX_TAG,
    BEGIN_OF_BOX,
    BOX_2D,
    BOX_START,
    BOX_TAG,
    BX_START,
    DET,
    LOC,
    LOC_UNDERSCORE,
)
from volgrid.answers.writing import JsonList, Lines
from volgrid.errors import InputError
from volgrid.geometry.boxes import Boxes

_PIXELS, _THOUSANDTHS = Scale(decimals=2), Scale(1000)
_LIST = "[{}, {}, {}, {}]"
_QWEN2 = Lines("<|box_start|>({},{}),({},{})<|box_end|>", "<|object_ref_start|>{label}<|object_ref_end|>{box}")
_INTERNVL = Lines(f"<box>[{_LIST}]</box>", "<ref>{label}</ref>{box}")
_GLM = Lines("<|begin_of_box|>[[{},{},{},{}]]<|end_of_box|>")
_DEEPSEEK = Lines(f"<|det|>[{_LIST}]<|/det|>", "<|ref|>{label}<|/ref|>{box}")
_FLORENCE, _LLAVA = Lines("<loc_{}>" * 4, "{label}{box}"), Lines("[{:.2f}, {:.2f}, {:.2f}, {:.2f}]")
_QWEN, _MEDGEMMA = JsonList("bbox_2d"), JsonList("box_2d", "Final Answer: {}")
_M3D = Lines("<bx_start>[{}, {}, {}, {}, {}, {}]<bx_end>")
_BINS = Scale(1000, centred=True, rounding="down")

# Each dialect, and what its models' names look like without case or punctuation.
_FAMILIES = {
    Dialect("tags", "xywh", _PIXELS, (BBX_TAG,), Lines(f"<bbx>{_LIST}</bbx>"), "after"): "",
    Dialect("sft-json", "xywh", _PIXELS, (BBOXES,), JsonList("bbox", '{{"bboxes": {}}}')): "",
    Dialect("pixels", "xyxy", _PIXELS, (), Lines(_LIST), "after"): "",
    Dialect("qwen2-vl", "xyxy", _THOUSANDTHS, (BOX_START, BBOX_2D), _QWEN2, "before"): "qwen2?vl",
    Dialect("qwen2.5-vl", "xyxy", Scale(resize=Resize()), (BBOX_2D, BOX_START), _QWEN, "before"): "qwen25",
    Dialect("qwen3-vl", "xyxy", _THOUSANDTHS, (BBOX_2D, BOX_START), _QWEN, "before"): "qwen3",
    Dialect("gemini", "yxyx", _THOUSANDTHS, (BOX_2D,), JsonList("box_2d")): "gemini",
    Dialect("medgemma", "yxyx", Scale(1000, padded=True), (BOX_2D,), _MEDGEMMA): "medgemma",
    Dialect("internvl", "xyxy", Scale(1000, rounding="down"), (BOX_TAG,), _INTERNVL, "before"): "internvl",
    Dialect("paligemma", "yxyx", Scale(1024, written_span=1023), (LOC,), Lines("<loc{:04}>" * 4), "after"): "paligemma",
    Dialect("glm", "xyxy", _THOUSANDTHS, (BEGIN_OF_BOX, BOX_2D, BBOX_2D), _GLM, "after"): "glm",
    Dialect("deepseek-vl2", "xyxy", Scale(999), (DET,), _DEEPSEEK, "before"): "deepseek",
    Dialect("florence-2", "xyxy", _BINS, (LOC_UNDERSCORE,), _FLORENCE, "before"): "florence",
    Dialect("llava", "xyxy", Scale(1, padded=True, decimals=2), (), _LLAVA, "after"): "llava",
    Dialect("json-3d", "xyzxyz", _PIXELS, (BBOX_3D,), JsonList("bbox_3d")): "",
    Dialect("m3d", "zyxzyx", Scale(1, decimals=3, inclusive=True), (BX_START,), _M3D, "after"): "m3d",
}

DIALECTS = {dialect.name: dialect for dialect in _FAMILIES if dialect.ndim == 2}
VOLUME_DIALECTS = {dialect.name: dialect for dialect in _FAMILIES if dialect.ndim == 3}
_BY_NAME = DIALECTS | VOLUME_DIALECTS


def families_named_in(model: str) -> list[Dialect]:
    """The families that a model's name mentions."""
    plain = re.sub(r"[\W_]+", "", model.casefold())
    return [dialect for dialect, pattern in _FAMILIES.items() if pattern and re.search(pattern, plain)]


def get_dialect(name: str | Dialect) -> Dialect:
    """A dialect by its own name, or by that of a model in its family, such as "GLM-4.5V"."""
    if isinstance(name, Dialect):
        return name
    if dialect := _BY_NAME.get(name.strip().casefold().replace("_", "-")):
        return dialect
    if len(named := families_named_in(name)) == 1:
        return named[0]
    raise InputError(f"There is no dialect {name!r}. Choose from: {', '.join(_BY_NAME)}.")


def parse_boxes(text: str | None, dialect: str | Dialect = "tags", size: ArrayLike | None = None) -> Boxes:
    """The boxes in a model's answer, in pixels of an image of `size` (width, height), or for 3D boxes
    in voxels of a volume of (width, height, depth).

    `Dialect.read` also says whether the answer was read, refused, cut off and so on.
    """
    reading = get_dialect(dialect).read(text, size)
    if reading.status is Status.OVER_LIMIT:
        limits = f"{MAX_ANSWER_BOXES:,} boxes or {MAX_ANSWER_BYTES:,} bytes"
        warnings.warn(f"The answer is past the limit of {limits}, so no box was read. Split it.", stacklevel=2)
    return reading.boxes
