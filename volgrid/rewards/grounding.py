"""V-F1 as a reward."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from volgrid.answers import Dialect
from volgrid.answers.dialect import checked_size
from volgrid.errors import InputError
from volgrid.geometry import Boxes
from volgrid.rewards.columns import completion_text, reference_boxes
from volgrid.scoring.box_grading import BoxItems, grade, read_answers


class GroundingReward:
    """2 × summed IoU / (reference + predicted boxes), with the completion read as `volgrid score` reads it.

    Saying that there is nothing earns 1 on a healthy scan. An empty, unreadable or refusing completion earns 0, and
    one that was cut off earns what its whole boxes do. `size` is the (width, height) of the frames shown, or
    for 3D boxes (width, height, depth). A dataset's own `size` and `dialect` columns, which `volgrid sft` writes,
    go before these. Where its column `change` is true, saying that nothing has changed is saying that there is nothing.
    With `by_label`, only equal labels match. Boxes inside `<think>` do not count.
    """

    def __init__(
        self, dialect: str | Dialect = "tags", size: tuple[int, ...] | None = None, *, by_label: bool = False
    ) -> None:
        self.dialect, self.size, self.by_label = Dialect.named(dialect), size, by_label
        self.__name__ = "grounding_reward"  # trainers log a reward under its function's name
        if size is not None:
            checked_size(size, _for_size(self.dialect, size))

    def __call__(
        self,
        completions: Sequence[Any],
        boxes: Sequence[Any] | None = None,
        size: Any = None,
        dialect: Sequence[str | None] | None = None,
        change: Sequence[bool | None] | None = None,
        **_: Any,
    ) -> list[float]:
        """As TRL and ms-swift call it, with the dataset's columns. Only a fault in a column raises."""
        if boxes is None or isinstance(completions, str):
            raise InputError("Give a list of completions, and each one's reference boxes in a dataset column `boxes`.")
        sizes = [None] * len(completions) if size is None else size
        if not len(completions) == len(boxes) == len(sizes):
            raise InputError(
                f"There are {len(completions)} completions, {len(boxes)} rows of boxes and {len(sizes)} sizes. "
                "Give one of each for every completion."
            )
        if not len(completions):
            return []
        families = {self.dialect if name is None else Dialect.named(name) for name in dialect or [None]}
        if len(families) > 1:
            raise InputError("The dataset's column `dialect` names several. Write all of a model's records in one.")
        family, rewards = families.pop(), np.zeros(len(completions))
        sizes = [self.size if own is None else own for own in sizes]
        kinds = [_for_size(family, own) for own in sizes]
        for kind in set(kinds):
            rows = [at for at, one in enumerate(kinds) if one is kind]
            texts, shown = [completion_text(completions[at]) for at in rows], [sizes[at] for at in rows]
            truth = reference_boxes(boxes, rows, kind.ndim)
            is_about_change = [] if change is None else [bool(change[at]) for at in rows]
            rewards[rows] = self._rewards(texts, truth, rows, shown, kind, is_about_change)
        return rewards.tolist()

    def _rewards(
        self,
        texts: list[str],
        truth: Boxes,
        rows: list[int],
        sizes: list[Any],
        family: Dialect,
        is_about_change: list[bool],
    ) -> Any:
        items = BoxItems(
            rows,
            truth,
            lambda box: f"Row {rows[np.asarray(truth.item)[box]]} of the reference boxes",
            np.array([checked_size(size, family) for size in sizes]),
            is_about_change=is_about_change,
        )
        return grade(items, read_answers(items, texts, family), by_label=self.by_label).evaluation.scores["v_f1"]

    def compute_score(
        self,
        data_source: Any,
        solution_str: Any,
        ground_truth: Any,
        extra_info: Mapping[str, Any] | None = None,
        **_: Any,
    ) -> float:
        """As verl calls it: `ground_truth` holds the boxes, and `extra_info` may hold the other columns."""
        extra = extra_info or {}
        columns = {name: [extra.get(name)] for name in ("size", "dialect", "change")}
        return self([solution_str], [ground_truth], **columns)[0]

    def __repr__(self) -> str:
        return f"GroundingReward({self.dialect.name!r}, size={self.size}, by_label={self.by_label})"


def _for_size(family: Dialect, size: Any) -> Dialect:
    return family.for_boxes(3) if np.size(size) == 3 else family
