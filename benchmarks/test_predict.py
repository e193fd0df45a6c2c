"""`predict` from a scan on disk to a mask on disk, against MONAI's `sliding_window_inference` with its loading."""

import itertools
import time

import nibabel as nib
import numpy as np
import pytest
import torch
from monai import transforms as mt
from monai.inferers import sliding_window_inference
from monai.networks.nets import DynUNet, UNet
from scipy import ndimage
from torch.utils.data import DataLoader

import volgrid
from benchmarks.brain import brain_voxels
from benchmarks.processes import VOLGRID, Process
from volgrid.data import PatchDataset, Recipe, predict
from volgrid.ingest import ingest

LOAD = mt.Compose([mt.LoadImage(ensure_channel_first=True), mt.NormalizeIntensity()])
SAVE = """
from benchmarks.bands import Bands
from volgrid.data import Recipe, save_model
recipe = Recipe.load(sys.argv[1])
save_model(sys.argv[2], Bands(1, recipe.labels.channels), recipe)
"""


class Timed(torch.nn.Module):
    """Adds up the wall time that is spent in a network."""

    def __init__(self, network):
        super().__init__()
        self.network, self.seconds = network, 0.0

    def forward(self, windows):
        start = time.perf_counter()
        scores = self.network(windows)
        self.seconds += time.perf_counter() - start
        return scores


def trained(network, patches):
    """For enough steps that its masks are not noise."""
    optimiser = torch.optim.Adam(network.parameters(), 0.01)
    for batch in itertools.islice(DataLoader(patches, 2, shuffle=True), 100):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(batch["image"]), batch["mask"][:, 0].long()).backward()
        optimiser.step()
    return network.eval()


@pytest.fixture(scope="module")
def small(shared_data, tmp_path_factory):
    """20 real hippocampi, which take two to four windows each."""
    folder, paths = tmp_path_factory.mktemp("small"), sorted(shared_data.glob("hippocampus/imagesTr/*.nii.gz"))[:20]
    ingest([*paths, *(path.parent.with_name("labelsTr") / path.name for path in paths)], folder / "store")
    torch.manual_seed(0)
    network = DynUNet(3, 1, 3, [3] * 4, [1, 2, 2, 2], [2] * 3, [8, 16, 32, 64])
    patches = PatchDataset(folder / "store", ["image"], (32, 48, 32), mask="label")
    return trained(network, patches), patches, paths


@pytest.fixture(scope="module")
def large(shared_data, tmp_path_factory):
    """168×240×240 of the benchmark brain, and the U-Net of MONAI's spleen tutorial."""
    folder, voxels = tmp_path_factory.mktemp("large"), brain_voxels(shared_data)[12:180, 8:248, 8:248]
    store = volgrid.create(folder / "store")
    store.write("brain/1/T2", voxels, grid=volgrid.Grid(voxels.shape, np.eye(4)), kind="image")
    labels = np.digitize(ndimage.uniform_filter(voxels, 9), np.percentile(voxels, [80, 95])).astype(np.uint8)
    store.write("brain/1/labels", labels, like="brain/1/T2", kind="mask")
    nib.Nifti1Image(voxels.T, np.eye(4)).to_filename(path := folder / "T2.nii.gz")
    torch.manual_seed(0)
    network = UNet(3, 1, 3, (16, 32, 64, 128, 256), (2, 2, 2, 2), num_res_units=2, norm="batch")
    network = trained(network, PatchDataset(store, ["T2"], 48, mask="labels", patches=200))
    return network, PatchDataset(store, ["T2"], 96), [path]


@pytest.mark.parametrize(("cases", "target"), [("small", 2), ("large", 1)])
def test_predict(cases, target, request, race, record, tmp_path):
    """Wall time on all cores. MONAI's inferer takes one window at a time by default; 4 and 8 are tried too."""
    network, patches, paths = request.getfixturevalue(cases)
    size, outside = patches.recipe.size[::-1], {}

    def timing(who, run):
        def timed():
            model, start = Timed(network), time.perf_counter()
            run(model)
            outside.setdefault(who, []).append(time.perf_counter() - start - model.seconds)

        return timed

    @torch.no_grad()
    def monai(model, batch):
        for path in paths:
            scores = sliding_window_inference(LOAD(path).as_tensor()[None], size, batch, model)
            nib.Nifti1Image(scores[0].max(0)[1].byte().numpy(), np.eye(4)).to_filename(tmp_path / path.name)

    peers = {f"MONAI, {batch} at a time": lambda model, batch=batch: monai(model, batch) for batch in (1, 4, 8)}
    ours = timing("volgrid", lambda model: predict(model, patches, "prediction"))
    seconds = race(ours, {who: timing(who, run) for who, run in peers.items()}, rounds=3)
    default, best = next(iter(peers)), min(peers, key=seconds.get)
    name, detail = f"predict, {cases}", {who: np.median(times[1:]) for who, times in outside.items()}
    record(f"{name}: against MONAI's defaults", seconds[default] / seconds["volgrid"], at_least=target, detail=seconds)
    record(f"{name}: against {best}, its best", seconds[best] / seconds["volgrid"])
    record(f"{name}: waiting outside the network", detail["volgrid"], unit=" s", detail=detail)


@pytest.fixture(scope="module")
def long_ct(large_ct, tmp_path_factory):
    """600×512×512 voxels of 3×0.98×0.98 mm, as a file and in a store."""
    folder, voxels = tmp_path_factory.mktemp("long"), np.concatenate([large_ct[0], large_ct[0][:199:-1]])
    nib.Nifti1Image(voxels.T, np.diag([0.98, 0.98, 3, 1])).to_filename(folder / "CT.nii.gz")
    ingest(folder / "CT.nii.gz", folder / "store", key="a/1/CT")
    return folder


@pytest.mark.parametrize(("classes", "gigabytes"), [(25, 2), (100, 4)])
@pytest.mark.headline
def test_peak_memory(long_ct, classes, gigabytes, record, tmp_path):
    """Whole processes, at 1.5 mm in windows of 128³. The stand-in network needs no memory but for its scores."""
    labels = {value: f"band{value}" for value in range(1, classes)}
    options = {"spacing": 1.5, "size": 128, "normalise": (-1000, 1000, 90, 40), "labels": labels, "quiet": True}
    Recipe.fit(long_ct / "store", ["CT"], **options).save(recipe := tmp_path / "recipe.json")
    command = (VOLGRID, "predict", model := tmp_path / "model", "--device", "cpu")
    for name, process in {
        "save_model": Process(SAVE, recipe, model),
        "a file to a file": Process(*command, long_ct / "CT.nii.gz", "--out", tmp_path / "out"),
        "in a store": Process(*command, "--store", long_ct / "store"),
    }.items():
        start = time.perf_counter()
        process()
        peak, detail = process.megabytes * 2**20 / 1e9, f"{time.perf_counter() - start:.0f} s"
        record(
            f"a long CT with {classes} classes, {name}: peak memory", peak, at_most=gigabytes, unit=" GB", detail=detail
        )
    mask = volgrid.open(long_ct / "store")["a/1/prediction"][...]
    assert len(np.unique(mask[::4])) > classes / 2
    np.testing.assert_array_equal(np.asarray(nib.load(tmp_path / "out/CT.nii.gz").dataobj).T, mask)
