"""`python -m tests.data.ranks STORE FOLDER RANK`: one of two ranks of a small distributed job."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader

from volgrid import Boxes
from volgrid.data import EpochSampler, PatchDataset
from volgrid.metrics import Accumulator


def patches(store):
    """25 of them, which two ranks cannot share evenly."""
    return PatchDataset(store, ["T1"], 12, sampling="lesions", lesion_share=0.7, patches=5, mask="mask", flip=True)


def network():
    torch.manual_seed(0)
    return torch.nn.Conv3d(1, 1, 3, padding=1)


def weights(model):
    return torch.nn.utils.parameters_to_vector(model.parameters()).tolist()


def train(model, dataset, sampler, batch_size):
    optimiser = torch.optim.SGD(model.parameters(), 0.1)
    sampler.set_epoch(1)
    for batch in DataLoader(dataset, batch_size, sampler=sampler, drop_last=True):
        optimiser.zero_grad()
        torch.nn.functional.mse_loss(model(batch["image"]), batch["mask"].float()).backward()
        optimiser.step()
    return weights(model)


def guessed(batch):
    """One box for each patch, which depends on where the patch lies."""
    low = batch["start"].numpy() % 3
    return Boxes(np.hstack([low, low + 9]), item=range(len(low)))


if __name__ == "__main__":
    store, folder, rank = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    dataset, scores = patches(store), Accumulator()
    for batch in DataLoader(dataset, 4, sampler=EpochSampler(dataset, shuffle=False)):
        scores.update(batch["boxes"], guessed(batch), range(len(batch["key"])))
    sampler = EpochSampler(dataset)
    trained = train(torch.nn.parallel.DistributedDataParallel(network()), dataset, sampler, batch_size=2)
    (folder / f"{rank}.json").write_text(
        json.dumps({"seen": list(sampler), "weights": trained, "summary": scores.compute()})
    )
    torch.distributed.destroy_process_group()
    os._exit(0)  # torch aborts if a Gloo thread is still freeing its last tensors when Python shuts down
