"""A Python callable as the model."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from volgrid.asking.clients.replies import Reply
from volgrid.asking.prompt import Prompt
from volgrid.errors import InputError
from volgrid.geometry import Boxes
from volgrid.progress import Advance

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True, slots=True)
class PythonModel:
    """`function` takes a `Prompt` and gives the answer's text or, where boxes are asked for, `Boxes` on its pictures.

    volgrid cannot see a function change, so it keeps earlier answers only with `resume`, which promises that the
    name `model` still stands for the same weights and code.
    """

    function: Callable[[Prompt], str | Boxes | None]
    model: str
    resume: bool = False
    url: ClassVar[str] = "python"

    @classmethod
    def of(cls, function: Callable[[Prompt], str | Boxes | None]) -> "PythonModel":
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

    def call(self, prompt: Prompt, write_boxes: Callable[[Boxes], str] | None) -> Reply:
        start = time.monotonic()
        answer = self.server.function(prompt)
        if isinstance(answer, Boxes) and write_boxes:
            self._require_confidences(answer)
            answer = write_boxes(answer)
        if not isinstance(answer, str | None):
            wanted = "text or as volgrid.Boxes" if write_boxes else "text, since this question asks for no boxes"
            raise InputError(f"{self.server.model} returned {type(answer).__name__}. Return the answer as {wanted}.")
        return Reply(answer or None, "stop", seconds=round(time.monotonic() - start, 3))

    def _require_confidences(self, boxes: Boxes) -> None:
        if boxes.score is None:
            return
        odd = boxes.score[(boxes.score < 0) | (boxes.score > 1)]
        if len(odd):
            raise InputError(
                f"{self.server.model} gave a box the score {odd[0]:g}. Give confidences from 0 to 1, as a sigmoid does."
            )
