"""Augmented 128³ patches with their masks: from volgrid's store, from nnU-Net's preprocessed copy, and from MONAI."""

import itertools
import json
import shutil
import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from monai import transforms as mt
from nnunetv2.utilities.utils import get_filenames_of_train_images_and_targets
from scipy import ndimage
from torch.utils.data import DataLoader, Dataset

import volgrid
from benchmarks import nnunet
from benchmarks.brain import brain_voxels
from benchmarks.processes import VOLGRID, Process
from volgrid.data import Augment, PatchDataset
from volgrid.data.read import Reader
from volgrid.data.workers.cache import VoxelCache
from volgrid.data.workers.packed import Packed
from volgrid.interop.nnunet.batches import Batches as TrainerBatches
from volgrid.interop.nnunet.cohort import PlannedCase, RawCohort
from volgrid.predict.nnunet.plan import Plan

SIDE, BATCH = 128, 2
AUGMENTS = {"plain": None, "turned": Augment(rotate=30, zoom=(1 / 1.4, 1 / 0.7)), "default": Augment.nnunet()}
PATCHES = {"plain": 16, "turned": 8, "default": 48}  # in a round; steps that have odds need more
FIRST_BATCH = """
from volgrid.data import Augment, PatchDataset, Recipe
from torch.utils.data import DataLoader
recipe = Recipe.fit(sys.argv[1], ["CT"], mask="label", spacing=1.5, size=128)
next(iter(DataLoader(PatchDataset(sys.argv[1], recipe=recipe, mask="label", augment=Augment.nnunet()), 2)))
"""
NNUNET_FIRST_BATCH = "from benchmarks import nnunet; next(nnunet.loader(sys.argv[1], 128, 2, 'default'))"


def cohort(folder, cases, native_mm, spacing):
    """The same raw files, prepared by each tool's own command."""
    raw, start = nnunet.write_raw(folder, cases, native_mm), time.perf_counter()
    Process(VOLGRID, "ingest", raw, "--store", folder / "store")()
    ingested = time.perf_counter()
    preprocessed = nnunet.preprocess(folder, spacing)
    seconds = {"volgrid": ingested - start, "nnU-Net": time.perf_counter() - ingested}
    return SimpleNamespace(store=folder / "store", preprocessed=preprocessed, spacing=spacing, seconds=seconds)


@pytest.fixture(scope="module")
def brain(shared_data, tmp_path_factory):
    voxels = brain_voxels(shared_data)
    images = {"T1": voxels, "T2": voxels[::-1], "FLAIR": voxels[:, ::-1]}
    labels = np.digitize(ndimage.uniform_filter(voxels, 9), np.percentile(voxels, [80, 95])).astype(np.uint8)
    made = cohort(tmp_path_factory.mktemp("brain"), [(images, labels)] * 2, 1.0, 1.0)
    made.sequences, made.voxels = list(images), {"image": np.stack(list(images.values())), "mask": labels[None]}
    return made


@pytest.fixture(scope="module")
def ct(large_ct, tmp_path_factory):
    made = cohort(tmp_path_factory.mktemp("ct"), [({"CT": large_ct[0]}, large_ct[1])] * 2, 0.7, 1.5)
    made.sequences = ["CT"]
    return made


class Batches(Dataset):
    """Lets a stock `DataLoader` run another tool's batches in its workers."""

    def __init__(self, make, count):
        self.make, self.count = make, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        np.random.seed(index)
        torch.manual_seed(index)
        return self.make()


def affined(voxels):
    """MONAI's fastest arrangement: normalised float32 in memory, no metadata, and one resampling with a kept grid."""
    volume = {name: torch.from_numpy(array.astype(np.float32)) for name, array in voxels.items()}
    options = {"rotate_range": [np.pi / 6] * 3, "scale_range": [(-0.3, 0.4)] * 3, "translate_range": (32, 64, 64)}
    step = mt.RandAffined(
        list(volume), (SIDE,) * 3, 1, mode=("bilinear", "nearest"), padding_mode="zeros", cache_grid=True, **options
    )
    return lambda: torch.stack([step(volume)["image"].as_tensor() for _ in range(BATCH)])


def seconds_a_patch(race, made, steps, workers, peers=None, **options):
    """CPU time without workers, and wall time with them."""
    count, theirs = PATCHES[steps], nnunet.loader(made.preprocessed, SIDE, BATCH, steps)
    options |= {"mask": "label", "spacing": made.spacing, "augment": AUGMENTS[steps], "patches": count // 2}
    pool = {"num_workers": workers, "persistent_workers": workers > 0}
    loaders = {"volgrid": DataLoader(PatchDataset(made.store, made.sequences, SIDE, **options), BATCH, **pool)}
    for who, make in ({"nnU-Net": theirs.generate_train_batch} | (peers or {})).items():
        loaders[who] = DataLoader(Batches(make, count // BATCH), None, **pool)
    runs = {who: lambda loader=loader: sum(1 for _ in loader) for who, loader in loaders.items()}
    timed = race(runs.pop("volgrid"), runs, rounds=3, clock=time.perf_counter if workers else time.process_time)
    return {who: total / count for who, total in timed.items()}


@pytest.mark.parametrize("workers", [0, 2])
def test_a_rotated_and_zoomed_patch(brain, workers, race, record, one_thread):
    seconds = seconds_a_patch(race, brain, "turned", workers, {"MONAI": affined(brain.voxels)})
    for who, target in (("nnU-Net", 10), ("MONAI", 8)):
        ratio, name = seconds[who] / seconds["volgrid"], f"rotated 3×128³, {workers} workers: against {who}"
        record(name, ratio, at_least=None if workers else target, detail=seconds)


@pytest.mark.parametrize("workers", [0, 2])
def test_the_default_pipeline(brain, workers, race, record, one_thread):
    seconds = seconds_a_patch(race, brain, "default", workers)
    name = f"Augment.nnunet() 3×128³, {workers} workers: against nnU-Net"
    record(name, seconds["nnU-Net"] / seconds["volgrid"], at_least=None if workers else 5, detail=seconds)


@pytest.mark.headline
def test_a_batch_of_nnunets_trainer(brain, race, record, one_thread):
    """With the targets of five scales. volgrid's trainer keeps voxels in memory; it is shown without that too."""
    base, scales = brain.preprocessed.parent, [[0.5**level] * 3 for level in range(5)]
    plans, described = (json.loads((base / name).read_text()) for name in ("nnUNetPlans.json", "dataset.json"))
    plans["configurations"]["3d_fullres"]["patch_size"] = [SIDE] * 3
    plan, raw = Plan.of(plans, "3d_fullres", described), base.parents[1] / "raw" / base.name
    stored = RawCohort(get_filenames_of_train_images_and_targets(str(raw)), plan, base.with_name("volgrid"))
    cases = Packed(stored.cases(list(stored.files)), PlannedCase)
    cache = VoxelCache((source.array for one in cases for source in one.case.sources()), "2GB")
    theirs, count, runs = (
        nnunet.loader(brain.preprocessed, SIDE, BATCH, "default", scales),
        PATCHES["default"] // BATCH,
        {},
    )
    numbers = itertools.count()
    for who, kept in (("volgrid", cache), ("volgrid, no cache", None)):
        ours = TrainerBatches(
            cases, Reader.of(stored.store, kept), plan.recipe, BATCH, 1, Augment.nnunet(), None, scales, 0
        )
        runs[who] = lambda ours=ours: [ours[next(numbers)]["keys"] for _ in range(count)]
    runs["nnU-Net"] = lambda: [theirs.generate_train_batch()["keys"] for _ in range(count)]
    seconds = {
        who: total / count for who, total in race(runs.pop("volgrid"), runs, rounds=3, clock=time.process_time).items()
    }
    for who, target in (("volgrid", 12), ("volgrid, no cache", None)):
        name = f"a trainer's batch of two 3×128³, {who}: against nnU-Net"
        record(name, seconds["nnU-Net"] / seconds[who], at_least=target, detail=seconds)


@pytest.mark.parametrize("steps", AUGMENTS)
def test_fine_ct_read_coarsely(ct, steps, race, record, one_thread):
    seconds = seconds_a_patch(race, ct, steps, 0)
    name = f"0.7 mm CT at 1.5 mm, {steps}: against nnU-Net's copy"
    record(name, seconds["nnU-Net"] / seconds["volgrid"], at_least=None if steps == "plain" else 1, detail=seconds)


def test_fine_ct_from_the_cache(ct, race, record, one_thread):
    seconds = seconds_a_patch(race, ct, "plain", 0, cache="2GB")
    name = "0.7 mm CT at 1.5 mm, plain, with cache=: against nnU-Net's copy"
    record(name, seconds["nnU-Net"] / seconds["volgrid"], detail=seconds)


def test_fine_ct_from_a_coarser_level(ct, race, record, one_thread, tmp_path):
    made = SimpleNamespace(**vars(ct) | {"store": shutil.copytree(ct.store, tmp_path / "store")})
    start = time.perf_counter()
    volgrid.open(made.store).coarsen(ct.spacing)
    record("two CTs, coarsen", time.perf_counter() - start, unit=" s")
    seconds = seconds_a_patch(race, made, "plain", 0)
    name = "0.7 mm CT at 1.5 mm, plain, from a coarser level: against nnU-Net's copy"
    record(name, seconds["nnU-Net"] / seconds["volgrid"], at_least=1, detail=seconds)


@pytest.mark.headline
def test_from_raw_files_to_the_first_batch(ct, race, record):
    first = race(Process(FIRST_BATCH, ct.store), {"nnU-Net": Process(NNUNET_FIRST_BATCH, ct.preprocessed)}, rounds=1)
    seconds = {who: ct.seconds[who] + first[who] for who in first}
    record(
        "two CTs, raw files to the first batch: against nnU-Net",
        seconds["nnU-Net"] / seconds["volgrid"],
        at_least=10,
        detail=seconds,
    )
    for who, folder in (("volgrid's store", ct.store), ("nnU-Net's copy", ct.preprocessed.parent)):
        record(f"two CTs, disk: {who}", sum(f.stat().st_size for f in folder.rglob("*")) / 1e6, unit=" MB")
