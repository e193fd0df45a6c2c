"""Trains a small 3D network to find what a sentence describes, and scores its boxes beside the blind controls.

python examples/ground_sentences.py Task04_Hippocampus

The cohort is task 4 of the Medical Segmentation Decathlon (medicaldecathlon.com), which Vanderbilt University Medical
Center made and labelled (CC BY-SA 4.0). It has no sentences, so this script words them from the labels' names.
"""

import argparse
import itertools
import re
from pathlib import Path

import numpy as np
import torch
from monai.losses import DiceCELoss
from monai.networks.nets import DynUNet
from scipy import ndimage
from torch.utils.data import DataLoader

import volgrid
from volgrid import render
from volgrid.data import FindingDataset, Recipe, split_subjects
from volgrid.ingest import ingest
from volgrid.report import write_report
from volgrid.supervision import write_questions

WORDINGS = [
    {1: "The anterior hippocampus.", 2: "The posterior hippocampus."},
    {1: "The head of the hippocampus.", 2: "The body and tail of the hippocampus."},
    {1: "The front part of the hippocampus.", 2: "The rear part of the hippocampus."},
]
OTHER = {pair[value]: pair[3 - value] for pair in WORDINGS for value in pair}
WORDS = sorted(set(re.findall(r"\w+", " ".join(OTHER).lower())) - {"the", "of", "and", "part", "hippocampus"})
WINDOW = "volume:0.5:99.5"


class Grounder(torch.nn.Module):
    """A U-Net describes each voxel, the sentence's words give weights, and their product is the voxel's score."""

    def __init__(self, recipe: Recipe, width: int = 16) -> None:
        super().__init__()
        strides, filters = recipe.strides, [width * 2**level for level in range(len(recipe.strides))]
        self.voxels = DynUNet(3, recipe.channels, width, [3] * len(strides), strides, strides[1:], filters)
        self.words = torch.nn.Parameter(torch.randn(len(WORDS), width))

    def forward(self, images: torch.Tensor, sentences: list[str]) -> torch.Tensor:
        bags = torch.tensor([[float(word in re.findall(r"\w+", one.lower())) for word in WORDS] for one in sentences])
        return torch.einsum("bczyx,bc->bzyx", self.voxels(images), bags @ self.words)[:, None]


def train(network: Grounder, findings: FindingDataset, steps: int) -> None:
    batches = itertools.chain.from_iterable(itertools.repeat(DataLoader(findings, batch_size=2, shuffle=True)))
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=steps, pct_start=0.1)
    criterion = DiceCELoss(sigmoid=True)
    for step, batch in enumerate(itertools.islice(batches, steps), 1):
        with torch.autocast("cpu", enabled=torch.cpu._is_avx512_bf16_supported()):
            scores = network(batch["image"], batch["sentence"])
        optimiser.zero_grad()
        (loss := criterion(scores.float(), batch["mask"].float())).backward()
        optimiser.step()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step:,} of {steps:,}: loss {loss.item():.3f}", flush=True)


@torch.inference_mode()
def locate(network: Grounder, volume: np.ndarray, sentence: str) -> str:
    """The box round the largest part of the network's mask, as the text that a model would answer."""
    parts, count = ndimage.label(network(torch.from_numpy(volume.copy())[None], [sentence])[0, 0] > 0)
    if not count:
        return "[]"
    z, y, x = ndimage.find_objects(parts)[np.bincount(parts.ravel())[1:].argmax()]
    return volgrid.Dialect.named("json-3d").write(volgrid.Boxes([[x.start, y.start, z.start, x.stop, y.stop, z.stop]]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the cohort's folder")
    parser.add_argument("--out", type=Path, default=Path("volgrid-grounding"))
    parser.add_argument("--steps", type=int, default=400)
    arguments = parser.parse_args()
    out, path = arguments.out, arguments.out / "store"

    ingest(arguments.data, path, boxes_from="label")
    store = volgrid.open(path)
    for key, wording in zip(store.select(kind="mask"), itertools.cycle(WORDINGS)):
        store.write(key, store[key][...], like=key, sentences=wording)
    splits = split_subjects(store, {"train": 0.8, "test": 0.2})
    recipe = Recipe.fit(store, ["image"], mask="label", subjects=splits["train"], normalise=WINDOW, spacing=2)

    torch.manual_seed(0)
    findings = FindingDataset(store, recipe=recipe, subjects=splits["train"], absent_share=0, cache="1GB")
    train(network := Grounder(recipe), findings, arguments.steps)

    preset = render.VolumePreset(recipe.size, orientation=recipe.orientation, spacing_mm=recipe.spacing, window=WINDOW)
    keys, questions, runs = [f"{subject}/*" for subject in splits["test"]], out / "questions.jsonl", []
    write_questions(path, questions, keys=keys, only_sentences=True, view=lambda scan: render.preset(preset, scan))
    for name, heard in (("network", {one: one for one in OTHER}), ("sentences-swapped", OTHER)):

        def model(prompt, heard=heard):
            return locate(network, prompt.volumes[0], next(heard[one] for one in heard if one in prompt.text))

        (answers := out / f"{name}.jsonl").unlink(missing_ok=True)  # or asking would go on from an earlier network's
        volgrid.ask(questions, answers, model, store=path)
        runs.append(run := volgrid.score(answers, out / name, truth=questions, store=path, model=name))
        margin = run.summary["margins"]["v_score"]
        print(f"{name}: V-Score {run.summary['scores']['v_score']['mean']:.1%}; above the better control by", end=" ")
        print("{mean:.1%} [{low:.1%}, {high:.1%}]".format(**margin))
    write_report(runs, out / "report.html", store=path)


if __name__ == "__main__":
    main()
