"""One callable, as a function from windows to scores."""

from collections.abc import Callable, Mapping
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from volgrid.data.recipe import Recipe
from volgrid.errors import InputError, VolgridError
from volgrid.predict.hardware import is_out_of_memory
from volgrid.predict.networks.callables import modules_behind
from volgrid.predict.networks.detections import holds_boxes
from volgrid.predict.networks.graphs import Graph, Outputs

Function = Callable[..., Any]


class GivesBoxesError(VolgridError):
    """A callable that was taken for a segmenter has turned out to be a detector."""


class Network:
    """Unless its `outputs` are stated, they are probabilities if its first scores all lie in 0 to 1."""

    def __init__(self, function: Function, recipe: Recipe, outputs: Outputs | None) -> None:
        if not callable(function):
            raise InputError(f"A model is a callable, a folder or a list of them, not {function!r:.80}.")
        if outputs not in (None, "logits", "probabilities"):
            raise InputError(f'outputs is "logits" or "probabilities", not {outputs!r}.')
        if isinstance(function, nn.parallel.DistributedDataParallel):  # it would wait for the other ranks
            function = function.module
        saved = function.record if isinstance(function, Graph) else None
        self.function, self.modules = function, modules_behind(function)
        self.outputs = outputs or (saved.outputs if saved else None)
        self.planar = len(recipe.size) == 2 or bool(saved and saved.planar)
        self.gives_decisions: bool | None = None  # whether its first scores were all 0 or 1, as after a threshold
        self.default_device = torch.device("cpu")  # for a callable without weights
        self._labels, self._stated = recipe.labels, self.outputs is not None
        kinds = set(map(type, self.layers))
        self._may_be_planar = nn.Conv2d in kinds and nn.Conv3d not in kinds

    @property
    def layers(self) -> list[nn.Module]:
        """Of all its modules."""
        return [layer for module in self.modules for layer in module.modules()]

    @property
    def input_like(self) -> Tensor:
        """A tensor of the dtype and on the device that it takes.

        A function may reach modules that it never calls, so where they differ, float32 counts.
        """
        weights = [weight for module in self.modules if (weight := _first_weight(module)) is not None]
        if not weights:
            return torch.empty(0, dtype=torch.float32, device=self.default_device)
        if isinstance(self.function, nn.Module):
            return weights[0]
        return next((weight for weight in weights if weight.dtype == torch.float32), weights[0])

    def __call__(self, windows: Tensor, sentences: list[str] | None = None) -> Tensor:
        """(window, channel, slice, row, column) in and out. The scores are float32."""
        windows = windows.to(self.input_like)
        try:
            scores = self._by_slice(windows, sentences) if self.planar else self._scores(windows, sentences)
        except (RuntimeError, ValueError) as error:
            if self.planar or not self._may_be_planar or is_out_of_memory(error):
                raise
            scores = self._by_slice(windows, sentences)
            self.planar = True
        self._may_be_planar = False
        if self.gives_decisions is None:
            sample = scores[..., ::3, ::3]
            self.gives_decisions = bool(((sample == 0) | (sample == 1)).all())
        if not self._stated and self.outputs != "logits":
            self._tell_outputs(scores)
        return scores

    def _by_slice(self, windows: Tensor, sentences: list[str] | None) -> Tensor:
        count, _, slices = windows.shape[:3]
        each = sentences and [sentence for sentence in sentences for _ in range(slices)]
        scores = self._scores(windows.transpose(1, 2).flatten(0, 1), each)
        return scores.unflatten(0, (count, slices)).transpose(1, 2)

    def _scores(self, batch: Tensor, sentences: list[str] | None) -> Tensor:
        output = self.function(batch) if sentences is None else self.function(batch, sentences)
        if holds_boxes(output):
            raise GivesBoxesError
        scores = first_output(output)
        if isinstance(scores, np.ndarray):
            scores = torch.from_numpy(scores)
        fits = isinstance(scores, Tensor) and (*scores.shape[:1], *scores.shape[2:]) == (len(batch), *batch.shape[2:])
        if not fits or not (scores.is_floating_point() or scores.max() <= 1):
            given = f"{scores.dtype} of {tuple(scores.shape)}" if isinstance(scores, Tensor) else type(scores).__name__
            raise InputError(
                f"The model gave {given} for windows of {tuple(batch.shape)}. It must give a score for each class at "
                "each voxel, as (batch, class, …), or a detector's boxes for each window."
            )
        return scores.as_subclass(Tensor).detach().float()

    def _tell_outputs(self, scores: Tensor) -> None:
        least, greatest = map(float, scores.aminmax())
        if not np.isfinite([least, greatest]).all():  # such a case fails, or is predicted again in float32
            least, greatest = map(float, scores.nan_to_num(0, 0, 0).aminmax())
        if least < 0 or greatest > 1 + 1e-6:
            if self.outputs:
                raise InputError(
                    f"The model's first scores lay in 0 to 1, and later ones in {least:.3g} to {greatest:.3g}. Say "
                    'what they are, with outputs="logits".'
                )
            self.outputs = "logits"
        elif greatest > 0 and not self.outputs:
            separate = scores.shape[1] in (1, len(self._labels.regions))
            if not separate and (scores.sum(1) - 1).abs().max() > 0.05:
                raise InputError(
                    f"The model's {scores.shape[1]} scores lie in 0 to 1 and do not add up to 1, as with a sigmoid for "
                    'each region. Name those with labels=Labels(regions=…), or pass outputs="logits".'
                )
            self.outputs = "probabilities"


def _first_weight(module: nn.Module) -> Tensor | None:
    """A parameter if it has one, since a buffer may be wider than the input. A saved network says what it takes."""
    saved = (layer.input_like for layer in module.modules() if isinstance(layer, Graph))
    return next((one for one in chain(module.parameters(), saved, module.buffers()) if one.is_floating_point()), None)


def first_output(output: Any) -> Any:
    """Of several, as deep supervision gives."""
    if isinstance(output, Mapping):
        return next(iter(output.values()))
    return output[0] if isinstance(output, list | tuple) else output
