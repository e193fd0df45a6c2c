"""Prediction on a GPU. Those tests that are not marked so take the GPU's path with CPU tensors, or mock CUDA."""

from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pytest
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation

import volgrid
from tests.lesion_cohort import bright_parts, in_order, lesion_store, slice_boxes
from volgrid import Grid, VolgridError
from volgrid.data import PatchDataset, load_model, predict, save_model
from volgrid.data.samplers import GridSampler
from volgrid.predict import hardware
from volgrid.predict.cases import StoredCase
from volgrid.predict.masks.collector import MaskCollector
from volgrid.predict.volumes import RecipePreprocessing

pytestmark = pytest.mark.torch


@pytest.fixture
def patches(tmp_path):
    """Two patients with a scaled integer scan, and one of doubles with NaN that lies obliquely to it."""
    store, rng, tilted = volgrid.create(tmp_path / "store"), np.random.default_rng(0), np.diag([1.3, 1.1, 0.9, 1])
    tilted[:3] = Rotation.from_euler("x", 10, degrees=True).as_matrix() @ tilted[:3]
    for subject, shape in (("a", (20, 30, 34)), ("b", (5, 26, 21))):
        smooth = ndimage.gaussian_filter(rng.normal(size=(2, *shape)), (0, 1, 1, 1))
        smooth[1, 2, 3] = np.nan
        grid = Grid(shape, np.diag([2.0, -1, 1, 1]))
        store.write(f"{subject}/1/T1", (1000 * smooth[0] + 2000).astype(np.uint16), grid=grid, kind="image")
        store.write(f"{subject}/1/T2", smooth[1], grid=Grid(shape, tilted @ grid.affine), kind="image")
    return PatchDataset(store, ["T1", "T2"], (8, 16, 12), spacing=1.4, orientation="SAR")


def network():
    torch.manual_seed(0)
    layers = torch.nn.Conv3d(2, 8, 3, padding=1), torch.nn.InstanceNorm3d(8), torch.nn.Conv3d(8, 4, 3, padding=1)
    return torch.nn.Sequential(*layers)


def masks(model, patches, **options):
    return np.concatenate([patches.store[key][...].ravel() for key in predict(model, patches, **options)])


@pytest.fixture
def want(patches):
    """In numba, which is why this comes before a fixture that turns that off."""
    labels = masks(network(), patches, flip=[2])
    assert np.bincount(labels).min() > 0.05 * len(labels)
    return labels


def test_the_torch_path_gives_numbas_masks(patches, want, torch_path):
    assert np.mean(masks(network(), patches, flip=[2]) == want) > 0.9995


def test_windows_are_cut_on_the_device(patches):
    scans, meta = StoredCase(patches.store, "b/1", ("T1", "T2")).read(), torch.device("meta")
    volume = RecipePreprocessing(patches.recipe, GridSampler(0.25)).volume(scans, meta).to(meta)
    for start in volume.tiling.windows:
        window = volume.window(start)
        assert (window.device, window.dtype, window.shape) == (meta, torch.float32, (2, 8, 16, 12))


@pytest.mark.gpu
@pytest.mark.parametrize(("precision", "least"), [("float32", 0.995), ("mixed", 0.99)])  # a GPU's float32 is TF32
def test_a_gpu_gives_the_cpus_masks_by_every_route(patches, want, gpu, precision, least, tmp_path):
    model, devices = network(), set()
    save_model(tmp_path / "model", model, patches.recipe)
    model.register_forward_pre_hook(lambda _, given: devices.add(given[0].device.type))
    for route in (model, lambda x: model(x).softmax(1).log(), tmp_path / "model", load_model(tmp_path / "model", gpu)):
        got = masks(route, patches, flip=[2], device=gpu, precision=precision, resume=False)
        assert np.mean(got == want) > least
    assert devices == {gpu} and next(model.parameters()).device.type == "cpu"


@pytest.mark.gpu
def test_a_network_on_a_gpu_is_saved_and_run_on_files_with_probabilities(patches, want, gpu, tmp_path):
    save_model(tmp_path / "model", network().to(gpu), patches.recipe)
    for name, scan in patches.store["a/1"].items():
        (tmp_path / "in").mkdir(exist_ok=True)
        if scan.kind == "image":
            image = nib.Nifti1Image(scan[...].T, scan.grid.affine[:, [2, 1, 0, 3]])
            image.to_filename(tmp_path / f"in/a_{name}.nii.gz")
    outcomes, options = [], {"flip": [2], "probabilities": True}
    predict(tmp_path / "model", tmp_path / "in", out=tmp_path / "out", on_outcome=outcomes.append, **options)
    mask, scores = (nib.load(tmp_path / f"out/{part}a.nii.gz").get_fdata().T for part in ("", "probabilities/"))
    assert np.mean(mask.ravel() == want[: mask.size]) > 0.99 and np.mean(scores.argmax(0) == mask) > 0.999
    assert outcomes[0].network_seconds > 0


class Overflowing(torch.nn.Module):
    """Its scores are the network's times a million, and half precision ends at 65,504."""

    def __init__(self):
        super().__init__()
        self.network, self.gain, self.dtypes = network(), torch.nn.Conv3d(4, 4, 1, bias=False), []
        self.gain.weight.data = 1e6 * torch.eye(4).view(4, 4, 1, 1, 1)

    def forward(self, windows):
        scores = self.gain(self.network(windows))
        self.dtypes.append(scores.dtype)
        return scores


@pytest.fixture
def mixed_anywhere(monkeypatch):
    monkeypatch.setattr(hardware, "gains_from_mixed_precision", lambda device: True)


def test_float32_takes_over_where_mixed_precision_overflows(patches, want, any_device, mixed_anywhere):
    model = Overflowing()
    assert np.mean(masks(model, patches, flip=[2], device=any_device) == want) > 0.995
    assert (model.dtypes[0], model.dtypes[-1]) == (torch.float16, torch.float32)


@pytest.mark.parametrize("dtype", [torch.bool, torch.float32])
def test_a_threshold_does_not_hide_an_overflow(patches, any_device, mixed_anywhere, dtype):
    model = Overflowing()
    decisions = lambda x: (model(x)[:, :1] > 0).to(dtype)  # noqa: E731
    want = masks(decisions, patches, device=any_device, precision="float32")
    assert 0.1 < want.mean() < 0.9 and np.mean(masks(decisions, patches, device=any_device) == want) > 0.999


@pytest.mark.gpu
def test_a_network_that_was_moved_in_inference_mode_can_be_trained_afterwards(patches, gpu):
    model = network()
    with torch.inference_mode():
        predict(model, patches, device=gpu)
    model(torch.randn(1, 2, 4, 4, 4)).sum().backward()
    assert not model[0].weight.is_inference() and model[0].weight.grad is not None


def test_float32_takes_over_where_an_operation_has_no_half_precision(patches, want, mixed_anywhere):
    def model(x, inner=network()):  # noqa: B008
        scores = inner(x)
        if scores.dtype == torch.float16:
            raise NotImplementedError("not implemented for 'Half'")
        return scores

    np.testing.assert_array_equal(masks(model, patches, flip=[2]), want)


@pytest.mark.gpu
def test_scores_that_are_never_finite_fail_their_case_alone(patches, gpu):
    with pytest.raises(VolgridError, match=r"1 of 2 .*\nb/1/prediction: [\d,]+ class scores are NaN"):
        predict(lambda x: x / x[:, :1, -1:].abs().sum((2, 3, 4), keepdim=True), padded(patches), device=gpu)
    assert "a/1/prediction" in patches.store


def padded(patches):
    """Only b is thinner than these windows, so only its last slices are zeros."""
    return PatchDataset(patches.store, ["T1"], (8, 32, 36))


def test_out_of_memory_halves_the_batch_and_then_blends_on_the_host(patches, want, any_device, monkeypatch):
    model, sizes, collected_on, add = network(), [], [], MaskCollector.add

    def limited(_, given):
        sizes.append(len(given[0]))
        if len(given[0]) > 4:
            raise RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate(handle)")
        if len(given[0]) > 2:
            raise torch.OutOfMemoryError

    def add_while_it_fits(collector, start, scores, logits):
        on_host = collector._device is hardware.HOST
        collected_on.append(on_host)
        add(collector, start, scores, logits)
        if not on_host and collector._placement.shape[0] == 20 and any(start):  # midway through the larger case
            raise torch.OutOfMemoryError

    model.register_forward_pre_hook(limited)
    monkeypatch.setattr(MaskCollector, "add", add_while_it_fits)
    monkeypatch.setattr("volgrid_kernels.devices.uses_numba", lambda device: device is hardware.HOST)
    assert (
        np.mean(masks(model, patches, flip=[2], device=any_device, batch_size=8, precision="float32") == want) > 0.995
    )
    assert list(dict.fromkeys(sizes)) == [8, 4, 2, 1]
    assert any(collected_on) and not collected_on[-1]  # the next case is on the device again


def test_a_model_that_does_not_fit_at_all_is_named(patches):
    def model(x):
        raise torch.OutOfMemoryError

    with pytest.raises(VolgridError, match="too little memory for the model and one window"):
        predict(model, patches)


def test_processes_on_one_machine_take_a_gpu_each(monkeypatch):
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    for name, value in {"is_available": True, "device_count": 4, "current_device": 0}.items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    monkeypatch.setattr(torch, "empty", lambda _, device: SimpleNamespace(device=device))
    assert [hardware.checked_device("cuda", place).index for place in (0, 1, 5, None)] == [0, 1, 1, 0]
    assert hardware.checked_device("cuda:3", 0).index == 3
    monkeypatch.setenv("LOCAL_RANK", "3")
    assert hardware.checked_device("cuda", 12).index == 3
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 2)  # as under Lightning's devices=[2, 3]
    assert hardware.checked_device("cuda", 12).index == 2


def test_a_gpus_time_is_that_of_its_finished_work(monkeypatch):
    gpu = SimpleNamespace(queued_ms=0, done_ms=0)

    class Event:
        def __init__(self, enable_timing):
            assert enable_timing

        def record(self):
            self.at = gpu.queued_ms

        def query(self):
            return self.at <= gpu.done_ms

        def elapsed_time(self, end):
            return end.at - self.at

    monkeypatch.setattr(torch.cuda, "Event", Event)
    stopwatch = hardware.Stopwatch(torch.device("cuda"))
    for _ in range(3):
        with stopwatch.timing():
            gpu.queued_ms += 500
        gpu.queued_ms += 100  # the blend's
    gpu.done_ms = 1200
    assert stopwatch.lap() == 1
    gpu.done_ms = 1800
    assert stopwatch.lap() == 0.5


@pytest.mark.gpu
def test_cudnn_tunes_only_meanwhile(patches, gpu):
    tuning = set()
    predict(lambda x: tuning.add(torch.backends.cudnn.benchmark) or x, patches, device=gpu)
    assert tuning == {gpu == "cuda"} and not torch.backends.cudnn.benchmark


def test_a_detector_gets_its_neighbouring_slices_on_the_device(tmp_path, any_device):
    def detector(windows):
        assert windows.device.type == any_device
        found = bright_parts(windows.cpu(), channel=2)
        return [volgrid.Boxes(torch.tensor(boxes.corners, device=any_device)) for boxes in found]

    store = lesion_store(tmp_path / "store", 2)
    slices = PatchDataset(store, ["T1"], (16, 24), neighbours=1, normalise=None, subjects=["p0"])
    predict(detector, slices, "next", device=any_device, flip=[2])
    assert in_order(store["p0/1/T1"].box_sets["next"].corners) == in_order(slice_boxes(store["p0/1/mask"][1:]))
