"""Detectors as the runner calls them: every model, on every mirror of a window."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from volgrid.data.recipe import Recipe
from volgrid.errors import InputError
from volgrid.geometry.sides import can_be_mirrored, has_side, other_side
from volgrid.predict.networks.detections import OutputReader, WindowDetections, is_torchvision_detector
from volgrid.predict.networks.ensemble import Ensemble
from volgrid.predict.networks.network import Function, Network


class Detectors(Ensemble):
    """For each window they give a list of `WindowDetections`, with one for each pass. Those are merged later."""

    def __init__(
        self, functions: Sequence[Function], recipe: Recipe, flip: bool | Sequence[int], names: Mapping[int, str] | None
    ) -> None:
        super().__init__(functions, recipe, flip=flip)
        if len(recipe.size) == 3 and any(is_torchvision_detector(one.function) for one in self.networks):
            raise InputError("torchvision's detectors are 2D, and this recipe is 3D. Give it size=(rows, columns).")
        self.names = names
        self._readers = [OutputReader(one.function, recipe.box_labels, names) for one in self.networks]

    @property
    def has_sides(self) -> bool:
        return any(map(has_side, self._label_names))

    @property
    def targets_can_be_mirrored(self) -> bool:
        return all(map(can_be_mirrored, self._label_names))

    @property
    def _label_names(self) -> Iterable[str]:
        return self.recipe.box_labels if self.names is None else self.names.values()

    def __call__(self, windows: Tensor, sides: Sequence[int | None], sentences: list[str] | None = None) -> Any:
        passes = [
            self._pass(network, reader, windows, axes, sides, sentences)
            for network, reader in zip(self.networks, self._readers, strict=True)
            for axes in self.mirrors
        ]
        return [list(of_window) for of_window in zip(*passes, strict=True)]

    def _pass(
        self,
        network: Network,
        reader: OutputReader,
        windows: Tensor,
        axes: Sequence[int],
        sides: Sequence[int | None],
        sentences: list[str] | None,
    ) -> list[WindowDetections]:
        ndim, swapped = len(self.recipe.size), [side in axes for side in sides]
        batch = windows.flip([axis + 2 for axis in axes]).to(network.input_like)  # a copy, which the model may change
        arguments: list[Any] = [batch[:, :, 0] if ndim == 2 else batch]
        if sentences is not None:
            arguments.append(
                [other_side(text) if swaps else text for text, swaps in zip(sentences, swapped, strict=True)]
            )
        with self.watching(network):
            found = reader.read(network.function(*arguments), len(windows), ndim)
        return [_mirrored_back(one, axes, windows.shape[2:], swaps) for one, swaps in zip(found, swapped, strict=True)]


def _mirrored_back(
    found: WindowDetections, axes: Sequence[int], size: Sequence[int], swaps_sides: bool
) -> WindowDetections:
    for axis in axes:
        low, high = 2 - axis, 5 - axis
        found.corners[:, [low, high]] = size[axis] - found.corners[:, [high, low]]
    if swaps_sides:
        return found._replace(labels=np.array([other_side(label) for label in found.labels], object))
    return found
