"""New patches in every epoch, with any sampler, wrapper and trainer."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, RandomSampler, Subset

from tests.data import trainers
from volgrid import data, render
from volgrid.data import Augment, EpochSampler, PatchDataset

pytestmark = pytest.mark.torch

WORKERS = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 60}
WRAPPERS = {
    "plain": lambda one, other: one,
    "subset": lambda one, other: Subset(one, [1, 2, 5, 8]),
    "nested": lambda one, other: ConcatDataset([Subset(one, [0, 3]), other]),
}
SAMPLERS = {
    "ordered": lambda dataset: None,
    "shuffled": lambda dataset: RandomSampler(dataset, generator=torch.Generator().manual_seed(0)),
    "epoch": EpochSampler,
}


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_each_pass_has_new_patches_and_one_seed_gives_one_run(store, wrapper, sampler):
    def passes(**options):
        parts = (PatchDataset(store, ["T1"], 6, patches=2, augment=Augment(rotate=9), seed=seed) for seed in (0, 1))
        dataset = WRAPPERS[wrapper](*parts)
        loader = DataLoader(dataset, 2, sampler=SAMPLERS[sampler](dataset), **options)
        return [image.numpy().tobytes() for _ in range(3) for batch in loader for image in batch["image"]]

    alone = passes()
    assert len(set(alone)) == len(alone)
    assert passes(**WORKERS) == passes(**WORKERS, persistent_workers=True) == alone


def test_lightning_can_move_a_batch_of_each_dataset(store):
    from lightning.fabric.utilities import move_data_to_device

    for dataset in (
        data.PatchDataset(store, ["T1"], 8, mask="mask"),
        data.PatchDataset(store, ["T1"], 8, mask="mask", deferred=True),
        data.SeriesDataset(store, ["T1"], size=8, visits=1),
        data.FrameDataset(store, ["T1"], size=16, slices=2),
        data.PresetDataset(store, "T1", render.VolumePreset((4, 8, 8))),
    ):
        batch = next(iter(DataLoader(dataset, 2)))
        assert move_data_to_device(batch, "cpu").keys() == batch.keys()


@pytest.mark.slow
@pytest.mark.parametrize("trainer", ["lightning", "lightning-sampler", "monai"])
def test_two_processes_of_a_trainer_see_every_item_once_an_epoch(store, trainer, tmp_path):
    command = [sys.executable, "-m", "tests.data.trainers", trainer, store.url, tmp_path]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True, timeout=300)
    ranks = [list(map(json.loads, (tmp_path / f"{rank}.jsonl").read_text().splitlines())) for rank in (0, 1)]
    seen = sorted(ranks[0] + ranks[1])
    assert [row[:2] for row in seen] == [
        [epoch, at] for epoch in range(trainers.EPOCHS) for at in range(trainers.ITEMS)
    ]
    assert len(ranks[0]) == len(ranks[1]) and len({total for *_, total in seen}) == len(seen)
