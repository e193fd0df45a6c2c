"""A Python callable as the model."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from numpy.typing import ArrayLike

from volgrid.asking.clients import mask_answers
from volgrid.asking.clients.replies import Reply
from volgrid.asking.prompt import Prompt
from volgrid.errors import InputError
from volgrid.geometry import Boxes
from volgrid.progress import Advance

if TYPE_CHECKING:
    from volgrid.asking.turns import Turn

T = TypeVar("T")
R = TypeVar("R")

ModelFunction = Callable[[Prompt], str | Boxes | ArrayLike | None]
NO_WORDS = "no_words"
"""The `finish_reason` of boxes or masks that were given to a question that asks for words."""


@dataclass(frozen=True, slots=True)
class PythonModel:
    """`function` takes a `Prompt` and gives the answer's text, or `Boxes` or masks on its frames.

    volgrid cannot see a function change, so it keeps earlier answers only with `resume`, which promises that the
    name `model` still stands for the same weights and code.
    """

    function: ModelFunction
    model: str
    resume: bool = False
    url: ClassVar[str] = "python"

    @classmethod
    def of(cls, function: ModelFunction) -> "PythonModel":
        if not callable(function):
            raise InputError(f"The model is a Server, a LocalModel or a callable, not {function!r:.80}.")
        return cls(function, getattr(function, "__name__", type(function).__name__))

    def settings(self) -> dict[str, Any]:
        return {"model": self.model}


class PythonClient:
    """One request at a time, on the caller's thread. What the function raises is the caller's to see."""

    def __init__(self, model: PythonModel) -> None:
        self.server = model
        self.stopped = ""

    def __enter__(self) -> "PythonClient":
        return self

    def __exit__(self, *_: object) -> None:
        """There is nothing to close."""

    def each(self, work: Callable[[T], R], jobs: Sequence[T], advance: Advance | None = None) -> list[R]:
        results = []
        for job in jobs:
            results.append(work(job))
            if advance:
                advance(len(results), len(jobs))
        return results

    def call(self, turn: "Turn") -> Reply:
        start = time.monotonic()
        answer = self.server.function(turn.prompt)
        reply = self._reply(answer, turn)
        reply.seconds = round(time.monotonic() - start, 3)
        return reply

    def _reply(self, answer: object, turn: "Turn") -> Reply:
        if isinstance(answer, str | None):
            return Reply(answer or None, "stop")
        if not (isinstance(answer, Boxes) or mask_answers.are_masks(answer)):
            raise InputError(
                f"{self.server.model} returned {type(answer).__name__}. Return the answer as text, as volgrid.Boxes, "
                "or as masks of (frame, height, width)."
            )
        if turn.write_boxes is None:
            return Reply(None, NO_WORDS)
        if isinstance(answer, Boxes):
            self._require_confidences(answer)
            self._require_frames_of_one_series(answer, turn)
            return Reply(turn.write_boxes(answer), "stop")
        masks = mask_answers.checked_labels(answer, self._shown_size(turn))
        boxes = mask_answers.boxes_round(masks, turn.ndim)
        return Reply(turn.write_boxes(boxes), "stop", masks=mask_answers.packed(masks))

    def _shown_size(self, turn: "Turn") -> tuple[int, int, int]:
        """The width, the height and the number of frames, as they were sent."""
        if turn.view is None:
            raise InputError(f"{self.server.model} returned masks, but the item has no frames of one size. Give Boxes.")
        if not turn.prompt.images:
            return turn.view.volume_size
        height, width = turn.prompt.images[0].shape[:2]
        return width, height, len(turn.view)

    def _require_frames_of_one_series(self, boxes: Boxes, turn: "Turn") -> None:
        if len(turn.prompt.series_names) > 1 and turn.view and boxes.frame.max(initial=0) > len(turn.view):
            raise InputError(
                f"{self.server.model} gave a box the frame {boxes.frame.max()}, and each series has {len(turn.view)}. "
                "Count the frames within a series, as prompt.series has them."
            )

    def _require_confidences(self, boxes: Boxes) -> None:
        if boxes.score is None:
            return
        odd = boxes.score[(boxes.score < 0) | (boxes.score > 1)]
        if len(odd):
            raise InputError(
                f"{self.server.model} gave a box the score {odd[0]:g}. Give confidences from 0 to 1, as a sigmoid does."
            )
