"""Reads what a detector gives for a window: torchvision's dict, MONAI's dict, or `Boxes`."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volgrid.data.targets import FIRST_LABEL, DetectorForm
from volgrid.errors import InputError
from volgrid.geometry import Boxes
from volgrid.geometry.orders import from_monai
from volgrid.store.box_sets import CONFIDENCE
from volgrid_kernels.arrays import to_numpy

_KEYS: dict[DetectorForm, tuple[str, ...]] = {
    "torchvision": ("boxes", "labels", "scores"),
    "monai": ("boxes", "labels", "labels_scores"),
}
_FORMS = (
    "For each window, a detector gives torchvision's dict of boxes, labels and scores, MONAI's dict of boxes, labels "
    "and labels_scores, or volgrid.Boxes."
)


class WindowDetections(NamedTuple):
    """One pass over one window. `corners` are x1 y1 z1 x2 y2 z2 in its voxels, and `labels` are text."""

    corners: NDArray[np.float64]
    scores: NDArray[np.float64]
    labels: NDArray[Any]


def is_detector(function: Any) -> bool:
    """By its class. Any other callable shows what it is by its first output."""
    return _monai_keys(function) is not None or is_torchvision_detector(function)


def is_torchvision_detector(function: Any) -> bool:
    """Those all have a `transform`, which the parts of them that a segmenter might borrow do not."""
    modules = [kind.__module__ for kind in type(function).__mro__]
    return hasattr(function, "transform") and any(name.startswith("torchvision.models.detection.") for name in modules)


def holds_boxes(output: Any) -> bool:
    """Whether a model's output for a batch is a detector's."""
    first = output[0] if isinstance(output, list | tuple) and output else output
    return isinstance(first, Boxes) or (isinstance(first, Mapping) and "boxes" in first)


class OutputReader:
    """`names` has the label of each of the model's own numbers. Without it, the numbers count in the `box_labels`."""

    def __init__(self, function: Any, box_labels: Sequence[str], names: Mapping[int, str] | None) -> None:
        self._keys = _KEYS | ({"monai": keys} if (keys := _monai_keys(function)) else {})
        self._forms: list[DetectorForm] = ["monai"] if keys else ["torchvision", "monai"]
        self._box_labels, self._names = box_labels, names

    def read(self, output: Any, count: int, ndim: int) -> list[WindowDetections]:
        """For a batch of `count` windows with that many axes."""
        if isinstance(output, Boxes) and (output.item is not None or count == 1 or not len(output)):
            items = np.zeros(len(output)) if output.item is None else output.item
            output = [output[items == at] for at in range(count)] if np.isin(items, range(count)).all() else output
        if not isinstance(output, list | tuple) or len(output) != count:
            raise InputError(
                f"The model gave {output!r:.80} for {count} windows. Give a list with one for each. {_FORMS}"
            )
        return [self._of_window(one, ndim) for one in output]

    def _of_window(self, given: Any, ndim: int) -> WindowDetections:
        form: DetectorForm = "torchvision"  # whose numbers count from 1, as those of `Boxes` do
        if isinstance(given, Boxes):
            corners, labels = given.corners, given.label
            scores = np.ones(len(given)) if given.score is None else given.score
        else:
            form = self._form_of(given)
            corners, labels, scores = (to_numpy(given[key]) for key in self._keys[form])
            if corners.shape[1:] == (6,) and form == "torchvision":
                raise InputError(
                    f"The model gave 3D boxes under torchvision's keys, whose order is not known. {_FORMS}"
                )
        if not len(corners):
            return WindowDetections(np.empty((0, 6)), np.empty(0), np.empty(0, object))
        if corners.shape[1:] != (2 * ndim,) and not (isinstance(given, Boxes) and corners.shape[1] == 6):
            raise InputError(
                f"The model gave boxes of the shape {corners.shape} for {ndim}D windows. Check the recipe's size."
            )
        if not (np.isfinite(corners).all() and ((scores >= 0) & (scores <= 1)).all()):
            raise InputError(
                "The model gave boxes that are not finite, or confidences outside 0 to 1. Check its training."
            )

        axes = corners.shape[1] // 2
        names = self._named(labels, scores, FIRST_LABEL[form])
        kept = np.not_equal(names, None) & (corners[:, axes:] > corners[:, :axes]).all(axis=1)  # type: ignore[call-overload]
        corners = from_monai(corners[kept], axes="zyx"[-axes:]).corners if form == "monai" else corners[kept]
        solid = np.tile([0.0, 0, 0, 0, 0, 1], (len(corners), 1))
        solid[:, [0, 1, 3, 4] if axes == 2 else slice(None)] = corners
        return WindowDetections(solid, scores[kept].astype(np.float64), names[kept])

    def _form_of(self, given: Any) -> DetectorForm:
        keys = set(given) if isinstance(given, Mapping) else set()
        forms = [form for form in self._forms if keys >= set(self._keys[form])]
        if len(forms) != 1:
            what = f"a dict of {', '.join(map(str, given))}" if keys else f"{given!r:.80}"
            raise InputError(f"The model gave {what}, which does not tell the order of the corners. {_FORMS}")
        return forms[0]

    def _named(self, labels: NDArray[Any] | None, scores: NDArray[Any], first: int) -> NDArray[Any]:
        """None for a box of the background's class, which a detector with a sigmoid for each class gives too."""
        if labels is None:
            return np.full(len(scores), self._box_labels[0] if len(self._box_labels) == 1 else "", object)
        names = dict(enumerate(self._box_labels, first)) if self._names is None else self._names
        if labels.dtype.kind in "OU" or not names:
            return labels.astype(str).astype(object)
        for number in set(labels.tolist()) - set(names):
            if number >= first or scores[labels == number].max() >= CONFIDENCE:
                raise InputError(
                    f"The model gave a box the label {number}, and only {names} are known. Say what its numbers mean, "
                    'as in names={0: "nodule"}.'
                )
        return np.array([names.get(number) for number in labels.tolist()], object)


def _monai_keys(function: Any) -> tuple[str, ...] | None:
    """MONAI's detector can be told to use other keys."""
    module = sys.modules.get("monai.apps.detection.networks.retinanet_detector")
    if module is None or not isinstance(function, module.RetinaNetDetector):
        return None
    return function.target_box_key, function.target_label_key, function.pred_score_key
