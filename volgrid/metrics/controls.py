"""What a model that never sees the images would score: V-Score for boxes, and the commonest of closed answers.

The box controls are fitted to groups of items that ask for the same thing. Within a task, an item is grouped by the
first of these that another patient's item shares:

1. Its `sentence`.
2. Its label: that of its sentence's references, or else any reference label that stands in its `question`. In a box
   table that is scored with `--by label`, it is the item's own.
3. Naming nothing, as "Mark every abnormal finding" does.
4. Its task alone.

For AP and FROC, the constant box on a frame gets a confidence: how many references lie at that share of the depth,
relative to the most at any. For V-F1, it is given only where that confidence reaches 0.5.

- Controls are scored on a fixed random sample of at most 1,000 items for each score, and the table says how many. Those
  of a box set use all its sessions.
- Items are of one task if they have the same `dataset`, `level`, `task` and `change`. The controls of V-Score use only
  items that have a reference box.
- A control's box is scaled to each item's size and number of frames. Where those are unknown, no margin is given, since
  a blind model that knows them could beat the controls. Give them with `--store`, `--image-size` or the table's
  columns.
- Where nothing is named, the constant is fitted to the references that it is scored on, which favours it in a small
  run. For a sentence or a label, the patients are dealt into ten folds, and each fold's constant is fitted to the
  others.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from volgrid.geometry import Boxes
from volgrid.metrics.boxes.matching import Floats, Indices, best_pairs, spans
from volgrid.metrics.boxes.pairing import pair_up

_BANDS, _MOST_FRAMES = 16, 2_000
_FOLDS = 10
_NOTHING_NAMED, _WHOLE_TASK = "", None


class AskedItem(NamedTuple):
    """What decides an item's controls. `labels` are those of its references. `label` is one that it names."""

    task: Hashable
    patient: Hashable
    question: str | None = None
    sentence: str | None = None
    labels: Collection[str] = ()
    label: str | None = None


class ControlGroup(NamedTuple):
    """Controls are fitted to the `members`, and kept for those that `keep` them. The others have a narrower group.

    A group that names something may be small, so it has `folds`, as in `TaskBoxes`.
    """

    members: Indices
    keep: NDArray[np.bool_]
    folds: Indices | None


def control_groups(items: Sequence[AskedItem]) -> Iterator[ControlGroup]:
    """An item's group is of its task and its sentence; failing that, of its task and its label; or else of its task.

    A sentence or a label needs two patients to make a group. The items of a task that name nothing are a group too,
    since an answer about one organ is no fair guess at all of a scan's findings.
    """
    named = _named_labels(items)
    members = defaultdict[tuple[Hashable, Hashable], list[int]](list)
    choices = []
    for at, (item, labels) in enumerate(zip(items, named, strict=True)):
        names = [name for name in (item.sentence, labels) if name] or [_NOTHING_NAMED]
        groups = [(item.task, name) for name in (*names, _WHOLE_TASK)]  # the narrowest first
        choices.append(groups)
        for group in groups:
            members[group].append(at)

    patients = {group: list(dict.fromkeys(items[at].patient for at in rows)) for group, rows in members.items()}
    chosen = [next((group for group in groups if len(patients[group]) > 1), groups[-1]) for groups in choices]
    for group in dict.fromkeys(chosen):
        keep = [chosen[at] == group for at in members[group]]
        _, name = group
        fold_of = {patient: number % _FOLDS for number, patient in enumerate(patients[group])}
        folds = np.array([fold_of[items[at].patient] for at in members[group]]) if name else None
        yield ControlGroup(np.array(members[group], np.int64), np.array(keep), folds)


def _named_labels(items: Sequence[AskedItem]) -> list[frozenset[str]]:
    """For each item, the labels that its question gives away: its sentence's, or those that stand in its text."""
    known = {label.casefold() for item in items for label in item.labels if label}
    longest_first = sorted(known, key=len, reverse=True)
    any_label = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, longest_first))})(?!\w)")

    @cache
    def labels_in(question: str) -> frozenset[str]:
        return frozenset(any_label.findall(question.casefold())) if known else frozenset()

    def labels_of(item: AskedItem) -> frozenset[str]:
        if item.label:
            return frozenset([item.label.casefold()])
        if item.sentence:
            return frozenset(label.casefold() for label in item.labels if label)
        return labels_in(item.question or "")

    return list(map(labels_of, items))


def of_items(boxes: Boxes, items: Indices) -> Boxes:
    """The boxes of those items, which are in ascending order, with their place among them as `item`."""
    own = boxes[np.isin(np.asarray(boxes.item), items)]
    return own.replace(item=np.searchsorted(items, np.asarray(own.item)))


@dataclass(frozen=True, slots=True)
class TaskBoxes:
    """Items of one task. A box's `item` is its item's position.

    `sizes` has each item's width, height and number of frames, or NaN. Along an axis whose size every item gives,
    a blind answer keeps its place as a share of that size. With `folds`, which has a number for each item, an item's
    constant answer is fitted to the items of the other folds, and so never to its own reference.
    """

    truth: Boxes
    sizes: Floats
    by_label: bool = False
    folds: Indices | None = None

    def constant(self) -> Floats:
        """Each item's V-Score for the `constant_boxes`."""
        return self._v_scores(self.constant_boxes())

    def shuffled(self, predicted: Boxes, patients: Indices) -> Floats:
        """Each item's V-Score for the `shuffled_boxes`."""
        return self._v_scores(self.shuffled_boxes(predicted, patients))

    def constant_boxes(self) -> Boxes:
        """The references' median box with their commonest label, on every frame that V-Score counts."""
        item = np.asarray(self.truth.item)
        frames, which = np.unique(self.truth.frame, return_inverse=True)
        item, which = np.divmod(np.unique(item * len(frames) + which), len(frames))
        return self._fitted(lambda known: self._typical(known, item, frames[which]))

    def likely_boxes(self) -> Boxes:
        """That box in every item, for scores that count false boxes. On frames, its confidence is how many references
        lie at that depth, as a share of the most that lie at any."""
        return self._fitted(self._likely)

    def shuffled_boxes(self, predicted: Boxes, patients: Indices) -> Boxes:
        """Each item gets the answer to another, which is another patient's wherever that can be."""
        rng, count = np.random.default_rng(0), len(self.sizes)
        if count == 1:  # it would get its own
            return predicted[:0]
        order = np.lexsort((rng.random(count), rng.permutation(patients.max() + 1)[patients]))
        taker = np.empty(count, np.int64)
        taker[order] = np.roll(order, count // 2)
        given = np.asarray(predicted.item)
        corners = predicted.corners.reshape(len(given), -1 if len(given) else 2 * self.truth.ndim)
        dealt = predicted.replace(corners=corners * self._scale(taker[given]) / self._scale(given), item=taker[given])
        if not dealt.frame.any() or np.isnan(frames := self.sizes[:, 2]).any():
            return dealt
        stretch = frames[taker[given]] / frames[given]  # a frame goes to those whose middles it would cover
        first, stop = (np.ceil(edge * stretch - 0.5).astype(np.int64) for edge in (dealt.frame - 1, dealt.frame))
        counts = (stop - first) * (dealt.frame > 0)
        return dealt[np.repeat(np.arange(len(dealt)), counts)].replace(frame=spans(first + 1, counts))

    def _fitted(self, answer_from: Callable[[Boxes], Boxes]) -> Boxes:
        """`answer_from` takes the references that a control may know, and answers every item."""
        if self.folds is None:
            return answer_from(self.truth)
        parts = []
        for fold in np.unique(self.folds):
            known = self.truth[self.folds[np.asarray(self.truth.item)] != fold]
            if len(known):
                answers = answer_from(known)
                parts.append(answers[self.folds[np.asarray(answers.item)] == fold])
        return Boxes.concatenate(parts)

    def _likely(self, known: Boxes) -> Boxes:
        count, framed = len(self.sizes), known[known.frame > 0]
        if not len(framed):
            return self._typical(known, np.arange(count), np.zeros(count, np.int64)).replace(score=1.0)
        depths = self.sizes[:, 2] if np.isfinite(self.sizes[:, 2]).all() else np.full(count, framed.frame.max())
        depths = np.minimum(depths, _MOST_FRAMES).astype(np.int64)
        item, frames = np.repeat(np.arange(count), depths), spans(np.ones_like(depths), depths)

        def bands(items: Indices, frames: Indices) -> Indices:
            return np.minimum((frames - 0.5) / depths[items] * _BANDS, _BANDS - 1).astype(np.int64)

        references = np.bincount(bands(np.asarray(framed.item), framed.frame), minlength=_BANDS)
        shares = references / np.maximum(np.bincount(bands(item, frames), minlength=_BANDS), 1)
        return self._typical(known, item, frames).replace(score=shares[bands(item, frames)] / (shares.max() or 1))

    def _typical(self, truth: Boxes, items: Indices, frames: Indices) -> Boxes:
        typical = np.median(truth.corners / self._scale(np.asarray(truth.item)), axis=0)
        label = Counter(truth.label.tolist()).most_common(1)[0][0] if truth.label is not None else None
        return Boxes(typical * self._scale(items), items, frames, label)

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
