"""Normalised, flipped 3×96³ patches of the benchmark brain, from each loader under the same `DataLoader`."""

import time

import blosc2
import nibabel as nib
import numpy as np
import pytest
import torch
import torchio
from monai import transforms as mt
from monai.data import CacheDataset, Dataset, PersistentDataset
from torch.utils.data import DataLoader

from benchmarks.brain import brain_voxels
from benchmarks.test_store import BLOSC2_BLOCKS
from volgrid.data import PatchDataset
from volgrid.ingest import ingest

SEQUENCES, SIDE, BATCH = ["T1", "T2", "FLAIR"], 96, 2
PATCHES = 48  # in a round; loaders that decompress whole files for each patch get fewer
QUEUED = 16
CACHED = 76_000_000  # bytes, the limit of volgrid's cache


@pytest.fixture(scope="module")
def folder(shared_data, tmp_path_factory):
    folder, voxels = tmp_path_factory.mktemp("loader"), brain_voxels(shared_data)
    (folder / "brain").mkdir()
    for name, volume in zip(SEQUENCES, (voxels, voxels[::-1], voxels[:, ::-1]), strict=True):
        nib.Nifti1Image(volume.T, np.eye(4)).to_filename(folder / f"brain/{name}.nii.gz")
        for blocks in BLOSC2_BLOCKS:
            settings = {"codec": blosc2.Codec.ZSTD, "clevel": 8, "nthreads": 1}
            place = {"chunks": (32, 256, 256), "blocks": blocks, "urlpath": f"{folder}/{name}{blocks}"}
            blosc2.asarray(np.ascontiguousarray(volume), cparams=settings, **place)
    ingest(folder / "brain", folder / "store")
    return folder


class Blosc2Patches(torch.utils.data.Dataset):
    """What a careful person writes: int16 on disk, statistics known beforehand, and no spare copy."""

    def __init__(self, folder, blocks):
        self.paths = [f"{folder}/{name}{blocks}" for name in SEQUENCES]
        self.stats = [
            (float(whole.mean()), float(whole.std())) for whole in (blosc2.open(p, "r")[...] for p in self.paths)
        ]

    def __len__(self):
        return PATCHES

    def __getitem__(self, index):
        rng, image = np.random.default_rng(index), np.empty((3, SIDE, SIDE, SIDE), np.float32)
        region = tuple(slice(at, at + SIDE) for at in rng.integers(0, np.array([192, 256, 256]) - SIDE, endpoint=True))
        flips = np.flatnonzero(rng.random(3) < 0.5).tolist()
        for out, path, (mean, std) in zip(image, self.paths, self.stats, strict=True):
            np.copyto(out, np.flip(blosc2.open(path, mode="r", mmap_mode="r", dparams={"nthreads": 1})[region], flips))
            out -= mean
            out *= 1 / std
        return {"image": torch.from_numpy(image)}


def fastest_blosc2(folder):
    def seconds(dataset):
        start = time.process_time()
        for index in range(12):
            dataset[index]
        return time.process_time() - start

    return min((Blosc2Patches(folder, blocks) for blocks in BLOSC2_BLOCKS), key=lambda d: min(seconds(d), seconds(d)))


def monai_steps(*, track_meta):
    """All that does not vary comes first, where the caching datasets keep it. They need no metadata after that."""
    fixed = [mt.LoadImaged("image"), mt.NormalizeIntensityd("image", channel_wise=True)]
    fixed.append(mt.EnsureTyped("image", track_meta=track_meta))
    flips = [mt.RandFlipd("image", 0.5, axis) for axis in range(3)]
    return mt.Compose([*fixed, mt.RandSpatialCropd("image", SIDE, random_size=False), *flips])


def drain(loader):
    def run():
        for batch in loader:
            assert batch["image"].shape == (BATCH, 3, SIDE, SIDE, SIDE)

    return run


@pytest.mark.parametrize("workers", [0, 2])
def test_patches(folder, workers, race, record, one_thread):
    files = {"image": [str(folder / f"brain/{name}.nii.gz") for name in SEQUENCES]}
    cached = CacheDataset(
        [files] * PATCHES, monai_steps(track_meta=False), hash_as_key=True, copy_cache=False, progress=False
    )
    datasets = {
        "volgrid": PatchDataset(folder / "store", SEQUENCES, SIDE, patches=PATCHES, flip=True),
        "cache=": PatchDataset(folder / "store", SEQUENCES, SIDE, patches=PATCHES, flip=True, cache=CACHED),
        "blosc2": fastest_blosc2(folder),
        "CacheDataset": cached,
        "PersistentDataset": PersistentDataset([files] * PATCHES, monai_steps(track_meta=False), folder / "cache"),
        "Dataset": Dataset([files] * 2 * BATCH, monai_steps(track_meta=True)),
    }
    datasets["PersistentDataset"][0]  # fills its cache
    options = {"batch_size": BATCH, "num_workers": workers, "persistent_workers": workers > 0}
    runs = {who: drain(DataLoader(dataset, **options)) for who, dataset in datasets.items()}
    timed = race(runs.pop("volgrid"), runs, rounds=3)
    seconds = {who: total / len(datasets[who]) for who, total in timed.items()}
    ours, name = seconds["volgrid"], f"patches, {workers} workers: against"
    persistent, plain, blosc, in_memory = (None,) * 4 if workers else (8, 80, 1.5, 1)  # the targets
    record(f"{name} PersistentDataset", seconds["PersistentDataset"] / ours, at_least=persistent, detail=seconds)
    record(f"{name} MONAI's Dataset", seconds["Dataset"] / ours, at_least=plain)
    record(f"{name} a blosc2 loader", seconds["blosc2"] / ours, at_least=blosc)
    record(f"{name} CacheDataset", seconds["CacheDataset"] / ours)
    held = (
        f"a session takes {cached._cache[0]['image'].nbytes / 1e6:.0f} MB there, and {CACHED / 1e6:.0f} MB in volgrid"
    )
    ratio = seconds["CacheDataset"] / seconds["cache="]
    record(f"{name} CacheDataset, with cache=", ratio, at_least=in_memory, detail=held)


@pytest.mark.parametrize("workers", [0, 2])
def test_patches_against_torchio(folder, workers, race, record, one_thread):
    """The queue loads a session once for 16 patches, which are then alike; volgrid's may each be of another."""
    subject = torchio.Subject({name: torchio.ScalarImage(folder / f"brain/{name}.nii.gz") for name in SEQUENCES})
    steps = torchio.Compose([torchio.ZNormalization(), torchio.RandomFlip((0, 1, 2))])
    subjects = torchio.SubjectsDataset([subject] * 2, steps)
    queue = torchio.Queue(subjects, 2 * QUEUED, QUEUED, torchio.UniformSampler(SIDE), num_workers=workers)

    def from_queue():
        for batch in torchio.SubjectsLoader(queue, batch_size=BATCH):
            torch.cat([batch[name][torchio.DATA] for name in SEQUENCES], dim=1)

    patches = PatchDataset(folder / "store", SEQUENCES, SIDE, patches=len(queue), flip=True)
    loader = DataLoader(patches, BATCH, num_workers=workers, persistent_workers=workers > 0)
    seconds = race(drain(loader), {"TorchIO": from_queue}, rounds=2)
    held = f"its queue of {2 * QUEUED} holds {2 * QUEUED * 3 * SIDE**3 * 4 / 1e6:.0f} MB"
    record(f"patches, {workers} workers: against TorchIO's queue", seconds["TorchIO"] / seconds["volgrid"], detail=held)
