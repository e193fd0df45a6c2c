"""What a model that never sees the images would score: V-Score for boxes, and the commonest of closed answers."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from volgrid.geometry import Boxes
from volgrid.metrics.boxes.matching import Floats, Indices, best_pairs, spans
from volgrid.metrics.boxes.pairing import pair_up


@dataclass(frozen=True, slots=True)
class Task:
    """Items of one task, each with reference boxes. A box's `item` is its item's position.

    `sizes` has each item's width, height and number of frames, or NaN. Along an axis whose size every item gives,
    a blind answer keeps its place as a share of that size.
    """

    truth: Boxes
    sizes: Floats
    by_label: bool = False

    def constant(self) -> Floats:
        """Each item's V-Score for the references' median box, on every frame and with their commonest label."""
        truth, item = self.truth, np.asarray(self.truth.item)
        typical = np.median(truth.corners / self._scale(item), axis=0)
        frames, which = np.unique(truth.frame, return_inverse=True)  # V-Score does not count a box on another frame
        item, which = np.divmod(np.unique(item * len(frames) + which), len(frames))
        label = Counter(truth.label.tolist()).most_common(1)[0][0] if truth.label is not None else None
        return self._v_scores(Boxes(typical * self._scale(item), item, frames[which], label))

    def shuffled(self, predicted: Boxes, patients: Indices) -> Floats:
        """Each item's V-Score for the answer to another, which is another patient's wherever that can be."""
        rng, count = np.random.default_rng(0), len(self.sizes)
        order = np.lexsort((rng.random(count), rng.permutation(patients.max() + 1)[patients]))
        taker = np.empty(count, np.int64)
        taker[order] = np.roll(order, max(count // 2, 1))
        given = np.asarray(predicted.item)
        corners = predicted.corners.reshape(len(given), -1 if len(given) else 2 * self.truth.ndim)
        dealt = predicted.replace(corners=corners * self._scale(taker[given]) / self._scale(given), item=taker[given])
        if not dealt.frame.any() or np.isnan(frames := self.sizes[:, 2]).any():
            return self._v_scores(dealt)
        stretch = frames[taker[given]] / frames[given]  # a frame goes to those whose middles it would cover
        first, stop = (np.ceil(edge * stretch - 0.5).astype(np.int64) for edge in (dealt.frame - 1, dealt.frame))
        counts = (stop - first) * (dealt.frame > 0)
        return self._v_scores(dealt[np.repeat(np.arange(len(dealt)), counts)].replace(frame=spans(first + 1, counts)))

    def _scale(self, items: Indices) -> Floats:
        known = np.where(np.isnan(self.sizes).any(axis=0), 1, self.sizes)
        return np.tile(known[items, : self.truth.ndim], 2)

    def _v_scores(self, predicted: Boxes) -> Floats:
        pairing = pair_up(self.truth, predicted, np.arange(len(self.sizes)), self.by_label)
        _, iou = best_pairs(pairing, wildcard=not self.by_label)
        return np.bincount(np.asarray(pairing.truth.boxes.item), iou, len(self.sizes)) / pairing.truth.counts


def commonest(kinds: Sequence[Hashable], answers: Sequence[Sequence[str]]) -> NDArray[np.float64]:
    """Each question's mark for the commonest right answer of its kind. An answer is a set of choices, marked by F1."""
    asked = list(zip(kinds, map(frozenset, answers), strict=True))
    usual = {kind: answer for (kind, answer), _ in reversed(Counter(asked).most_common())}
    return np.array([2 * len(right & usual[kind]) / (len(right) + len(usual[kind])) for kind, right in asked])
