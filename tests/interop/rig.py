"""nnU-Net's folders and commands, with networks small enough for a CPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np

import volgrid

NAME = "Dataset001_Trial"
TRAINERS = [Path(volgrid.__file__).parent / "interop/nnunet/trainers", Path(__file__).parent / "trainers"]
HIPPOCAMPUS = {"labels": {"background": 0, "anterior": 1, "posterior": 2}}
REGIONS = {"labels": {"background": 0, "whole": [1, 2], "posterior": 2}, "regions_class_order": [1, 2]}


def hippocampi(shared_data):
    paths = sorted(shared_data.glob("hippocampus/imagesTr/*.nii.gz"))
    return {path.name.split(".")[0]: (path, path.parent.with_name("labelsTr") / path.name) for path in paths}


class Rig:
    """`cases` has each one's image and mask."""

    def __init__(self, folder, cases, described, channel="MR", device="cpu"):
        self.device = device
        self.folder, self.raw, self.prepared = folder, folder / "raw" / NAME, folder / "preprocessed" / NAME
        self.environment = {f"nnUNet_{name}": str(folder / name) for name in ("raw", "preprocessed", "results")}
        self.environment |= {"nnUNet_extTrainer": os.pathsep.join(map(str, TRAINERS)), "nnUNet_n_proc_DA": "0"}
        self.environment |= {"nnUNet_def_n_proc": "1"}
        for part in ("imagesTr", "labelsTr"):
            (self.raw / part).mkdir(parents=True)
        for case, (image, mask) in cases.items():
            (self.raw / f"imagesTr/{case}_0000.nii.gz").symlink_to(image)
            (self.raw / f"labelsTr/{case}.nii.gz").symlink_to(mask)
        about = {"channel_names": {"0": channel}, "numTraining": len(cases), "file_ending": ".nii.gz"}
        (self.raw / "dataset.json").write_text(json.dumps(about | described))

    def run(self, command, *arguments, **environment):
        command = [Path(sys.executable).with_name(command), *map(str, arguments)]
        done = subprocess.run(command, env=os.environ | self.environment | environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
        return done.stdout

    def plan(self, *options, width=8, patch=None):
        """Afterwards every network is narrow, and has a batch of two, or of 16 slices."""
        self.run("nnUNetv2_plan_and_preprocess", "-d", 1, "-npfp", 1, *options, nnUNet_n_proc_DA="1")
        plans = json.loads((path := self.prepared / "nnUNetPlans.json").read_text())
        for name in plans["configurations"].keys() & {"2d", "3d_fullres"}:
            own = plans["configurations"][name]
            shape = own["architecture"]["arch_kwargs"]
            shape["features_per_stage"] = [min(width * 2**level, 8 * width) for level in range(shape["n_stages"])]
            own["batch_size"] = 16 if name == "2d" else 2
            if patch:
                multiples = np.prod(shape["strides"], axis=0)
                own["patch_size"] = (
                    np.maximum(np.minimum(own["patch_size"], patch) // multiples, 2) * multiples
                ).tolist()
        path.write_text(json.dumps(plans))
        return plans

    def train(self, trainer, configuration, budget, *options, seed=0, **environment):
        arguments = (1, configuration, 0, "-tr", trainer, "-device", self.device, *options)
        return self.run("nnUNetv2_train", *arguments, EPOCHS_AND_STEPS=budget, SEED=str(seed), **environment)

    def results(self, trainer, configuration):
        return self.folder / "results" / NAME / f"{trainer}__nnUNetPlans__{configuration}"

    def held_out(self):
        """A folder of the images of fold 0's validation cases."""
        if not (folder := self.folder / "held-out").exists():
            folder.mkdir()
            for case in json.loads((self.prepared / "splits_final.json").read_text())[0]["val"]:
                (folder / f"{case}_0000.nii.gz").symlink_to(self.raw / f"imagesTr/{case}_0000.nii.gz")
        return folder

    def predict(self, trainer, configuration, out, *options, workers=0, **environment):
        arguments = ("-i", self.held_out(), "-o", out, "-d", 1, "-c", configuration, "-f", 0, "-tr", trainer)
        pools = ("-npp", workers, "-nps", workers)
        self.run("nnUNetv2_predict", *arguments, "-device", self.device, *pools, *options, **environment)
        return out


def dice_by_case(folder, other):
    """Of each mask in `folder` with its namesake, as the mean over the labels that either has."""
    scores = {}
    for path in sorted(folder.glob("*.nii.gz")):
        ours, theirs = (np.asarray(nib.load(one / path.name).dataobj) for one in (folder, other))
        pairs = [(ours == label, theirs == label) for label in np.union1d(ours, theirs) if label]
        scores[path.name] = np.mean([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in pairs] or [1.0])
    return scores
