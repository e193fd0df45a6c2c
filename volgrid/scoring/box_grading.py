"""The one path from answers and references to box scores, for the reward, box tables and every corrected protocol.

- References and predictions are cut to the image alike.
- On an item that is one image, frames are ignored on both sides.
- Only an answer that was read earns credit. A cut-off one earns what its whole boxes do, and cannot claim "nothing".

A box without area is kept and counted.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volgrid.answers import Dialect, Status
from volgrid.answers.absence import says_nothing_changed
from volgrid.answers.status import visible
from volgrid.errors import InputError
from volgrid.geometry import Boxes, View
from volgrid.geometry.boxes import fit_to_images
from volgrid.metrics.boxes.evaluation import Evaluation, evaluate_pairing
from volgrid.metrics.boxes.pairing import MAX_PAIRS, pair_up, refuse_crowded

Place = Callable[[int], str]
"""Where a box, given by its row, stands in the user's input."""


@dataclass(frozen=True, slots=True)
class BoxItems:
    """What is graded. A box's `item` is a position in `ids`, here and in the answers.

    A size is (width, height) and for 3D boxes the depth, or NaN. An item is one image if `is_image` says so or its
    references have no frames. One that `is_about_change` asks what has changed since an earlier visit.
    """

    ids: Any
    truth: Boxes
    place: Place
    sizes: NDArray[np.float64]
    is_image: NDArray[np.bool_] | bool = False
    views: Sequence[View | None] | None = None
    is_about_change: Sequence[bool] = ()

    def kinds(self) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Which items are one image, and which have references on frames. A healthy one may be neither."""
        item = np.asarray(self.truth.item)
        has_boxes = np.bincount(item, minlength=len(self.ids)) > 0
        has_frames = np.bincount(item, weights=self.truth.frame > 0, minlength=len(self.ids)) > 0
        is_image = self.is_image | (has_boxes & ~has_frames)
        return is_image, has_frames & ~is_image


class BoxAnswers(NamedTuple):
    """Predicted boxes that fit their images, each item's status, and counts of odd boxes."""

    boxes: Boxes
    statuses: list[Status]
    counts: Counter[str]

    def reported(self, statuses: Sequence[str | None]) -> "BoxAnswers":
        """A status that the server reported goes before what the text shows."""
        pairs = zip(statuses, self.statuses, strict=True)
        return self._replace(statuses=[Status(told) if told else found for told, found in pairs])


@dataclass(frozen=True, slots=True)
class GradedBoxes:
    evaluation: Evaluation
    statuses: list[Status]
    counts: Counter[str] = field(default_factory=Counter)


def read_answers(items: BoxItems, texts: Sequence[str | None], dialect: Dialect) -> BoxAnswers:
    boxes, statuses, clipped, invalid = dialect.read_many(texts, items.sizes)
    for at in np.flatnonzero(items.is_about_change).tolist():
        is_prose = statuses[at] is Status.UNREADABLE and at not in np.asarray(boxes.item)
        if is_prose and says_nothing_changed(visible(texts[at])[0]):
            statuses[at] = Status.READ
    counts = Counter(
        predicted_boxes_clipped=int(clipped.sum()),
        predicted_boxes_reversed_or_outside=int(invalid.sum()),
        predicted_boxes_without_area=int((_without_area(boxes) & ~invalid).sum()),
    )
    return BoxAnswers(boxes, statuses, counts)


def given_boxes(items: BoxItems, boxes: Boxes, place: Place, answered: NDArray[np.bool_]) -> BoxAnswers:
    """Predictions that came as numbers. One that lies wholly outside its image is an error, as a reference is."""
    boxes, clipped = _fitted(boxes, items.sizes, place)
    counts = Counter(predicted_boxes_clipped=clipped, predicted_boxes_without_area=int(_without_area(boxes).sum()))
    statuses = [Status.READ if has_answer else Status.NO_ANSWER for has_answer in answered.tolist()]
    return BoxAnswers(boxes, statuses, counts)


def grade(
    items: BoxItems, answers: BoxAnswers, *, by_label: bool = False, track_scores: bool = False, gap: int = 0
) -> GradedBoxes:
    """The options are those of `volgrid.metrics.evaluate`."""
    truth, clipped = _fitted(items.truth, items.sizes, items.place)
    predicted = answers.boxes
    item = np.asarray(predicted.item)
    is_image, has_frames = items.kinds()
    counts = answers.counts + Counter(
        reference_boxes_clipped=clipped,
        predicted_boxes_without_a_frame=int(((predicted.frame == 0) & has_frames[item]).sum()),
    )
    is_void = ~_among(answers.statuses, Status.READ, Status.CUT_OFF)[item]
    if is_void.any():  # such boxes count, and match nothing
        predicted = predicted.replace(corners=np.where(is_void[:, None], 0, predicted.corners))
    truth = _without_frames_on_images(truth, is_image)
    predicted = _without_frames_on_images(predicted, is_image)
    return grade_as_given(items, truth, BoxAnswers(predicted, answers.statuses, counts), by_label, track_scores, gap)


def grade_as_given(
    items: BoxItems,
    truth: Boxes,
    answers: BoxAnswers,
    by_label: bool,
    track_scores: bool,
    gap: int,
    *,
    wildcard: bool = False,
) -> GradedBoxes:
    """The last step of `grade`. A published protocol, which has its own rules for boxes and frames, joins here."""
    predicted = answers.boxes
    if by_label:
        truth = _labelled(truth)
        predicted = _labelled(predicted)
    wanted = np.bincount(np.asarray(truth.item), minlength=len(items.ids))
    given = np.bincount(np.asarray(predicted.item), minlength=len(items.ids))
    if (wanted * given).max(initial=0) > MAX_PAIRS:
        refuse_crowded(np.asarray(items.ids), wanted, given)
    pairing = pair_up(truth, predicted, np.arange(len(items.ids)))
    read = _among(answers.statuses, Status.READ)
    evaluation = evaluate_pairing(pairing, by_label, track_scores, gap, items.views, wildcard=wildcard, answered=read)
    flat = Counter(reference_boxes_without_area=int(_without_area(truth).sum()))
    return GradedBoxes(evaluation, answers.statuses, answers.counts + flat)


def _without_frames_on_images(boxes: Boxes, is_image: NDArray[np.bool_]) -> Boxes:
    return boxes.replace(frame=np.where(is_image[np.asarray(boxes.item)], 0, boxes.frame))


def _labelled(boxes: Boxes) -> Boxes:
    return boxes.replace(label="") if boxes.label is None else boxes


def _among(statuses: Sequence[Status], *wanted: Status) -> NDArray[np.bool_]:
    if statuses.count(wanted[0]) == len(statuses):  # the usual case, and far quicker
        return np.ones(len(statuses), bool)
    return np.fromiter(map(wanted.__contains__, statuses), bool, len(statuses))


def _without_area(boxes: Boxes) -> NDArray[np.bool_]:
    is_flat = [boxes.corners[:, axis] == boxes.corners[:, axis + boxes.ndim] for axis in range(boxes.ndim)]
    return np.logical_or.reduce(is_flat)


def _fitted(boxes: Boxes, sizes: NDArray[np.float64], place: Place) -> tuple[Boxes, int]:
    """The boxes cut to their images, and how many were cut."""
    if np.isnan(sizes).all():
        return boxes, 0
    sizes = sizes[np.asarray(boxes.item)]
    corners, clipped, outside = fit_to_images(boxes.corners, sizes)
    if outside.any():
        row = int(outside.argmax())
        sides = "×".join(f"{side:g}" for side in sizes[row] if not np.isnan(side))
        raise InputError(
            f"{place(row)}: the box {boxes.corners[row].tolist()} lies wholly outside its image of "
            f"{sides}. Check the image size (--image-size), and that the box is in pixels."
        )
    return boxes.replace(corners=corners), int(clipped.sum())
