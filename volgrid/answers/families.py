"""The model families, and how each writes boxes."""

from volgrid.answers.convention import Convention
from volgrid.answers.scales import Resize, Scale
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

# Each family, and what its models' names look like without case or punctuation.
FAMILIES = {
    Convention("tags", "xywh", _PIXELS, (BBX_TAG,), Lines(f"<bbx>{_LIST}</bbx>"), "after"): "",
    Convention("sft-json", "xywh", _PIXELS, (BBOXES,), JsonList("bbox", '{{"bboxes": {}}}')): "",
    Convention("pixels", "xyxy", _PIXELS, (), Lines(_LIST), "after"): "",
    Convention("qwen2-vl", "xyxy", _THOUSANDTHS, (BOX_START, BBOX_2D), _QWEN2, "before"): "qwen2?vl",
    Convention("qwen2.5-vl", "xyxy", Scale(resize=Resize()), (BBOX_2D, BOX_START), _QWEN, "before"): "qwen25",
    Convention("qwen3-vl", "xyxy", _THOUSANDTHS, (BBOX_2D, BOX_START), _QWEN, "before"): "qwen3",
    Convention("gemini", "yxyx", _THOUSANDTHS, (BOX_2D,), JsonList("box_2d")): "gemini",
    Convention("medgemma", "yxyx", Scale(1000, padded=True), (BOX_2D,), _MEDGEMMA): "medgemma",
    Convention("internvl", "xyxy", Scale(1000, rounding="down"), (BOX_TAG,), _INTERNVL, "before"): "internvl",
    Convention(
        "paligemma", "yxyx", Scale(1024, written_span=1023), (LOC,), Lines("<loc{:04}>" * 4), "after"
    ): "paligemma",
    Convention("glm", "xyxy", _THOUSANDTHS, (BEGIN_OF_BOX, BOX_2D, BBOX_2D), _GLM, "after"): "glm",
    Convention("deepseek-vl2", "xyxy", Scale(999), (DET,), _DEEPSEEK, "before"): "deepseek",
    Convention("florence-2", "xyxy", _BINS, (LOC_UNDERSCORE,), _FLORENCE, "before"): "florence",
    Convention("llava", "xyxy", Scale(1, padded=True, decimals=2), (), _LLAVA, "after"): "llava",
    Convention("json-3d", "xyzxyz", _PIXELS, (BBOX_3D,), JsonList("bbox_3d")): "",
    Convention("m3d", "zyxzyx", Scale(1, decimals=3, inclusive=True), (BX_START,), _M3D, "after"): "m3d",
}
