"""From folders of TIFF slices to a report on held-out patients, with a torchvision detector.

python examples/detect_glioma.py kaggle_3m

The folder is the LGG Segmentation Dataset of Buda, Saha and Mazurowski (2019), which they publish on Kaggle as
mateuszbuda/lgg-mri-segmentation: 110 patients of The Cancer Imaging Archive's TCGA-LGG collection, with their masks.
It needs the `torch` extra and huggingface-hub, from which the detector gets its ImageNet weights.
"""

import argparse
import itertools
import subprocess
import sys
import time
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch.utils.data import DataLoader
from torchvision.models import resnet18
from torchvision.models.detection import FCOS
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.fcos import FCOSHead

import volgrid
from volgrid.data import Augment, PatchDataset, Recipe, detection_targets, pick_thresholds, predict, split_subjects
from volgrid.ingest import ingest
from volgrid.store import Store

SEQUENCES = ["FLAIR"]
STEPS, QUICK_STEPS = 4800, 150
SIDE, WIDTH = 128, 32


def fcos(recipe: Recipe) -> FCOS:
    """On the first three stages of a ResNet-18. Its one map of features is fine enough for a small piece of tumour."""
    resnet = resnet18()
    resnet.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    grey = resnet.conv1.weight.detach().sum(1, keepdim=True)
    resnet.conv1.weight = torch.nn.Parameter(grey.repeat(1, recipe.channels, 1, 1) / recipe.channels)
    backbone = BackboneWithFPN(resnet, {"layer1": "0", "layer2": "1", "layer3": "2"}, [64, 128, 256], WIDTH)
    backbone.register_forward_hook(lambda module, images, maps: {"0": maps["0"]})
    classes = len(recipe.box_labels) + 1  # with the background
    return FCOS(
        backbone,
        classes,
        head=FCOSHead(WIDTH, 1, classes, num_convs=3),
        anchor_generator=AnchorGenerator([(4,)], [(1.0,)]),
        min_size=SIDE,
        max_size=SIDE,
        image_mean=[0.0] * recipe.channels,  # the recipe has normalised the slices
        image_std=[1.0] * recipe.channels,
        score_thresh=0.1,
        nms_thresh=0.3,
        detections_per_img=10,
    )


def fitted_recipe(store: Store, subjects: list[str]) -> Recipe:
    fields = {"size": (SIDE, SIDE), "spacing": 1.5, "neighbours": 2, "lesion_share": 0.6}
    return Recipe.fit(store, SEQUENCES, boxes="mask", subjects=subjects, **fields)


def trained_detector(store: Store, subjects: list[str], recipe: Recipe, steps: int) -> FCOS:
    chances = {"rotate": 0.7, "zoom": 0.7, "brightness": 0.5, "contrast": 0.5, "gamma": 0.5}
    augment = Augment(
        rotate=30,
        zoom=(0.7, 1.3),
        flip=[2],
        brightness=(0.7, 1.3),
        contrast=(0.7, 1.3),
        gamma=(0.7, 1.5),
        probability=chances,
    )
    patches = PatchDataset(store, recipe=recipe, boxes="mask", subjects=subjects, augment=augment, cache="1GB")
    loader = DataLoader(patches, batch_size=8, shuffle=True, drop_last=True)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))  # each pass draws new slices

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    detector = fcos(recipe).to(device, memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(detector.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.0015, total_steps=steps, pct_start=0.1)
    for step, batch in enumerate(itertools.islice(batches, steps), 1):
        batch["image"] = batch["image"].to(device)
        loss = sum(detector(list(batch["image"]), detection_targets(batch)).values())
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step:,} of {steps:,}: loss {loss.item():.3f}", flush=True)
    return detector


def run(*arguments: object) -> None:
    print("volgrid", *arguments, flush=True)
    subprocess.run([sys.executable, "-m", "volgrid", *map(str, arguments)], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the cohort's folder")
    parser.add_argument("--out", type=Path, default=Path("volgrid-detection"))
    parser.add_argument("--quick", action="store_true", help="few steps: about two minutes on ten patients")
    parser.add_argument("--steps", type=int)
    arguments, start = parser.parse_args(), time.perf_counter()
    out = arguments.out

    # The files state no spacing. This is the usual one of such scans, and no score depends on it.
    told = {"spacing": (5, 1, 1), "channels": ["T1", "FLAIR", "T1c"], "mask_of": "FLAIR", "names": {255: "tumour"}}
    ingest(arguments.data, out / "store", **told)
    store = volgrid.open(out / "store")
    splits = split_subjects(store, {"train": 0.7, "validation": 0.1, "test": 0.2})
    recipe = fitted_recipe(store, splits["train"])
    steps = arguments.steps or (QUICK_STEPS if arguments.quick else STEPS)
    detector = trained_detector(store, splits["train"], recipe, steps)
    torch.save(detector.state_dict(), out / "fcos.pt")
    recipe.save(out / "recipe.json")

    predict(detector, store, "fcos", recipe=recipe, subjects=splits["validation"] + splits["test"], flip=[2])
    print(pick_thresholds(store, "fcos", truth="mask", subjects=splits["validation"]))
    run("score", "fcos", "--truth", "mask", "--store", out / "store", "--out", out / "run")
    run("report", out / "run", "--store", out / "store", "--out", out / "report.html")
    print(f"From files to the report in {(time.perf_counter() - start) / 60:.1f} minutes.")


if __name__ == "__main__":
    main()
