"""Every grounding score of a batch of items, from one pairing of its boxes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from volgrid.errors import InputError
from volgrid.geometry import Boxes, View
from volgrid.metrics.boxes.causes import UNKNOWN_MIRROR, find_causes, mirror_of
from volgrid.metrics.boxes.curves import Curve
from volgrid.metrics.boxes.failures import Failures, count_causes, summarise_failures
from volgrid.metrics.boxes.matching import best_pairs
from volgrid.metrics.boxes.pairing import PairedSide, Pairing, label_numbers, pair_up
from volgrid.metrics.boxes.vscore import share
from volgrid.metrics.scores import FROC_RATES, THRESHOLDS


@dataclass(slots=True)
class Tally:
    """What can be added up across batches. Each score has its sum and the number of items that have it."""

    items: int = 0
    sums: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    failures: Failures = field(default_factory=Counter)
    curves: dict[Any, Curve] = field(default_factory=dict)  # by label, or one under None
    unscored: int = 0  # predicted boxes without a confidence
    has_scores: bool = False  # the predictions have a column of confidences, though it may be empty

    def add(self, other: "Tally") -> None:
        self.items += other.items
        self.unscored += other.unscored
        self.has_scores |= other.has_scores
        self.failures.update(other.failures)
        for name, pair in other.sums.items():
            self.sums[name] = self.sums.get(name, 0) + pair
        for label, curve in other.curves.items():
            self.curves[label] = self.curves[label] + curve if label in self.curves else curve

    def means(self) -> dict[str, float]:
        return {name: float(total / count) if count else np.nan for name, (total, count) in self.sums.items()}

    def ranking(self) -> dict[str, Any]:
        """AP and FROC at each IoU threshold; empty without confidences. AP by label is the mean over labels."""
        curves = [curve for curve in self.curves.values() if curve.wanted]
        if not curves or not self.has_scores:
            return {}
        if self.unscored:
            raise InputError(f"{self.unscored:,} predicted boxes have no score, and the others do. Give all or none.")
        pooled, result = reduce(add, self.curves.values()), dict[str, Any]()
        for level, threshold in enumerate(THRESHOLDS):
            sensitivities = pooled.sensitivities(level, self.items)
            result[f"ap@{threshold}"] = float(np.mean([curve.average_precision(level) for curve in curves]))
            result[f"froc@{threshold}"] = float(sensitivities.mean())
            result[f"sensitivity@{threshold}"] = dict(zip(map(str, FROC_RATES), sensitivities.tolist(), strict=True))
        return result | ({"score_bits_dropped": pooled.dropped_bits} if pooled.dropped_bits else {})

    def summary(self) -> dict[str, Any]:
        return {"items": self.items, **self.means(), **self.ranking(), "failures": summarise_failures(self.failures)}


@dataclass(frozen=True, slots=True)
class Outcomes:
    """One side's boxes, item after item, with `item` as the position in `Evaluation.items`.

    `iou` is each box's with its partner, and `cause` its position in `volgrid.metrics.boxes.causes.CAUSES`.
    """

    boxes: Boxes
    iou: NDArray[np.float64]
    cause: NDArray[np.int8]


@dataclass(frozen=True, slots=True)
class Evaluation:
    """`scores` has one array per score, in the order of `items`, with NaN where the score does not apply."""

    items: NDArray[Any]
    scores: dict[str, NDArray[np.float64]]
    truth: Outcomes
    predicted: Outcomes
    tally: Tally

    def summary(self) -> dict[str, Any]:
        """Each score's mean over the items that have it, AP and FROC if the boxes have scores, and the failures."""
        return self.tally.summary()


def evaluate(
    truth: Boxes,
    predicted: Boxes,
    items: ArrayLike | None = None,
    *,
    by_label: bool = False,
    track_scores: bool = False,
    gap: int = 0,
    views: View | Sequence[View | None] | None = None,
) -> Evaluation:
    """V-Score, V-F1, precision, recall and F1 of each item, and why each box failed.

    `track_scores` adds V-Score by track and by 3D box, and frame-range IoU; tracks bridge `gap` frames. `by_label`
    makes every score label-aware. With `views` (one, or one per item) a box on the wrong side of the patient is
    named so.
    """
    return evaluate_pairing(pair_up(truth, predicted, items, by_label), by_label, track_scores, gap, views)


def evaluate_pairing(
    given: Pairing,
    by_label: bool,
    track_scores: bool,
    gap: int,
    views: View | Sequence[View | None] | None,
    *,
    wildcard: bool = False,
    answered: NDArray[np.bool_] | bool = True,
) -> Evaluation:
    """`evaluate`, where `wildcard` lets a reference box with no frame match a box on any frame.

    An item with no box on either side scores 1 only where it was `answered`.
    """
    count = len(given.items)
    pairing = pair_up(_numbered(given.truth), _numbered(given.predicted), np.arange(count), by_label)
    truth, predicted = pairing.truth.boxes, pairing.predicted.boxes
    partner, iou = best_pairs(pairing, wildcard)
    totals = np.bincount(np.asarray(truth.item), iou, count)
    wanted, offered = pairing.truth.counts, pairing.predicted.counts
    scores = {"v_score": share(totals, wanted), "v_f1": share(2 * totals, wanted + offered, answered)}
    if track_scores and max(truth.ndim, predicted.ndim) == 2:
        from volgrid.metrics.boxes.volumes import volume_scores

        scores |= volume_scores(pairing, by_label, gap)
    for threshold in THRESHOLDS:
        hits = np.bincount(np.asarray(truth.item)[iou >= threshold], minlength=count)
        scores[f"precision@{threshold}"] = np.where(wanted + offered > 0, share(hits, offered, 0), np.nan)
        scores[f"recall@{threshold}"] = share(hits, wanted)
        scores[f"f1@{threshold}"] = share(2 * hits, wanted + offered, answered)
    truth_causes, predicted_causes = find_causes(pairing, partner, iou, _mirrors(views, count))
    predicted_iou = np.zeros(len(predicted) + 1)  # the last entry takes the boxes without a partner
    predicted_iou[partner] = iou
    tally = Tally(
        count,
        {name: np.array([np.nansum(column), np.isfinite(column).sum()]) for name, column in scores.items()},
        count_causes(truth, truth_causes, predicted, predicted_causes),
        _curves(pairing, by_label),
        len(predicted) if predicted.score is None else 0,
        predicted.score is not None,
    )
    outcomes = Outcomes(truth, iou, truth_causes), Outcomes(predicted, predicted_iou[:-1], predicted_causes)
    return Evaluation(given.items, scores, *outcomes, tally)


def _numbered(side: PairedSide) -> Boxes:
    counts, boxes = side.counts, side.boxes
    in_place = counts.sum() == len(boxes) and (np.diff(side.ragged.starts[counts > 0]) > 0).all()
    boxes = boxes if in_place else boxes[side.rows()]
    return boxes.replace(item=np.repeat(np.arange(len(counts)), counts))


def _mirrors(views: View | Sequence[View | None] | None, count: int) -> NDArray[np.float64]:
    if views is None or isinstance(views, View):
        return np.tile(mirror_of(views), (count, 1)).astype(np.float64)
    if len(views) != count:
        raise InputError(f"There are {len(views)} views for {count} items. Give one in all, or one for each.")
    mirrors = {key: mirror_of(view) for key, view in {id(view): view for view in views}.items()}
    return np.array([mirrors[id(view)] for view in views] or [UNKNOWN_MIRROR], np.float64)[:count]


def confident_hits(pairing: Pairing, scores: NDArray[np.float64], thresholds: Sequence[float]) -> NDArray[np.int64]:
    """For each predicted box, a 1 and then whether COCO's matching makes it a hit at each IoU threshold.

    The boxes must lie item after item, in the order of the pairing's items.
    """
    hits = np.zeros(len(scores), np.int64)
    if len(scores):
        from volgrid_kernels.matching import greedy_hits

        order = np.lexsort((-scores, np.asarray(pairing.predicted.boxes.item)))
        pairing.in_blocks(lambda wanted, given, _: greedy_hits(wanted, given, order, np.array(thresholds), hits))
    return np.column_stack([np.ones_like(hits), *(hits >> level & 1 for level in range(len(thresholds)))])


def _curves(pairing: Pairing, by_label: bool) -> dict[Any, Curve]:
    truth, predicted = pairing.truth.boxes, pairing.predicted.boxes
    scores = np.zeros(0) if predicted.score is None else predicted.score
    counts = confident_hits(pairing, scores, THRESHOLDS)
    if not by_label:
        return {None: Curve.of(scores, counts, len(truth))}
    names, (truth_labels, labels) = label_numbers(truth, predicted)
    wanted, order = np.bincount(truth_labels, minlength=len(names)), np.argsort(labels[: len(scores)], kind="stable")
    groups = np.split(order, np.searchsorted(labels[order], np.arange(1, len(names))))
    return {
        name: Curve.of(scores[rows], counts[rows], int(total))
        for name, rows, total in zip(names.tolist(), groups, wanted, strict=False)
    }
