"""`python -m tests.data.trainers TRAINER STORE FOLDER`: two epochs in two processes, which note what they see."""

import json
import os
import sys
from pathlib import Path

import torch
from torch.utils.data import DataLoader

from volgrid.data import Augment, EpochSampler, PatchDataset

EPOCHS, ITEMS = 2, 20


class Numbered(PatchDataset):
    def __getitem__(self, index):
        return super().__getitem__(index) | {"index": index}


def patches(store):
    return Numbered(store, ["T1"], 8, mask="mask", boxes="mask", patches=4, augment=Augment(rotate=30))


def note(folder, rank, epoch, batch):
    with (folder / f"{rank}.jsonl").open("a") as file:
        for index, image in zip(batch["index"].tolist(), batch["image"], strict=True):
            print(json.dumps([epoch, index, image.sum().item()]), file=file)


def lightning(store, folder, own_sampler):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = torch.nn.Conv3d(1, 4, 1)

        def training_step(self, batch, _):
            note(folder, self.global_rank, self.current_epoch, batch)
            loss = torch.nn.functional.cross_entropy(self.network(batch["image"]), batch["mask"][:, 0].long())
            self.log("loss", loss)
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    dataset = patches(store)
    loader = DataLoader(dataset, 2, **({"sampler": EpochSampler(dataset)} if own_sampler else {"shuffle": True}))
    lightning.Trainer(max_epochs=EPOCHS, accelerator="cpu", devices=2, default_root_dir=folder).fit(Module(), loader)


def monai(rank, store, folder):
    from ignite.engine import Events
    from monai.engines import SupervisedTrainer
    from monai.losses import DiceLoss

    torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    network, dataset = torch.nn.parallel.DistributedDataParallel(torch.nn.Conv3d(1, 4, 1)), patches(store)
    loader, loss = DataLoader(dataset, 2, sampler=EpochSampler(dataset)), DiceLoss(to_onehot_y=True, softmax=True)
    trainer = SupervisedTrainer("cpu", EPOCHS, loader, network, torch.optim.SGD(network.parameters(), 0.1), loss)
    trainer.add_event_handler(
        Events.ITERATION_STARTED, lambda: note(folder, rank, trainer.state.epoch - 1, trainer.state.batch)
    )
    trainer.run()
    torch.distributed.barrier()
    os._exit(0)  # torch aborts if a Gloo thread is still freeing its last tensors when Python shuts down


if __name__ == "__main__":
    name, store, folder = sys.argv[1], sys.argv[2], Path(sys.argv[3])
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    if name == "monai":
        torch.multiprocessing.start_processes(monai, (store, folder), 2, start_method="fork")
    else:
        lightning(store, folder, name == "lightning-sampler")
        torch.distributed.barrier()
        os._exit(0)
