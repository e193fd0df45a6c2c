"""Grounding scores over many batches, and over the ranks of a distributed job."""

import sys
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from volgrid.errors import InputError
from volgrid.geometry import Boxes
from volgrid.metrics.boxes.evaluation import Tally, evaluate


class Accumulator:
    """`update` with each batch, then `compute`: the result is `evaluate(...).summary()` of all batches together.

    An item's boxes must come in one batch. Each batch's items are new ones, even where their ids repeat, so ids
    may simply count within the batch. With `distinct=True` an id counts once however often it comes, as
    `DistributedSampler`'s padding needs; the boxes are then kept until `compute`.
    """

    def __init__(
        self, *, by_label: bool = False, track_scores: bool = False, gap: int = 0, distinct: bool = False
    ) -> None:
        self._options: dict[str, Any] = {"by_label": by_label, "track_scores": track_scores, "gap": gap}
        self._distinct = distinct
        self.reset()

    def reset(self) -> None:
        self._tally = Tally()
        self._batches: list[tuple[Boxes, Boxes, list[Any]]] = []

    def update(self, truth: Boxes, predicted: Boxes, items: ArrayLike | None = None) -> None:
        """Add one item, or a batch with the ids of all its `items`. One with no box on either side counts too."""
        batch = evaluate(truth, predicted, items, **self._options)
        if items is None and len(batch.items) > 1:
            raise InputError(
                "Give the ids of all the batch's items as items=. Its boxes cannot tell of an item that has none."
            )
        if items is None and not len(batch.items):
            if self._distinct:
                raise InputError("This item has no box to tell its id, which distinct=True needs. Give it as items=.")
            batch = evaluate(truth, predicted, [0], **self._options)
        if self._distinct:
            truth, predicted = (side.boxes[np.arange(len(side.boxes))] for side in (batch.truth, batch.predicted))
            self._batches.append((truth, predicted, batch.items.tolist()))  # copies: a loop may reuse its buffers
        else:
            self._tally.add(batch.tally)

    def merge(self, other: "Accumulator") -> "Accumulator":
        """Add all that another accumulator has seen, and return this one."""
        if (self._options, self._distinct) != (other._options, other._distinct):
            raise InputError("These accumulators have different settings. Construct them with the same arguments.")
        self._tally.add(other._tally)
        self._batches += other._batches
        return self

    def compute(self, *, sync: bool = True) -> dict[str, Any]:
        """The summary so far. Under `torch.distributed` it covers all ranks and all must call it, unless not `sync`."""
        everyone = [self]
        distributed = sys.modules.get("torch.distributed")
        if sync and distributed and distributed.is_available() and distributed.is_initialized():
            everyone *= distributed.get_world_size()
            distributed.all_gather_object(everyone, self)
        total, seen = Tally(), set[Any]()
        for rank in everyone:
            total.add(rank._tally)
            for truth, predicted, items in rank._batches:
                new = {item: position for position, item in enumerate(items) if item not in seen}
                seen.update(new)
                total.add(evaluate(truth, predicted, np.array([*new.values()], np.int64), **self._options).tally)
        return total.summary()
