"""Any callable, or a list of them, as one function from windows to scores."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from itertools import chain, combinations
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from volgrid.data.augment.settings import checked_flips
from volgrid.data.recipe import Recipe
from volgrid.errors import InputError
from volgrid.geometry.labels import other_side

Model = Callable[..., Any]
Outputs = Literal["logits", "probabilities"]


class Network:
    """One model. Unless its `outputs` are stated, they are probabilities if its first scores all lie in 0 to 1."""

    def __init__(self, model: Model, recipe: Recipe, outputs: Outputs | None, device: Any = None) -> None:
        if not callable(model):
            raise InputError(f"A model is a callable or a list of them, not {model!r:.80}. See also load_model.")
        if outputs not in (None, "logits", "probabilities"):
            raise InputError(f'outputs is "logits" or "probabilities", not {outputs!r}.')
        self.model = model.module if isinstance(model, nn.parallel.DistributedDataParallel) else model  # need not wait
        self.outputs, self._labels = outputs or getattr(model, "outputs", None), recipe.labels
        owner = getattr(self.model, "__self__", self.model)
        self.module = owner.to(device) if isinstance(owner, nn.Module) else nn.Module()
        weights = (one for one in chain(self.module.parameters(), self.module.buffers()) if one.is_floating_point())
        self.like, self._stated = next(weights, torch.empty(0, device=device)), self.outputs is not None
        layers = {type(layer) for layer in self.module.modules()}
        self.planar = len(recipe.size) == 2 or getattr(model, "planar", False)
        self._may_be_planar = nn.Conv2d in layers and nn.Conv3d not in layers

    def __call__(self, windows: Tensor, sentences: list[str] | None = None) -> Tensor:
        """(window, channel, slice, row, column) in and out."""
        windows = windows.to(self.like)
        try:
            scores = self._planes(windows, sentences) if self.planar else self._scores(windows, sentences)
        except (RuntimeError, ValueError):
            if self.planar or not self._may_be_planar:
                raise
            scores, self.planar = self._planes(windows, sentences), True
        self._may_be_planar = False
        if not self._stated and self.outputs != "logits":
            self._tell_outputs(scores)
        return scores

    def _planes(self, windows: Tensor, sentences: list[str] | None) -> Tensor:
        count, _, slices = windows.shape[:3]
        each = sentences and [sentence for sentence in sentences for _ in range(slices)]
        return self._scores(windows.transpose(1, 2).flatten(0, 1), each).unflatten(0, (count, slices)).transpose(1, 2)

    def _scores(self, batch: Tensor, sentences: list[str] | None) -> Tensor:
        scores = first_output(self.model(batch) if sentences is None else self.model(batch, sentences))
        scores = torch.from_numpy(scores) if isinstance(scores, np.ndarray) else scores
        fits = isinstance(scores, Tensor) and (*scores.shape[:1], *scores.shape[2:]) == (len(batch), *batch.shape[2:])
        if not fits or not (scores.is_floating_point() or scores.max() <= 1):
            given = f"{scores.dtype} of {tuple(scores.shape)}" if isinstance(scores, Tensor) else type(scores).__name__
            raise InputError(
                f"The model gave {given} for windows of {tuple(batch.shape)}. It must give a score for each class at "
                "each voxel, as (batch, class, …)."
            )
        return scores.as_subclass(Tensor).float()

    def _tell_outputs(self, scores: Tensor) -> None:
        least, greatest = map(float, scores.nan_to_num().aminmax())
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


class Ensemble:
    """The mean of the networks' scores over the mirrors of `flip`. Logits are averaged as logits, unless another
    network gives probabilities. With `half`, a GPU works in mixed precision."""

    def __init__(
        self,
        model: Model | Sequence[Model],
        recipe: Recipe,
        *,
        flip: bool | Sequence[int] = False,
        outputs: Outputs | None = None,
        device: Any = None,
        half: bool = False,
    ) -> None:
        self._half = half
        self.networks, self.recipe = [Network(one, recipe, outputs, device) for one in members(model)], recipe
        axes = [axis for axis, flips in enumerate(checked_flips(flip)) if flips and recipe.window[axis] > 1]
        self.mirrors = [some for count in range(4) for some in combinations(axes, count)]

    @property
    def outputs(self) -> Outputs:
        return "probabilities" if any(one.outputs == "probabilities" for one in self.networks) else "logits"

    def __call__(self, windows: Tensor, sides: Sequence[int | None], sentences: list[str] | None = None) -> Tensor:
        """`sides` has each window's axis from left to right."""
        sums = [self._mirrored(network, windows, sides, sentences) for network in self.networks]
        if len(counts := {scores.shape[1] for scores in sums}) > 1:
            raise InputError(
                f"The models give {' and '.join(map(str, counts))} scores a voxel. Average only like ones."
            )
        if len(sums) == 1:
            return sums[0]
        for at, network in enumerate(self.networks):
            if self.outputs == "probabilities" and network.outputs == "logits":
                separate = self.recipe.labels.painting(sums[at].shape[1]) is not None
                sums[at] = sums[at].sigmoid() if separate else sums[at].softmax(1)
        return sum((scores.to(sums[0].device) for scores in sums[1:]), sums[0]) / len(sums)

    def _mirrored(
        self, network: Network, windows: Tensor, sides: Sequence[int | None], sentences: list[str] | None
    ) -> Tensor:
        alone = len(self.networks) == len(self.mirrors) == 1  # else a model that works in place would spoil the windows
        total = network(windows if alone else windows.clone(), sentences)
        for axes in self.mirrors[1:]:
            swapped, dimensions = [side in axes for side in sides], [axis + 2 for axis in axes]
            texts = sentences and [
                other_side(text) if swap else text for text, swap in zip(sentences, swapped, strict=True)
            ]
            scores = network(windows.flip(dimensions), texts).flip(dimensions)
            if self.recipe.labels.pairs and any(swapped):
                scores[swapped] = scores[swapped][:, self.recipe.labels.mirrored_channels(scores.shape[1])]
            total = total + scores
        return total / len(self.mirrors) if len(self.mirrors) > 1 else total

    def digest(self) -> str:
        """Of the kinds of layer and the weights. That is all of a saved model, but not the code of any other."""
        digest = hashlib.sha256(repr(self.mirrors).encode())
        for network in self.networks:
            layers = [getattr(layer, "steps", type(layer).__qualname__) for layer in network.module.modules()]
            digest.update(repr(layers).encode())
            for value in filter(torch.is_tensor, network.module.state_dict().values()):
                digest.update(value.reshape(-1).contiguous().view(torch.uint8).numpy(force=True).data)
        return digest.hexdigest()

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        modes = {layer: layer.training for network in self.networks for layer in network.module.modules()}
        on_gpu = any(network.like.is_cuda for network in self.networks)
        try:
            for network in self.networks:
                network.module.eval()
            with torch.no_grad(), torch.autocast("cuda") if self._half and on_gpu else nullcontext():
                yield
        finally:
            for layer, mode in modes.items():
                layer.training = mode


def members(model: Any) -> list[Model]:
    """Of a list, or of a saved model."""
    model = getattr(model, "saved_networks", model)
    if not isinstance(model, list | tuple | nn.ModuleList):
        return [model]
    if not len(model):
        raise InputError("The list of models is empty. Give one or more.")
    return [one for part in model for one in members(part)]


def first_output(output: Any) -> Any:
    """Of several, as deep supervision gives."""
    return (
        next(iter(output.values()))
        if isinstance(output, Mapping)
        else output[0]
        if isinstance(output, list | tuple)
        else output
    )
