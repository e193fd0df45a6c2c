import re
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch

from tests import triton_rig
from tests.render.scenes import GRID, VIEWS, noise, worst_difference
from volgrid.errors import InputError
from volgrid.geometry import Boxes, View
from volgrid.render import frames, resident, stream, tensors

compiled_for_h100, device, interpreted = triton_rig.compiled_for_h100, triton_rig.device, triton_rig.interpreted

# its interpreter computes with NumPy
pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore::RuntimeWarning:triton")]
MEAN, STD = (0.48, 0.46, 0.41), (0.27, 0.26, 0.28)


def as_frames(tensor):
    return tensor.permute(0, 2, 3, 1).squeeze(3).numpy(force=True)


@pytest.mark.parametrize("options", VIEWS)
def test_every_device_is_within_a_grey_level_of_the_cpu_renderer(options, device):
    view = View.of(GRID, **options)
    for scan in (noise("uint16"), noise("int16", -0.7, 200)):
        assert worst_difference(as_frames(tensors([(scan, view)], device)), frames(scan, view)) <= 1
    scan = noise("float32")
    assert worst_difference(as_frames(tensors([(resident(scan, device), view)], device)), frames(scan, view)) <= 1


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_a_mixed_batch_is_its_uint8_frames_normalised(dtype, device):
    boxes = Boxes([[2, 3, 0, 12, 9, 7], [8, 3, 0, 20, 15, 4]], label=["cyst", "tear"])
    batch = [
        (noise(), View.of(GRID, size=(66, 20), slices=2), boxes),
        ([noise(seed=seed) for seed in range(3)], View.of(GRID, "coronal", (66, 20), 1)),
    ]
    levels = tensors(batch, device)
    want = np.concatenate([frames(*batch[0][:2], boxes=boxes), frames(*batch[1])])
    assert worst_difference(as_frames(levels), want) <= 1
    mean, std = (torch.tensor(values, device=device)[:, None, None] for values in (MEAN, STD))
    normalised = tensors(batch, device, dtype=dtype, mean=MEAN, std=STD)
    torch.testing.assert_close(normalised, ((levels / 255 - mean) / std).to(dtype))


def test_the_peak_window_is_exact_on_every_device(device):
    scan, view = noise("float32").stored * np.float32(1e-6), View.stored(GRID, window="peak")
    scan[1] = 0
    np.testing.assert_array_equal(as_frames(tensors([(scan, view)], device)), frames(scan, view))


def test_stream_gives_each_batch_in_order(device):
    batches = [[(noise(seed=seed), View.of(GRID, slices=1))] for seed in range(4)]
    for got, batch in zip(stream(iter(batches), device), batches, strict=True):
        assert torch.equal(got, tensors(batch, device))
    assert list(stream([], device)) == []


def test_stream_reads_the_next_batch_while_the_last_is_in_use():
    read = threading.Event()

    class Watched:
        def __array__(self, dtype=None, copy=None):
            read.set()
            return noise().stored

    batches = stream([[(noise(), View.of(GRID))], [(Watched(), View.of(GRID))]], "cpu")
    next(batches)
    assert read.wait(30)


def test_a_stream_on_the_cpu_does_not_start_cuda(monkeypatch):
    def start():
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess.")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "_lazy_init", start)
    assert len(list(stream([[(noise(), View.of(GRID))]] * 2, "cpu"))) == 2


def test_bad_batches_are_refused():
    entry = noise(), View.of(GRID)
    for batch, options, message in [
        ([], {}, "at least one"),
        (entry, {}, "A batch is a list"),
        ([entry, (noise(), View.of(GRID, size=8))], {}, "same size"),
        ([entry], {"mean": 0.5}, "floating dtype"),
        ([entry], {"dtype": torch.half, "std": (1, 1)}, "one number or three"),
    ]:
        with pytest.raises(InputError, match=message):
            tensors(batch, "cpu", **options)


def test_the_fused_kernels_compile_for_an_h100(compiled_for_h100):
    tensors([(noise(), View.of(GRID, size=448))], "cpu", dtype=torch.bfloat16, mean=MEAN, std=STD)
    tensors([(noise("uint16"), View.of(GRID, (1, 2, 3), 9, window="slice"))], "cpu")
    tensors([(noise("float32"), View.of(GRID, "sagittal", 1, slab=3))], "cpu")
    assert [kernel.name for kernel in compiled_for_h100] == ["_draw", "_cut", "_draw", "_cut", "_draw"]
    assert all(kernel.asm["cubin"].startswith(b"\x7fELF") for kernel in compiled_for_h100)
    assert "st.global.v" in compiled_for_h100[0].asm["ptx"]


@pytest.mark.parametrize(("width", "store"), [(392, "v2.b32"), (420, "v2.b32"), (378, "b32"), (375, "b16")])
def test_stores_are_as_wide_as_the_rows_alignment_allows(width, store, compiled_for_h100):
    tensors([(noise(), View.of(GRID, size=(width, 21)))] * 2, "cpu", dtype=torch.float16, mean=MEAN, std=STD)
    for kernel in compiled_for_h100:
        assert set(re.findall(r"st\.global\.([\w.]+)", kernel.asm["ptx"])) == {store}


@pytest.mark.parametrize("window", [None, "slice", (0, 100)])
def test_a_tensor_is_drawn_without_reading_a_value_back(window):
    """A meta tensor has no values, so whatever would wait for a device raises."""
    view = View.of(GRID, **({"window": window} if window else {}))
    assert tensors([(torch.empty(GRID.shape, device="meta"), view)], "meta").shape == (len(view), 1, *view.size[::-1])


def test_a_tensors_own_window_is_an_arrays(device):
    view, voxels = View.of(GRID), noise("float32").stored
    for values in (voxels, np.full_like(voxels, np.nan)):
        drawn = as_frames(tensors([(torch.from_numpy(values).to(device), view)], device))
        assert worst_difference(drawn, frames(values, view)) <= 1


def test_kernels_and_renderer_need_only_numpy_numba_and_torch():
    script = """
import sys
from importlib import import_module
absent = "PIL scipy skimage zarr numcodecs nibabel SimpleITK pydicom h5py polars pyarrow msgspec typer rich monai"
sys.modules.update(dict.fromkeys([*absent.split(), "torchvision", "triton"]))
import numpy as np
import volgrid
view, scan = volgrid.View.of(volgrid.Grid.unoriented((2, 3, 4))), np.arange(24, dtype="int16").reshape(2, 3, 4)
grey = volgrid.render.frames(scan, view)
assert "torch" not in sys.modules
assert (volgrid.render.tensors([(scan, view)], "cpu")[:, 0].numpy() == grey).all()
assert volgrid.box_iou(np.array([[0.0, 0, 1, 1]]), np.array([[0.0, 0, 2, 1]])) == 0.5
for name in ("draw_torch", "overlap_torch", "linking"):
    import_module(f"volgrid_kernels.{name}")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
