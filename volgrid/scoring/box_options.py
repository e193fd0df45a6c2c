"""The options of every suite that has boxes, and the dialect that a file's boxes are read in."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from volgrid.answers import DIALECTS, Dialect, get_dialect
from volgrid.answers.dialect import checked_size
from volgrid.answers.inference import AmbiguousDialectError, infer_dialect
from volgrid.asking.protocols import PUBLISHED
from volgrid.scoring.suite import Request


@dataclass(frozen=True)
class BoxOptions:
    dialect: str | Dialect | None = None
    image_size: tuple[float, ...] | None = None
    by_label: bool = False
    track_scores: bool = False
    gap: int = 0

    def __post_init__(self) -> None:
        if self.image_size is not None:
            checked_size(self.image_size, DIALECTS["tags"].for_boxes(3 if np.size(self.image_size) == 3 else 2))

    @property
    def matching(self) -> dict[str, Any]:
        """The grader's options."""
        return {"by_label": self.by_label, "track_scores": self.track_scores, "gap": self.gap}


def choose_dialect(
    request: Request, model: str, batches: Iterable[Sequence[str | None]], ndim: int = 2
) -> tuple[Dialect, list[str]]:
    """The dialect asked for, or that of the first batch of answers with boxes; and a note that says which."""
    if named := request.options.dialect or (request.protocol != PUBLISHED and request.asked.get("dialect")):
        return get_dialect(named), []
    for texts in batches:
        try:
            if texts and (inferred := infer_dialect(texts, request.model or model)):
                return inferred[0], [f"Boxes are read as {inferred[0].name}, from {inferred[1]}. --dialect overrides."]
        except AmbiguousDialectError as error:
            error.args = (f"{request.answers}: {error}",)
            raise
    return DIALECTS["tags"].for_boxes(ndim), []
