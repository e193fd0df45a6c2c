import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import torch
from monai.networks import nets
from torch.nn.attention import SDPBackend, sdpa_kernel

from volgrid import DamageError, InputError
from volgrid.data import PatchDataset, Recipe, load_model, save_model
from volgrid.predict.networks.network import first_output
from volgrid.predict.networks.operations import operation

pytestmark = pytest.mark.torch


class Odd(torch.nn.Module):
    """With a constant, a buffer that is not saved, a tensor made on the way, infinity, and several outputs."""

    def __init__(self):
        super().__init__()
        self.conv, self.shift = torch.nn.Conv3d(1, 4, 1), torch.tensor(0.3)
        self.register_buffer("gain", torch.tensor(2.0), persistent=False)

    def forward(self, x):
        ramp = torch.arange(x.shape[-1], device=x.device, dtype=torch.float32)
        first, second = self.conv(x).view(x.shape[0], 4, *x.shape[2:]).chunk(2, 1)
        return (first * self.gain + second.clamp(max=torch.inf) + ramp + self.shift).softmax(1), first


def in_place(x):
    scores = x - 1
    scores[:, :, :4].mul_(torch.zeros(32, 32).fill_diagonal_(2))
    return scores


NETWORKS = {
    "odd": Odd,
    "unet": lambda: nets.UNet(3, 1, 2, (4, 8), (2,), num_res_units=1, norm="batch", dropout=0.5),
    "dynunet": lambda: nets.DynUNet(3, 1, 2, [3] * 3, [1, 2, 2], [2, 2], [4, 8, 8], deep_supervision=True),
    "segresnet": lambda: nets.SegResNet(3, 8, 1, 2, blocks_down=(1, 1), blocks_up=(1,)),
    "unetr": lambda: nets.UNETR(1, 2, (32,) * 3, 4, 24, 24, 2),
    "with a random second output": lambda: lambda x: (x - 1, torch.randn_like(x), torch.empty_like(x).normal_()),
    "in place through a view": lambda: in_place,
    "function": lambda: lambda x: x - 1,
    "one at a time": lambda: lambda x: x.view(1, -1).view(1, *x.shape[1:]) - 1,
}


@pytest.fixture(scope="module")
def recipe(store):
    return PatchDataset(store, ["T1"], 32).recipe


@pytest.mark.parametrize("name", NETWORKS)
@torch.no_grad()
def test_a_loaded_model_gives_the_networks_scores_and_unpickles_nothing(name, recipe, tmp_path, monkeypatch):
    save_model(tmp_path, network := NETWORKS[name](), recipe)
    for module, function in ((pickle, "loads"), (pickle, "load"), (pickle, "Unpickler"), (torch, "load")):
        monkeypatch.setattr(module, function, None)
    model, windows = load_model(tmp_path), torch.randn(3, 1, 32, 32, 32)
    getattr(network, "eval", bool)()
    want = torch.cat([first_output(network(one)) for one in windows.split(1)])
    torch.testing.assert_close(model(windows), want, atol=1e-4, rtol=0)
    assert model.recipe == recipe and model.saved_networks[0].outputs == (
        "probabilities" if name == "odd" else "logits"
    )
    assert {path.name for path in tmp_path.glob("[!.]*")} == {"model.json", "recipe.json", "weights.safetensors"}


@torch.no_grad()
def test_a_list_of_2d_networks_runs_in_a_fresh_process(store, tmp_path):
    networks, windows = [torch.nn.Conv2d(1, 2, 3, padding=1) for _ in range(2)], torch.ones(1, 1, 8, 8)
    save_model(tmp_path, networks, PatchDataset(store, ["T1"], (8, 8)).recipe)
    code = (
        "import sys, torch, volgrid; print(volgrid.data.load_model(sys.argv[1])(torch.ones(1, 1, 8, 8)).sum().item())"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path], cwd=tmp_path)
    assert float(printed) == pytest.approx(sum(network(windows).sum().item() for network in networks) / 2, rel=1e-5)


def test_what_cannot_be_saved_or_loaded_is_named(recipe, tmp_path):
    with pytest.raises(InputError, match="no branch"):
        save_model(tmp_path, lambda x: x if x.sum() > 0 else -x, recipe)
    with pytest.raises(InputError, match=r"patches\.recipe"):
        save_model(tmp_path, Odd(), Recipe(["T1"]))
    with pytest.raises(InputError, match="no saved model"):
        load_model(tmp_path)
    save_model(tmp_path, Odd(), recipe)
    saved = json.loads((tmp_path / "model.json").read_text())
    for name in ("os.system", "aten.from_file.default", "aten.__class__.__init__", "aten.nothing.default"):
        saved["networks"][0]["steps"][-1]["operation"] = name
        (tmp_path / "model.json").write_text(json.dumps(saved))
        with pytest.raises(InputError, match="not one of this torch's own operations"):
            load_model(tmp_path)
    (tmp_path / "weights.safetensors").write_bytes(b"cut")
    with pytest.raises(DamageError, match="not the file that was saved"):
        load_model(tmp_path)
    (tmp_path / "model.json").write_text('{"format": 3}')
    with pytest.raises(InputError, match="its format is 3"):
        load_model(tmp_path)


class Autocasting(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.third = (torch.nn.Conv3d(n, 2, 3, padding=1) for n in (1, 2, 2))

    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            x = self.first(x)
            with torch.autocast("cpu", enabled=False):
                x = self.second(x.float())
            with torch.no_grad():
                return self.third(x)


class Attending(torch.nn.Module):
    """One back end of attention gives a result that needs no copy here, so `contiguous` leaves no trace."""

    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Conv3d(1, 8, 8, 8)

    def forward(self, x):
        heads = self.embed(x).flatten(2).transpose(1, 2).contiguous().unflatten(2, (2, 4)).transpose(1, 2)
        tokens = torch.nn.functional.scaled_dot_product_attention(heads, heads, heads).transpose(1, 2).contiguous()
        blocks = tokens.view(-1, 64, 8).transpose(1, 2).unflatten(2, (4, 4, 4))
        return torch.nn.functional.interpolate(blocks, scale_factor=8.0)


@torch.no_grad()
def test_autocast_within_a_network_is_saved_with_it(recipe, tmp_path):
    save_model(tmp_path, network := Autocasting(), recipe)
    windows = torch.randn(2, 1, 32, 32, 32)
    assert torch.equal(load_model(tmp_path)(windows), network(windows).float())


@torch.no_grad()
def test_a_view_after_attention_runs_under_another_back_end(recipe, tmp_path):
    save_model(tmp_path, network := Attending(), recipe)
    windows = torch.randn(2, 1, 32, 32, 32)
    with sdpa_kernel(SDPBackend.MATH):
        torch.testing.assert_close(load_model(tmp_path)(windows), network(windows))


class WithADouble(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("a_gain", torch.tensor(2.0, dtype=torch.float64))
        self.conv = torch.nn.Conv3d(1, 2, 1)

    def forward(self, x):
        return self.conv(x * self.a_gain)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@torch.no_grad()
def test_a_network_runs_in_the_dtype_that_it_was_saved_for(recipe, dtype, tmp_path):
    network, windows = WithADouble(), torch.randn(1, 1, 32, 32, 32)
    network.conv.to(dtype)
    save_model(tmp_path, network, recipe)
    for _ in range(12):  # the weights come from their file in any order
        assert torch.equal(load_model(tmp_path)(windows), network(windows.to(dtype)).float())


@pytest.mark.filterwarnings("ignore:.*torch.jit.*")
def test_a_network_that_cannot_be_saved_is_refused_with_the_true_cause(recipe, tmp_path):
    scripted = torch.jit.script(torch.nn.Sequential(torch.nn.Conv3d(1, 2, 1)))
    for network, cause in (
        (scripted, "it is TorchScript"),
        (lambda x: torch.from_numpy(x.numpy() - 1), "torch.export fails on it with: .*numpy"),
        (lambda x: x + 0 * torch.rand_like(x), "'aten.rand_like.default' is not one of"),
        (lambda x: torch.cond(x.sum() > 0, torch.neg, torch.abs, (x,)), "torch.cond"),
    ):
        with pytest.raises(InputError, match=cause) as raised:
            save_model(tmp_path, network, recipe)
        assert "input's values" not in str(raised.value)


@pytest.mark.parametrize(
    "name",
    [
        "manual_seed.default",
        "_unsafe_index.Tensor",
        "_unsafe_index_put.default",
        "_reshape_alias.default",
        "set_.source_Storage",
        "resize_.default",
        "bernoulli_.float",
        "rand.default",
        "_print.default",
        "pin_memory.default",
        "save.default",
    ],
)
def test_only_operations_that_work_out_tensors_load(name):
    family, overload = name.split(".")
    assert overload in getattr(torch.ops.aten, family).overloads()
    with pytest.raises(InputError, match="not one of this torch's own operations"):
        operation(f"aten.{name}")


def test_a_model_and_its_masks_of_format_1_still_serve(cli, tmp_path):
    """ec3f87c wrote them. The network is a DynUNet with a float64 buffer."""
    old = shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "old")
    want = nib.load(old / "masks/scan.nii.gz").get_fdata()
    assert len(np.unique(want)) == 3 and json.loads((old / "model/model.json").read_text())["format"] == 1
    assert load_model(old / "model").recipe.labels.names == {1: "dark", 2: "bright"}
    for out in (old / "masks", *(tmp_path / f"again-{number}" for number in range(6))):
        assert "1 written" in cli("predict", old / "model", old / "scan.nii.gz", "--out", out, "--device", "cpu").out
        np.testing.assert_array_equal(nib.load(out / "scan.nii.gz").get_fdata(), want)


def test_a_recipe_that_was_edited_is_kept_unless_forced(store, tmp_path):
    recipe, net = PatchDataset(store, ["T1"], 8, subjects=["b"]).recipe, torch.nn.Conv3d(1, 2, 1)
    recipe.save(path := tmp_path / "recipe.json")
    for save in (lambda **how: save_model(tmp_path, net, recipe, **how), lambda **how: recipe.save(path, **how)):
        save()
        path.write_text(edited := path.read_text() + "\n")
        with pytest.raises(InputError, match=r"recipe.json is not as .*force=True"):
            save()
        assert path.read_text() == edited and load_model(tmp_path).recipe == recipe
        save(force=True)
        assert path.read_text() != edited
