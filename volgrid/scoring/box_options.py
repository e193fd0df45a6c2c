"""The options of every suite that has boxes, and the dialect that a file's boxes are read in."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypedDict

import numpy as np

from volgrid.answers import DIALECTS, Dialect, get_dialect
from volgrid.answers.dialect import checked_size
from volgrid.answers.inference import AmbiguousDialectError, infer_dialect
from volgrid.asking.protocols import PUBLISHED
from volgrid.errors import InputError
from volgrid.scoring.options import flag
from volgrid.scoring.suite import Request
from volgrid.typed_sizes import parse_image_size

BY_LABEL_HELP = "Match only boxes with the same label."


class Matching(TypedDict):
    """The grader's options."""

    by_label: bool
    track_scores: bool
    gap: int


@dataclass(frozen=True)
class BoxOptions:
    dialect: str | Dialect | None = flag(
        None, "How the model writes boxes, such as tags or qwen3-vl. By default inferred.", "D"
    )
    image_size: tuple[float, ...] | None = flag(
        None, "For items without a size of their own.", "WxH[xD]", partial(parse_image_size, depth=True)
    )
    by_label: bool = flag(False, BY_LABEL_HELP)
    track_scores: bool = flag(False, "Add V-Score by track and by 3D box, and frame-range IoU.")
    gap: int = flag(0, "Frames that a track may skip.", "N", int)

    def __post_init__(self) -> None:
        if self.image_size is not None:
            ndim = 3 if np.size(self.image_size) == 3 else 2
            checked_size(self.image_size, DIALECTS["tags"].for_boxes(ndim))
        if self.gap < 0:
            raise InputError(f"--gap is a number of frames from 0, not {self.gap}.")

    @property
    def matching(self) -> Matching:
        return Matching(by_label=self.by_label, track_scores=self.track_scores, gap=self.gap)


def choose_dialect(
    request: Request, model: str, batches: Iterable[Sequence[str | None]], ndim: int = 2
) -> tuple[Dialect, list[str]]:
    """The dialect asked for, or that of the first batch of answers with boxes; and a note that says which."""
    named = request.options.dialect
    if not named and request.protocol != PUBLISHED:
        named = request.asked.get("dialect")
    if named:
        return get_dialect(named), []
    for texts in filter(None, batches):
        try:
            inferred = infer_dialect(texts, request.model or model)
        except AmbiguousDialectError as error:
            error.args = (f"{request.answers}: {error}",)
            raise
        if inferred:
            dialect, reason = inferred
            return dialect, [f"Boxes are read as {dialect.name}, from {reason}. --dialect overrides."]
    return DIALECTS["tags"].for_boxes(ndim), []
