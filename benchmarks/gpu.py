"""What the GPU benchmarks share. They make their own data. With the CPU standing in, it is small."""

import time

import numpy as np
import torch

from tests.conftest import GPU_TWIN


def sized(on_a_gpu, in_the_twin):
    return in_the_twin if GPU_TWIN else on_a_gpu


def wait_for_the_device():
    if not GPU_TWIN:
        torch.cuda.synchronize()


def phantom(shape, seed=0, shells=24):
    """An int16 CT of a body in air, with noise so that it compresses about as a scan does; and its shells as labels."""
    z, y, x = (np.float32(line) for line in np.ogrid[tuple(slice(-1, 1, length * 1j) for length in shape)])
    depth = np.maximum(1 - z * z / 2 - y * y - x * x, 0)
    labels = np.ceil(depth * shells).astype(np.uint8)
    values = np.array([-1000, *(np.arange(shells) * 37 % 600 - 200)], np.int16)
    return values[labels] + np.random.default_rng(seed).integers(-25, 26, shape, np.int16), labels


def busy_share(work):
    """Of the wall time of `work`, the share in which the device runs a kernel or a copy."""
    kind = sized("CUDA", "CPU")
    with torch.profiler.profile(activities=[getattr(torch.profiler.ProfilerActivity, kind)]) as profile:
        began = time.perf_counter()
        work()
        wait_for_the_device()
        seconds = time.perf_counter() - began
    events = [event for event in profile.events() if event.device_type.name == kind]
    busy_us, reached = 0.0, -np.inf
    for start, end in sorted((event.time_range.start, event.time_range.end) for event in events):
        busy_us += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return busy_us / 1e6 / seconds
