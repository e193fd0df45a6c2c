"""The torch modules behind a callable, such as the `net` of `lambda x: net(x).softmax(1)`.

They decide its device and its dtype, and must be in eval mode while it runs.
"""

import dis
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook

_MOST_STEPS, _MOST_ITEMS = 6, 64  # from the callable to a module, and looked at in a list or a dict
TORCHS_ATTRIBUTES = frozenset(vars(nn.Module()))  # those that every module has


def modules_behind(function: Any) -> list[nn.Module]:
    """Those that it is, holds or names, nearest first. None of them is a part of an earlier one."""
    found, seen = list[nn.Module](), dict[int, Any]()  # by id; holding each keeps its id from being used again
    attributes = {"__call__"}  # of an object, only those that the code found so far has named are followed
    reached = [function]
    for _ in range(_MOST_STEPS):
        following = list[Any]()
        for one in reached:
            if id(one) in seen:
                continue
            if isinstance(one, nn.Module):
                found.append(one)
                seen |= {id(layer): layer for layer in one.modules()}
                following += _unregistered(one)
            else:
                following += _referred_to(one, attributes)
                seen[id(one)] = one
        reached = following
    return found


def _unregistered(module: nn.Module) -> Iterator[Any]:
    """What a module holds without torch knowing of it, such as a plain list of networks or a lambda."""
    for layer in module.modules():
        for name, value in vars(layer).items():
            if name not in TORCHS_ATTRIBUTES and isinstance(
                value, list | tuple | dict | FunctionType | MethodType | partial
            ):
                yield value


def _referred_to(one: Any, attributes: set[str]) -> Iterable[Any]:
    if isinstance(one, FunctionType):
        attributes.update(_attributes_in(one))
        return _variables(one)
    if isinstance(one, MethodType):
        return one.__func__, one.__self__
    if isinstance(one, partial):
        return one.func, *one.args, *one.keywords.values()
    if isinstance(one, list | tuple | dict):
        return islice(one.values() if isinstance(one, dict) else one, _MOST_ITEMS)
    if isinstance(one, type | ModuleType):  # their functions would lead through whole libraries
        return [value for name, value in vars(one).items() if name in attributes and isinstance(value, nn.Module)]
    methods = _named_methods(type(one), attributes)
    return [*(value for name, value in getattr(one, "__dict__", {}).items() if name in attributes), *methods]


def _named_methods(kind: type, attributes: set[str]) -> list[FunctionType]:
    """With those that they name in turn. What they name is added to `attributes`."""
    members = {name: value for base in reversed(kind.__mro__) for name, value in vars(base).items()}
    unnamed = {name: value for name, value in members.items() if isinstance(value, FunctionType)}
    methods = list[FunctionType]()
    while names := sorted(unnamed.keys() & attributes):
        methods += [unnamed.pop(name) for name in names]
        attributes.update(name for method in methods for name in _attributes_in(method))
    return methods


def _attributes_in(function: FunctionType) -> list[str]:
    return [name for code in _codes(function.__code__) for name in code.co_names]


def _variables(function: FunctionType) -> Iterator[Any]:
    """The values of those that it takes from outside."""
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it has no value yet
            yield cell.cell_contents
    yield from function.__defaults__ or ()
    yield from (function.__kwdefaults__ or {}).values()
    for code in _codes(function.__code__):
        for instruction in dis.get_instructions(code):
            if instruction.opname == "LOAD_GLOBAL":
                yield function.__globals__.get(instruction.argval)


def _codes(code: CodeType) -> Iterator[CodeType]:
    """With that of the functions and the comprehensions within it."""
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _codes(inner)


class EvalMode:
    """Puts modules in eval mode, and each of their layers back as it was."""

    def __init__(self) -> None:
        self._were_training = dict[nn.Module, bool]()  # parents come before their layers
        self._thread = threading.get_ident()

    def enter(self, module: nn.Module) -> None:
        modes = {layer: _is_training(layer) for layer in module.modules() if layer not in self._were_training}
        self._were_training |= modes
        if any(modes.values()):
            _set_mode(module, training=False)

    @contextmanager
    def catching_others(self) -> Iterator[None]:
        """Any module that this thread calls meanwhile enters it too: no search finds all that code can reach."""
        with register_module_forward_pre_hook(self._before_call):
            yield

    def restore(self) -> None:
        """Through `train`, in which a layer may undo what it did for eval mode, as an adapter that merges does."""
        for layer, was_training in self._were_training.items():
            if _is_training(layer) != was_training:
                _set_mode(layer, training=was_training)

    def _before_call(self, module: nn.Module, _: Any) -> None:
        if _is_training(module) and threading.get_ident() == self._thread:
            self.enter(module)


def _is_training(layer: nn.Module) -> bool:
    return bool(getattr(layer, "training", False))  # a frozen TorchScript module has no mode


def _set_mode(module: nn.Module, *, training: bool) -> None:
    with suppress(NotImplementedError):  # an exported module keeps the mode that it was traced in
        module.train(training)
