"""nnU-Net as its users run it: its raw layout, its own preprocessing command, and its own loader."""

import json
import os
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
from batchgeneratorsv2.transforms.spatial.spatial import SpatialTransform
from nnunetv2.training.data_augmentation.compute_initial_patch_size import get_patch_size
from nnunetv2.training.dataloading.data_loader import nnUNetDataLoader
from nnunetv2.training.dataloading.nnunet_dataset import nnUNetDatasetBlosc2
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.utilities.label_handling.label_handling import LabelManager

NAME, ANGLES = "Dataset001_Bench", (-np.pi / 6, np.pi / 6)


def write_raw(folder, cases, spacing):
    """`cases` are ({sequence: voxels}, labels). Gives the folder, which volgrid ingests as it is."""
    raw, affine = folder / "raw" / NAME, np.diag([spacing] * 3 + [1])
    for part in ("imagesTr", "labelsTr"):
        (raw / part).mkdir(parents=True)
    for case, (images, labels) in enumerate(cases):
        for channel, voxels in enumerate(images.values()):
            nib.Nifti1Image(voxels.T, affine).to_filename(raw / f"imagesTr/case{case}_{channel:04}.nii.gz")
        nib.Nifti1Image(labels.T, affine).to_filename(raw / f"labelsTr/case{case}.nii.gz")
    names = {"background": 0} | {f"organ{label}": label for label in range(1, int(labels.max()) + 1)}
    about = {"channel_names": dict(enumerate(images)), "labels": names, "numTraining": case + 1}
    (raw / "dataset.json").write_text(json.dumps(about | {"file_ending": ".nii.gz"}))
    return raw


def preprocess(folder, spacing):
    """Only the full-resolution configuration, with a process for each of two cores."""
    places = {f"nnUNet_{name}": str(folder / name) for name in ("raw", "preprocessed", "results")}
    command = [Path(sys.executable).with_name("nnUNetv2_plan_and_preprocess"), "-d", "1", "-c", "3d_fullres"]
    command += ["-np", "2", "-npfp", "2", "-overwrite_target_spacing", *[str(spacing)] * 3]
    subprocess.run(command, env=os.environ | places, check=True, capture_output=True)
    return folder / "preprocessed" / NAME / "nnUNetPlans_3d_fullres"


def loader(preprocessed, side, batch, steps, scales=None):
    """`steps` is "plain", "turned" for a rotation and a zoom of every patch, or "default"."""
    size = (side,) * 3
    transforms = {
        "plain": None,
        "turned": SpatialTransform(
            size,
            patch_center_dist_from_border=0,
            random_crop=False,
            p_rotation=1,
            rotation=ANGLES,
            p_scaling=1,
            scaling=(0.7, 1.4),
            p_synchronize_scaling_across_axes=1,
            bg_style_seg_sampling=False,
        ),
        "default": nnUNetTrainer.get_training_transforms(size, ANGLES, scales, (0, 1, 2), False),
    }[steps]
    read = size if steps == "plain" else get_patch_size(size, ANGLES, ANGLES, ANGLES, (0.85, 1.25))
    labels = LabelManager({"background": 0, "organ": 1}, None)
    return nnUNetDataLoader(nnUNetDatasetBlosc2(str(preprocessed)), batch, read, size, labels, transforms=transforms)
