"""The model families, and how each writes boxes."""

import re

from numpy.typing import ArrayLike

from volgrid.answers.dialect import Dialect
from volgrid.answers.scales import Resize, Scale
from volgrid.answers.writing import JsonList, Lines
from volgrid.errors import InputError
from volgrid.geometry.boxes import Boxes
from volgrid_kernels.text import forms
from volgrid_kernels.text.forms import LABEL_AFTER, LABEL_BEFORE

_PIXELS, _THOUSANDTHS = Scale(decimals=2), Scale(1000)
_LIST = "[{}, {}, {}, {}]"
_QWEN2 = Lines("<|box_start|>({},{}),({},{})<|box_end|>", "<|object_ref_start|>{label}<|object_ref_end|>{box}")

# Each dialect, and what its models' names look like without case or punctuation.
_FAMILIES = {
    Dialect("tags", "xywh", _PIXELS, forms.BBX_TAG, Lines(f"<bbx>{_LIST}</bbx>"), label_side=LABEL_AFTER): "",
    Dialect("sft-json", "xywh", _PIXELS, forms.BBOXES, JsonList("bbox", '{{"bboxes": {}}}')): "",
    Dialect("pixels", "xyxy", _PIXELS, 0, Lines(_LIST), label_side=LABEL_AFTER): "",
    Dialect("qwen2-vl", "xyxy", _THOUSANDTHS, forms.BOX_START, _QWEN2, forms.BBOX_2D, LABEL_BEFORE): "qwen2?vl",
    Dialect(
        "qwen2.5-vl", "xyxy", Scale(resize=Resize()), forms.BBOX_2D, JsonList("bbox_2d"), forms.BOX_START, LABEL_BEFORE
    ): "qwen25",
    Dialect(
        "qwen3-vl", "xyxy", _THOUSANDTHS, forms.BBOX_2D, JsonList("bbox_2d"), forms.BOX_START, LABEL_BEFORE
    ): "qwen3",
    Dialect("gemini", "yxyx", _THOUSANDTHS, forms.BOX_2D, JsonList("box_2d")): "gemini",
    Dialect(
        "medgemma", "yxyx", Scale(1000, padded=True), forms.BOX_2D, JsonList("box_2d", "Final Answer: {}")
    ): "medgemma",
    Dialect(
        "internvl",
        "xyxy",
        Scale(1000, rounding="down"),
        forms.BOX_TAG,
        Lines(f"<box>[{_LIST}]</box>", "<ref>{label}</ref>{box}"),
        label_side=LABEL_BEFORE,
    ): "internvl",
    Dialect(
        "paligemma", "yxyx", Scale(1024, written_span=1023), forms.LOC, Lines("<loc{:04}>" * 4), label_side=LABEL_AFTER
    ): "paligemma",
    Dialect(
        "glm",
        "xyxy",
        _THOUSANDTHS,
        forms.BEGIN_OF_BOX,
        Lines("<|begin_of_box|>[[{},{},{},{}]]<|end_of_box|>"),
        forms.BOX_2D | forms.BBOX_2D,
        LABEL_AFTER,
    ): "glm",
    Dialect(
        "deepseek-vl2",
        "xyxy",
        Scale(999),
        forms.DET,
        Lines(f"<|det|>[{_LIST}]<|/det|>", "<|ref|>{label}<|/ref|>{box}"),
        label_side=LABEL_BEFORE,
    ): "deepseek",
    Dialect(
        "florence-2",
        "xyxy",
        Scale(1000, centred=True, rounding="down"),
        forms.LOC_UNDERSCORE,
        Lines("<loc_{}>" * 4, "{label}{box}"),
        label_side=LABEL_BEFORE,
    ): "florence",
    Dialect(
        "llava", "xyxy", Scale(1, padded=True, decimals=2), 0, Lines("[{:.2f}, {:.2f}, {:.2f}, {:.2f}]"), 0, LABEL_AFTER
    ): "llava",
}

DIALECTS = {dialect.name: dialect for dialect in _FAMILIES}


def families_named_in(model: str) -> list[Dialect]:
    """The families that a model's name mentions."""
    plain = re.sub(r"[\W_]+", "", model.casefold())
    return [dialect for dialect, pattern in _FAMILIES.items() if pattern and re.search(pattern, plain)]


def get_dialect(name: str | Dialect) -> Dialect:
    """A dialect by its own name, or by that of a model in its family, such as "GLM-4.5V"."""
    if isinstance(name, Dialect):
        return name
    if dialect := DIALECTS.get(name.strip().casefold().replace("_", "-")):
        return dialect
    if len(named := families_named_in(name)) == 1:
        return named[0]
    raise InputError(f"There is no dialect {name!r}. Choose from: {', '.join(DIALECTS)}.")


def parse_boxes(text: str | None, dialect: str | Dialect = "tags", size: ArrayLike | None = None) -> Boxes:
    """The boxes in a model's answer, in pixels of an image of `size` (width, height).

    `Dialect.read` also says whether the answer was read, refused, cut off and so on.
    """
    return get_dialect(dialect).read(text, size).boxes
