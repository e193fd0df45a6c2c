"""The device that a model runs on: which one, in what precision, and for how long."""

import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from volgrid.errors import InputError

HOST = torch.device("cpu")
DeviceLike = str | torch.device


def checked_device(device: DeviceLike, place: int | None = None) -> torch.device:
    """Processes that share a machine take its GPUs in turn, each by its `place` among them, unless one is named."""
    try:
        chosen = torch.device(device)
        if chosen.type == "cuda" and chosen.index is None and torch.cuda.is_available():
            chosen = torch.device("cuda", _own_gpu(place))
        return torch.empty(0, device=chosen).device
    except (RuntimeError, AssertionError, ImportError) as error:  # a torch without that kind raises any of these
        raise InputError(f"--device {device} cannot be used: {str(error).splitlines()[0]}") from None


def best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def _own_gpu(place: int | None) -> int:
    if chosen := torch.cuda.current_device():  # it is the first unless the program has set another
        return chosen
    place = int(os.environ.get("LOCAL_RANK", place or 0))  # torchrun's and Lightning's
    return place % torch.cuda.device_count()


def is_out_of_memory(error: Exception) -> bool:
    """cuBLAS, cuDNN and Apple's GPUs say so only in the message of a plain RuntimeError."""
    signs = ("out of memory", "_ALLOC_FAILED", "_ALLOCATION_FAILED")
    return isinstance(error, torch.OutOfMemoryError) or any(sign in str(error) for sign in signs)


def gains_from_mixed_precision(device: torch.device) -> bool:
    return device.type == "cuda"


@contextmanager
def tuned(device: torch.device) -> Iterator[None]:
    """Every window has one shape, so it pays for cuDNN to try its algorithms, unless the user wants repeatable ones."""
    if device.type != "cuda":
        yield
        return
    cudnn = torch.backends.cudnn
    before = cudnn.benchmark
    cudnn.benchmark = before or not (cudnn.deterministic or torch.are_deterministic_algorithms_enabled())
    try:
        with torch.cuda.device(device):
            yield
    finally:
        cudnn.benchmark = before


def staged(tensor: Tensor, device: torch.device) -> Tensor:
    """In host memory from which it travels to the device at full speed, while the host goes on."""
    if device.type != "cuda":
        return tensor
    with torch.cuda.device(device):  # or this thread would start CUDA on the first GPU
        return tensor.pin_memory()


class Stopwatch:
    """Adds up the time that a device spends on work. A GPU's calls return before it has done them, so it is timed by
    events in its own queue, which keep nobody waiting."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._seconds = 0.0
        self._events = deque[tuple[torch.cuda.Event, torch.cuda.Event]]()

    @contextmanager
    def timing(self) -> Iterator[None]:
        if self._device.type == "cuda":
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            start.record()
            yield
            end.record()
            self._events.append((start, end))
        else:
            began = time.perf_counter()
            yield
            if self._device.type != "cpu":
                torch.accelerator.synchronize(self._device)
            self._seconds += time.perf_counter() - began

    def lap(self) -> float:
        """The seconds of the work that has been finished since the last lap."""
        while self._events and self._events[0][1].query():
            start, end = self._events.popleft()
            self._seconds += start.elapsed_time(end) / 1000
        seconds, self._seconds = self._seconds, 0.0
        return seconds
