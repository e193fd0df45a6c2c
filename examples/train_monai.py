"""Trains a small MONAI U-Net to find the demo's lesions on a CPU, and scores it on subjects that it never saw.

python examples/train_monai.py volgrid-demo/store
"""

import argparse

import torch
from monai.losses import DiceCELoss
from monai.networks.nets import UNet
from torch.utils.data import DataLoader

from volgrid.data import EpochSampler, PatchDataset, VolumeDataset, split_subjects
from volgrid.metrics import Accumulator, frame_boxes, mask_tracks

SEQUENCES = ["T1", "T2", "FLAIR"]


@torch.no_grad()
def held_out_scores(network: torch.nn.Module, volumes: VolumeDataset) -> str:
    """Compares a box around each predicted lesion on each slice with the store's annotations."""
    network.eval()
    scores = Accumulator()
    for item in volumes:
        predicted, _ = mask_tracks(network(item["image"][None])[0, 0] > 0)
        scores.update(frame_boxes(item["boxes"]).replace(item=0), predicted.replace(item=0), items=[0])
    summary = scores.compute()
    return f"held-out V-Score {summary['v_score']:.1%}, V-F1 {summary['v_f1']:.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", nargs="?", default="volgrid-demo/store")
    parser.add_argument("--epochs", type=int, default=8)
    arguments = parser.parse_args()

    splits = split_subjects(arguments.store, {"train": 0.6, "test": 0.4})
    print(f"Training on {', '.join(splits['train'])}; holding out {', '.join(splits['test'])}.")
    patches = PatchDataset(
        arguments.store,
        SEQUENCES,
        size=(8, 32, 32),
        subjects=splits["train"],
        mask="lesions",
        sampling="lesions",
        lesion_share=0.6,
        patches=80,
        flip=True,
    )
    volumes = VolumeDataset(arguments.store, SEQUENCES, subjects=splits["test"])
    sampler = EpochSampler(patches)
    loader = DataLoader(patches, batch_size=8, sampler=sampler)

    torch.manual_seed(0)
    network = UNet(3, len(SEQUENCES), 1, channels=(8, 16, 32), strides=((1, 2, 2), 2), num_res_units=1, norm="batch")
    optimiser = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.03, total_steps=arguments.epochs * len(loader))
    loss = DiceCELoss(sigmoid=True, batch=True)

    print(f"untrained: {held_out_scores(network, volumes)}")
    for epoch in range(arguments.epochs):
        sampler.set_epoch(epoch)
        network.train()
        for batch in loader:
            optimiser.zero_grad()
            loss(network(batch["image"]), (batch["mask"] > 0).float()).backward()
            optimiser.step()
            schedule.step()
        print(f"epoch {epoch + 1}: {held_out_scores(network, volumes)}")


if __name__ == "__main__":
    main()
