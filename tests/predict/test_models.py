"""Whose recipe a model runs with, what becomes of its modules, and when its results count as made already."""

import copy
import functools
import sys
import time
from concurrent import futures
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
import torch
from monai.inferers import sliding_window_inference

import volgrid
from volgrid import InputError
from volgrid.data import PatchDataset, Recipe, load_model, predict, save_model
from volgrid.formats.prediction_records import TRAINING_SUBJECT
from volgrid.predict.jobs import Job, JobQueue, Work
from volgrid.predict.networks.callables import modules_behind
from volgrid.store import training_scans

pytestmark = pytest.mark.torch


@pytest.fixture
def patches(own):
    return PatchDataset(own, ["T1", "T2"], (12, 32, 32), subjects=["b"])


def network(seed=0):
    """In training mode, as straight after training."""
    torch.manual_seed(seed)
    nn = torch.nn
    net = nn.Sequential(nn.Conv3d(2, 6, 3, padding=1), nn.BatchNorm3d(6), nn.Dropout(0.5), nn.Conv3d(6, 3, 1))
    net.settings, net._shifts, net.neighbours = {"cuts": [1]}, np.zeros(3), torch.eye(3).to_sparse()
    return net


def mask(model, source, **options):
    (key,) = predict(model, source, **options)
    return getattr(source, "store", source)[key][...]


def test_a_saved_model_uses_its_own_recipe_whatever_the_dataset_has(own, patches, tmp_path):
    want = mask(network(), patches)
    save_model(tmp_path / "model", network(), patches.recipe)
    other = PatchDataset(own, ["T2", "T1"], 16, subjects=["b"], normalise=None, spacing=3)
    assert np.mean(mask(network(), other) == want) < 0.9
    loaded = load_model(tmp_path / "model")
    for model in (loaded, tmp_path / "model", [loaded, str(tmp_path / "model")]):
        np.testing.assert_array_equal(mask(model, other), want)
    np.testing.assert_array_equal(mask(lambda x: 2 * loaded(x), own, subjects=["b"]), want)
    np.testing.assert_array_equal(mask(network(), other, recipe=patches.recipe), want)

    save_model(tmp_path / "other", network(), other.recipe)
    for model, options, message in (
        (lambda x: loaded(x), {}, "differs from the given one in its sequences"),
        ([loaded, network()], {}, "differs from the given one in its sequences"),
        (loaded, {"recipe": other.recipe}, "has its own recipe"),
        ([loaded, tmp_path / "other"], {}, "The models differ in their sequences"),
        (loaded, {"orientation": "SAR"}, "knows the orientation"),
    ):
        with pytest.raises(InputError, match=message):
            predict(model, other, **options)


def test_a_plain_network_on_a_store_needs_a_recipe_that_says_what_it_was_trained_on(own, patches):
    with pytest.raises(InputError, match="has no recipe"):
        predict(network(), own)
    with pytest.raises(InputError, match="what spacing and orientation"):
        predict(network(), own, recipe=Recipe(["T1", "T2"], (12, 32, 32)))
    stated = Recipe(["T1", "T2"], (12, 32, 32), spacing="native", orientation="native")
    np.testing.assert_array_equal(mask(network(), own, recipe=stated, subjects=["b"]), mask(network(), patches))


def test_a_patients_scans_are_compared_with_the_training_scans_once_for_all_visits(tmp_path, monkeypatch):
    store, rng = volgrid.create(tmp_path), np.random.default_rng(0)
    grid = volgrid.Grid.unoriented((8, 8, 8), (1, 1, 1))
    for session in ("known/1", "known/2", "new/1", "new/2", "new/3"):
        store.write(f"{session}/T1", rng.random(grid.shape, np.float32), grid=grid, kind="image")
    store.set_meta("known/2", split="train")
    recipe = Recipe.fit(store, ["T1"], where={"split": "train"}, quiet=True)
    compared, is_among = [], training_scans.is_among

    def slow_is_among(scan, checksums):
        compared.append(scan.key)
        time.sleep(0.05)
        return is_among(scan, checksums)

    def queue_as_on_a_gpu(*arguments):
        queue = JobQueue(*arguments)
        queue._threads, queue._readers = 4, futures.ThreadPoolExecutor(4)
        return queue

    monkeypatch.setattr(training_scans, "is_among", slow_is_among)
    monkeypatch.setattr("volgrid.predict.runner.JobQueue", queue_as_on_a_gpu)
    keys = predict(torch.nn.Conv3d(1, 2, 1), store, recipe=recipe)
    marked = [key for key in keys if store[key].meta.get(TRAINING_SUBJECT)]
    assert marked == ["known/1/prediction", "known/2/prediction"]
    assert len(compared) == len(set(compared)) == 5


class Holder:
    def __init__(self, net):
        self.parts = {"net": net}

    def __call__(self, x):
        return self.scores(x)

    def scores(self, x):
        return self.parts["net"](x)


class Unregistered(torch.nn.Module):
    def __init__(self, net):
        super().__init__()
        self.nets = [net]

    def forward(self, x):
        return self.nets[0](x)


def as_a_global(net):
    """As in a script or a notebook."""
    global NET
    NET = net
    return lambda x: [NET(x) for _ in "x"]


def in_a_python_module(net):
    (module := ModuleType("training")).net = net
    return lambda x: module.net.forward(x)


WRAPPERS = {
    "closure": lambda net: lambda x: net(x).softmax(1).log(),
    "global": as_a_global,
    "default": lambda net: lambda x, inner=net: inner(x),
    "method": lambda net: net.forward,
    "partial": lambda net: functools.partial(sliding_window_inference, roi_size=-1, sw_batch_size=9, predictor=net),
    "object": Holder,
    "object's method": lambda net: Holder(net).scores,
    "attribute": lambda net: lambda x, state=SimpleNamespace(model=net): state.model(x),  # noqa: B008
    "unregistered": Unregistered,
    "of a Python module": in_a_python_module,
    "beside one in half precision": lambda net: lambda x, nets=(network().half(), net): nets[1](x),  # noqa: B008
    "decorated": lambda net: torch.inference_mode()(lambda x: net(x)),
}


@pytest.mark.parametrize("name", [*WRAPPERS, "out of sight"])
def test_a_wrapped_network_gives_its_own_mask_and_is_left_as_it_was(patches, name, monkeypatch):
    net = network()
    net[3].eval()
    before, modes = copy.deepcopy(net.state_dict()), [layer.training for layer in net.modules()]
    if name in WRAPPERS:
        wrapped = WRAPPERS[name](net)
        assert net in modules_behind(wrapped)
    else:
        monkeypatch.setitem(sys.modules, "hidden", SimpleNamespace(net=net))
        wrapped = lambda x: sys.modules["hidden"].net(x)  # noqa: E731
        assert not modules_behind(wrapped)
    assert np.mean(mask(wrapped, patches) == mask(network().eval(), patches)) > 0.999  # softmax rounds
    assert [layer.training for layer in net.modules()] == modes
    torch.testing.assert_close(net.state_dict(), before, atol=0, rtol=0)


def test_a_wrapped_network_gets_its_dtype_and_is_saved_in_eval_mode(patches, tmp_path):
    net, want = network().double(), mask(network(), patches)
    assert np.mean(mask(lambda x: net(x), patches) == want) > 0.9999
    save_model(tmp_path / "model", lambda x: net(x), patches.recipe)
    assert np.mean(mask(tmp_path / "model", patches) == want) > 0.9999 and net.training


def test_a_compiled_network_is_not_compiled_again_for_each_batch(patches):
    net, graphs = network(), []
    compiled = torch.compile(net, backend=lambda graph, _: graphs.append(graph) or graph, dynamic=False)
    for model in (compiled, lambda x: compiled(x)):
        np.testing.assert_array_equal(mask(model, patches, batch_size=1), mask(network(), patches, batch_size=1))
    assert len(graphs) == 1 and net.training


@pytest.mark.filterwarnings("ignore:.*torch.jit.*")
def test_an_exported_and_a_frozen_network_run(patches):
    net, want = network().eval(), mask(network(), patches, batch_size=1)
    exported = torch.export.export(net, (torch.zeros(1, 2, 12, 32, 32),)).module()
    frozen = torch.jit.freeze(torch.jit.trace(net, torch.zeros(1, 2, 12, 32, 32)))
    for model in (exported, lambda x: exported(x), frozen, lambda x: frozen(x)):
        assert np.mean(mask(model, patches, batch_size=1) == want) > 0.9999


def test_a_layer_is_told_that_it_trains_again(patches):
    class Merging(torch.nn.Identity):
        def train(self, mode=True):
            self.merged = not mode
            return super().train(mode)

    net = network().extend([Merging().train(), Merging().eval()])
    predict(net, patches)
    assert [(layer.training, layer.merged) for layer in net[-2:]] == [(True, False), (False, True)]


def test_a_student_does_not_get_the_recipe_of_the_teacher_that_it_holds(own, patches, tmp_path):
    save_model(
        tmp_path / "teacher", network(1), PatchDataset(own, ["T1", "T2"], 16, normalise=None, missing="skip").recipe
    )
    student = Unregistered(network())
    student.teacher = load_model(tmp_path / "teacher")
    with pytest.raises(InputError, match="Say which one it takes"):
        predict(student, patches)
    with pytest.raises(InputError, match="has no recipe"):
        predict(student, own)
    np.testing.assert_array_equal(mask(student, patches, recipe=patches.recipe), mask(network(), patches))


def statuses(model, patches, **options):
    outcomes = []
    predict(model, patches, on_outcome=outcomes.append, **options)
    return [outcome.status for outcome in outcomes]


def test_a_function_never_resumes(patches):
    net = network()
    first = mask(wrapped := lambda x: net(x), patches)
    net.load_state_dict(network(1).state_dict())
    with pytest.warns(match="Nothing tells this function from another"):
        second = mask(wrapped, patches, resume=True)
    assert (second == mask(network(1), patches)).all() and np.mean(second == first) < 0.9


@pytest.mark.parametrize(
    "change",
    [
        lambda net: net[1].running_mean.add_(1),
        lambda net: setattr(net[1], "eps", 0.5),
        lambda net: net[3].bias.data.add_(1),
        lambda net: net.settings["cuts"].append(2),
        lambda net: net._shifts.fill(1),
    ],
)
@pytest.mark.parametrize("wrap", [lambda net: net, Unregistered])
def test_a_module_resumes_until_a_weight_or_a_setting_changes(patches, change, wrap):
    net = network()
    assert statuses(wrap(net), patches, resume=True) == ["written"]
    assert statuses(wrap(network()), patches, resume=True) == ["unchanged"]
    change(net)
    assert statuses(wrap(net), patches, resume=True) == ["written"]


def test_a_saved_model_resumes_until_an_option_or_a_scan_changes(own, patches, tmp_path):
    save_model(model := tmp_path / "model", network(), patches.recipe)
    assert [statuses(model, patches)[0] for _ in range(6)] == ["written"] + ["unchanged"] * 5
    for options in ({"resume": False}, {"flip": [1]}, {"overlap": 0.5}, {"largest": True}, {"names": {1: "a"}}, {}):
        assert statuses(model, patches, **options) == ["written"]
    own.write("b/1/T2", own["a/1/T2"][...], like="b/1/T2")
    assert statuses(model, patches) == ["written"]


def test_a_dataset_that_fills_in_absent_sequences_is_predicted_with_zeros_for_them(own):
    both = PatchDataset(own, ["T1", "T2"], (12, 32, 64), missing="zeros", patches=1)
    (key,) = predict(net := network().eval(), both, subjects=["c"])
    window = next(item for item in both if item["key"] == "c/1")["image"]
    np.testing.assert_array_equal(own[key][...], net(window[None])[0, :, :6, :30].argmax(0))
    with pytest.raises(volgrid.VolgridError, match="c/1/prediction: It lacks the model's T2"):
        predict(net, own, recipe=both.recipe, subjects=["c"])
    with pytest.raises(volgrid.VolgridError, match="c/1/prediction: It lacks the model's DWI"):
        predict(net, both, recipe=Recipe(["T1", "DWI"], 16, spacing=1, orientation="SAR"), subjects=["c"])


def test_large_cases_after_a_small_one_are_not_all_read_early():
    begun, sizes = [], [1, *[1 << 40] * 9]

    def read(number, device):
        begun.append(number)
        return Work(None, None, None, sizes[number])

    jobs = [Job(str(number), functools.partial(read, number)) for number in range(len(sizes))]
    with JobQueue(jobs, torch.device("cpu"), print) as queue:
        for number in range(len(sizes)):
            assert queue.next_work()[0] == str(number)
            for _ in range(3):
                futures.wait([future for _, future in queue._reads])
                queue.read_ahead()
            assert max(begun) == max(number, 1)
