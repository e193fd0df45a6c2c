"""From a cohort's files to a saved U-Net, and through `volgrid predict` and `volgrid score` to held-out Dice.

python examples/train_and_deploy.py Task04_Hippocampus
python examples/train_and_deploy.py sarcoma --sequences PET_image MR_T1_image --mask PET_mask

The first cohort is task 4 of the Medical Segmentation Decathlon (medicaldecathlon.com), which Vanderbilt University
Medical Center made and labelled (CC BY-SA 4.0). The second is the soft-tissue sarcoma collection of Vallières et al.
(2015), as Alex Zwanenburg prepared it for the Image Biomarker Standardisation Initiative (CC BY 3.0).
"""

import argparse
import itertools
import subprocess
import sys
import time
from pathlib import Path

import torch
from monai.losses import DiceCELoss
from monai.networks.nets import DynUNet
from torch.utils.data import DataLoader

import volgrid
from volgrid.data import Augment, PatchDataset, Recipe, save_model, split_subjects
from volgrid.ingest import ingest

STEPS, QUICK_STEPS = 5000, 300


def u_net(recipe: Recipe, width: int) -> torch.nn.Module:
    strides = recipe.strides
    filters = [min(width * 2**level, 256) for level in range(len(strides))]
    return DynUNet(3, recipe.channels, recipe.labels.channels, [3] * len(strides), strides, strides[1:], filters)


def train(network: torch.nn.Module, patches: PatchDataset, steps: int) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    bfloat16 = device == "cuda" or torch.cpu._is_avx512_bf16_supported()  # other processors emulate it, slowly
    loader = DataLoader(patches, batch_size=2, shuffle=True, drop_last=True)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))  # each pass draws new patches
    optimiser = torch.optim.AdamW(network.to(device).parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.005, total_steps=steps, pct_start=0.1)
    criterion = DiceCELoss(include_background=False, to_onehot_y=True, softmax=True, batch=True)
    for step, batch in enumerate(itertools.islice(batches, steps), 1):
        with torch.autocast(device, torch.bfloat16, enabled=bfloat16):
            scores = network(batch["image"].to(device))
        optimiser.zero_grad()
        (loss := criterion(scores.float(), batch["mask"].to(device))).backward()
        optimiser.step()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step:,} of {steps:,}: loss {loss.item():.3f}", flush=True)


def run(*arguments: object) -> None:
    print("volgrid", *arguments, flush=True)
    subprocess.run([sys.executable, "-m", "volgrid", *map(str, arguments)], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the cohort's folder")
    parser.add_argument("--sequences", nargs="+", default=["image"])
    parser.add_argument("--mask", default="label", help="drawn on the first sequence")
    parser.add_argument("--out", type=Path, default=Path("volgrid-training"))
    parser.add_argument("--quick", action="store_true", help="a narrower network and fewer steps: about two minutes")
    parser.add_argument("--steps", type=int)
    arguments, start = parser.parse_args(), time.perf_counter()
    out, sequences, mask = arguments.out, arguments.sequences, arguments.mask

    ingest(arguments.data, out / "store")
    store = volgrid.open(out / "store")
    splits = split_subjects(store, {"train": 0.8, "test": 0.2})
    cohort = {"mask": mask, "subjects": splits["train"], "missing": "skip"}
    recipe = Recipe.fit(store, sequences, **cohort)

    torch.manual_seed(0)
    network = u_net(recipe, width=8 if arguments.quick else 16)
    left_right = [axis for axis, code in enumerate(recipe.orientation or "") if code in "LR"]
    patches = PatchDataset(store, recipe=recipe, augment=Augment.nnunet(), flip=left_right, cache="2GB", **cohort)
    train(network, patches, arguments.steps or (QUICK_STEPS if arguments.quick else STEPS))
    save_model(out / "model", network, recipe)

    for subject in splits["test"]:  # as files, the way that new patients come
        for session in (one for one in store.sessions(subject) if {*sequences, mask} <= set(one)):
            case = session.key.removesuffix("/1").replace("/", "_")
            store.export(session[mask].key, out / "held-out/labels" / f"{case}.nii.gz")
            for name in sequences:
                store.export(session[name].key, out / "held-out/images" / case / f"{name}.nii.gz")
    run("predict", out / "model", out / "held-out/images", "--out", out / "masks")
    run("score", out / "masks", "--truth", out / "held-out/labels", "--suite", "masks", "--out", out / "run")
    print(f"From files to scores in {(time.perf_counter() - start) / 60:.1f} minutes.")


if __name__ == "__main__":
    main()
