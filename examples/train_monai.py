"""From files to a scored MONAI U-Net on a CPU, with no preprocessing step and no spatial transform.

python examples/train_monai.py --out volgrid-training

The files are phantom heads from three made-up scanners, which differ in spacing and orientation.
"""

import argparse
from pathlib import Path

import torch
from monai.losses import DiceCELoss
from monai.networks.nets import UNet
from torch.utils.data import DataLoader

import volgrid
from volgrid.data import Augment, EpochSampler, PatchDataset, predict, split_subjects
from volgrid.demo.cohort import write_cohort
from volgrid.demo.phantom import MIXED_GRIDS
from volgrid.ingest import ingest
from volgrid.report import write_report

SEQUENCES, CLASSES = ["T1", "T2", "FLAIR"], 3
GRID = {"spacing": (4, 2, 2), "orientation": "SAR"}  # what the network sees, whatever the scanner made


def train(network: torch.nn.Module, patches: PatchDataset, epochs: int) -> None:
    sampler = EpochSampler(patches)
    loader = DataLoader(patches, batch_size=8, sampler=sampler)
    optimiser = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.03, total_steps=epochs * len(loader))
    criterion = DiceCELoss(include_background=False, to_onehot_y=True, softmax=True, batch=True)
    for epoch in range(epochs):
        sampler.set_epoch(epoch)
        for batch in loader:
            optimiser.zero_grad()
            (loss := criterion(network(batch["image"]), batch["mask"])).backward()
            optimiser.step()
            schedule.step()
        print(f"epoch {epoch + 1}: loss {loss.item():.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("volgrid-training"))
    parser.add_argument("--epochs", type=int, default=6)
    arguments = parser.parse_args()
    out, store = arguments.out, arguments.out / "store"

    manifest, _ = write_cohort(out / "scans", subjects=9, grids=MIXED_GRIDS)
    ingest(manifest, store)
    splits = split_subjects(store, {"train": 2 / 3, "test": 1 / 3})
    print(f"Training on {', '.join(splits['train'])}; holding out {', '.join(splits['test'])}.")

    torch.manual_seed(0)
    network = UNet(3, len(SEQUENCES), CLASSES, (8, 16, 32), strides=((1, 2, 2), 2), num_res_units=1, norm="batch")
    sampling = {"mask": "lesions", "sampling": "lesions", "lesion_share": 0.6, "patches": 32}
    augment = Augment(rotate=15, zoom=(0.85, 1.2), flip=True)
    patches = PatchDataset(store, SEQUENCES, (8, 32, 32), subjects=splits["train"], augment=augment, **sampling, **GRID)
    train(network, patches, arguments.epochs)

    predict(network, PatchDataset(store, SEQUENCES, (16, 64, 64), subjects=splits["test"], **GRID), "unet")
    run = volgrid.score(
        "unet", out / "run", truth="lesions", store=store, suite="masks", where={"subject": splits["test"]}
    )
    scores = run.summary["scores"]
    print(f"Held-out Dice {scores['dice']['mean']:.1%}, lesion F1 {scores['lesion_f1']['mean']:.1%}")
    write_report([run], out / "report.html", store=store)
    print(f"The report is {out / 'report.html'}")


if __name__ == "__main__":
    main()
