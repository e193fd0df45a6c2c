"""The mean of several networks' scores, and of their mirrors."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from itertools import chain, combinations

import torch
from torch import Tensor, nn

from volgrid.data.augment.settings import checked_flips
from volgrid.data.recipe import Recipe
from volgrid.errors import InputError
from volgrid.geometry.labels import has_lone_side
from volgrid.geometry.sides import other_side
from volgrid.predict.networks.callables import EvalMode
from volgrid.predict.networks.graphs import Graph, Outputs
from volgrid.predict.networks.network import Function, Network


class Ensemble:
    """Logits are averaged as logits, unless another network gives probabilities."""

    def __init__(
        self,
        functions: Sequence[Function],
        recipe: Recipe,
        *,
        flip: bool | Sequence[int] = False,
        outputs: Outputs | None = None,
    ) -> None:
        self.networks, self.recipe = [Network(one, recipe, outputs) for one in functions], recipe
        axes = [axis for axis, flips in enumerate(checked_flips(flip)) if flips and recipe.window[axis] > 1]
        self.mirrors = [some for count in range(4) for some in combinations(axes, count)]
        self._eval_mode: EvalMode | None = None
        self._watched = {network for network in self.networks if _may_call_others(network)}

    @property
    def outputs(self) -> Outputs:
        return "probabilities" if any(one.outputs == "probabilities" for one in self.networks) else "logits"

    @property
    def device(self) -> torch.device:
        return self.networks[0].input_like.device

    @property
    def has_sides(self) -> bool:
        """Whether a mirror swaps some of its labels."""
        return bool(self.recipe.labels.pairs)

    @property
    def targets_can_be_mirrored(self) -> bool:
        """Whether each of its labels is still right, or has a twin that is, in a mirror from left to right."""
        return not has_lone_side(self.recipe.labels)

    @contextmanager
    def evaluating(self, device: torch.device | None = None) -> Iterator[None]:
        """Meanwhile the networks are in eval mode, and on `device` if one is given. Then they are as they were."""
        with ExitStack() as afterwards:
            self._eval_mode = EvalMode()
            afterwards.callback(self._eval_mode.restore)
            for network in self.networks:
                network.default_device = device or network.default_device
                for module in network.modules:
                    self._eval_mode.enter(module)
                    home = _device_of(module)
                    if device and home and home != device:
                        afterwards.callback(_move, module, home)
                        _move(module, device)
            with torch.no_grad():
                yield

    def __call__(self, windows: Tensor, sides: Sequence[int | None], sentences: list[str] | None = None) -> Tensor:
        """`sides` has each window's axis from left to right."""
        each: Iterable[Tensor] = (self._mirrored(network, windows, sides, sentences) for network in self.networks)
        if any(network.outputs is None for network in self.networks):
            each = list(each)  # what they all give must be known before any is added
        total = None
        for network, scores in zip(self.networks, each, strict=True):
            if self.outputs == "probabilities" and network.outputs == "logits":
                separate = self.recipe.labels.painting(scores.shape[1]) is not None
                scores = scores.sigmoid() if separate else scores.softmax(1)
            if total is not None and total.shape != scores.shape:
                raise InputError(
                    f"The models give {total.shape[1]} and {scores.shape[1]} scores a voxel. Average only like ones."
                )
            total = scores if total is None else total + scores.to(total.device)
        assert total is not None
        return total if len(self.networks) == 1 else total.div_(len(self.networks))

    def scores_of(self, network: Network, windows: Tensor, sentences: list[str] | None = None) -> Tensor:
        with self.watching(network):
            return network(windows, sentences)

    def watching(self, network: Network) -> AbstractContextManager[None]:
        """Surrounds a call of the network, so that any other module that it calls is in eval mode too."""
        return self._eval_mode.catching_others() if self._eval_mode and network in self._watched else nullcontext()

    def _mirrored(
        self, network: Network, windows: Tensor, sides: Sequence[int | None], sentences: list[str] | None
    ) -> Tensor:
        alone = len(self.networks) == len(self.mirrors) == 1  # else a model that works in place would spoil the windows
        total = self.scores_of(network, windows if alone else windows.clone(), sentences)
        for axes in self.mirrors[1:]:
            dimensions = [axis + 2 for axis in axes]
            swapped = [at for at, side in enumerate(sides) if side in axes]
            texts = sentences and [other_side(text) if at in swapped else text for at, text in enumerate(sentences)]
            scores = self.scores_of(network, windows.flip(dimensions), texts).flip(dimensions)
            if self.recipe.labels.pairs:
                twins = self.recipe.labels.mirrored_channels(scores.shape[1])
                for at in swapped:
                    scores[at] = scores[at, twins]
            total = scores.add_(total)  # into the flipped copy, since the model may still own what it returned
        return total if len(self.mirrors) == 1 else total.div_(len(self.mirrors))


def _move(module: nn.Module, device: torch.device) -> None:
    with torch.inference_mode(False):  # or, in Lightning's validation, weights could not be trained afterwards
        module.to(device)


def _device_of(module: nn.Module) -> torch.device | None:
    weight = next(chain(module.parameters(), module.buffers()), None)
    return None if weight is None else weight.device


def _may_call_others(network: Network) -> bool:
    """A saved network calls no module. A compiled one cannot be watched: torch would compile the watcher into it."""
    compiled = [
        hasattr(one, "_torchdynamo_orig_callable") or getattr(one, "_compiled_call_impl", None) is not None
        for one in (network.function, *network.layers)
    ]
    return not isinstance(network.function, Graph) and not any(compiled)
