import json
import pickle
import subprocess
import sys

import pytest
import torch
from monai.networks import nets

from volgrid import DamageError, InputError
from volgrid.data import PatchDataset, Recipe, load_model, save_model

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


NETWORKS = {
    "odd": Odd,
    "unet": lambda: nets.UNet(3, 1, 2, (4, 8), (2,), num_res_units=1, norm="batch", dropout=0.5),
    "dynunet": lambda: nets.DynUNet(3, 1, 2, [3] * 3, [1, 2, 2], [2, 2], [4, 8, 8], deep_supervision=True),
    "segresnet": lambda: nets.SegResNet(3, 8, 1, 2, blocks_down=(1, 1), blocks_up=(1,)),
    "unetr": lambda: nets.UNETR(1, 2, (32,) * 3, 4, 24, 24, 2),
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
    want = torch.cat([network(one)[0] if name == "odd" else network(one) for one in windows.split(1)])
    torch.testing.assert_close(model(windows), want, atol=1e-4, rtol=0)
    assert model.recipe == recipe and model.saved_networks[0].outputs == (
        "probabilities" if name == "odd" else "logits"
    )
    assert {path.name for path in tmp_path.iterdir()} == {"model.json", "recipe.json", "weights.safetensors"}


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
    for operation in ("os.system", "aten.from_file.default", "aten.__class__.__init__", "aten.nothing.default"):
        saved["networks"][0]["steps"][0]["operation"] = operation
        (tmp_path / "model.json").write_text(json.dumps(saved))
        with pytest.raises(InputError, match="not one of this torch's own operations"):
            load_model(tmp_path)
    (tmp_path / "weights.safetensors").write_bytes(b"cut")
    with pytest.raises(DamageError, match="not the file that was saved"):
        load_model(tmp_path)
    (tmp_path / "model.json").write_text('{"format": 3}')
    with pytest.raises(InputError, match="its format is 3"):
        load_model(tmp_path)
