"""volgrid in nnU-Net's trainer and on its trained models, against nnU-Net's own loader and `nnUNetv2_predict`."""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import nibabel as nib
import numpy as np
import pytest
import torch

from benchmarks.bands import Bands
from benchmarks.processes import Command
from tests.interop.rig import HIPPOCAMPUS, REGIONS, Rig, dice_by_case, hippocampi
from tests.interop.test_nnunet import plans_of, with_torch_resampling

TUMOUR = {"labels": {"background": 0, "tumour": 1}}
BUDGET, SEEDS = "8 100", (0, 1)
TRAINERS, ONE_THREAD = ("ShortVolgrid", "ShortStock"), {"OMP_NUM_THREADS": "1", "VOLGRID_THREADS": "1"}
OURS = ("compiling", "volgrid")


@pytest.fixture(scope="module")
def hippocampus(shared_data, tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("hippocampus"), hippocampi(shared_data), HIPPOCAMPUS)
    rig.plan("-c", "3d_fullres", "-np", 1)
    return rig


def test_equal_accuracy(hippocampus, record, tmp_path):
    """Nothing is timed, so the two trainers run side by side."""
    rig = hippocampus

    def held_out_dice(trainer, seed):
        rig.train(trainer, "3d_fullres", BUDGET, seed=seed, **ONE_THREAD)
        masks = rig.results(trainer, "3d_fullres") / "fold_0/validation"
        if trainer == "ShortStock":
            model, masks = masks.parents[1], tmp_path / f"{trainer}-{seed}"
            rig.run("volgrid", "predict", model, rig.held_out(), "--out", masks, **ONE_THREAD)
        return 100 * np.mean(list(dice_by_case(masks, rig.raw / "labelsTr").values()))

    rig.train("ShortStock", "3d_fullres", "1 1")  # writes the splits, which both then read
    with ThreadPoolExecutor(2) as pool:
        both = list(pool.map(lambda trainer: [held_out_dice(trainer, seed) for seed in SEEDS], TRAINERS))
    for trainer, scores in zip(TRAINERS, both, strict=True):
        for seed, dice in zip(SEEDS, scores, strict=True):
            record(f"hippocampus, {trainer}, seed {seed}: Dice", dice, at_least=80, unit="%")
    difference = np.ptp(np.mean(both, axis=1))
    record("hippocampus: the difference in mean Dice between the loaders", difference, at_most=1, unit=" points")


def test_the_whole_command(hippocampus, record, tmp_path):
    """Wall time, once each. nnU-Net runs with its default of three workers a pool, and with none."""
    rig, model, seconds = hippocampus, hippocampus.results("ShortStock", "3d_fullres"), {}
    if not model.exists():
        rig.train("ShortStock", "3d_fullres", BUDGET)
    runs = {
        "volgrid": lambda out: rig.run("volgrid", "predict", model, rig.held_out(), "--out", out),
        "nnU-Net": lambda out: rig.predict("ShortStock", "3d_fullres", out, workers=3, nnUNet_def_n_proc="8"),
        "nnU-Net, no workers": lambda out: rig.predict("ShortStock", "3d_fullres", out, nnUNet_def_n_proc="8"),
    }
    for who, run in runs.items():
        start = time.perf_counter()
        run(tmp_path / who)
        seconds[who] = time.perf_counter() - start
    for who in list(runs)[1:]:
        record(f"42 hippocampi: against {who}", seconds[who] / seconds["volgrid"], at_least=2, detail=seconds)
    least = min(dice_by_case(tmp_path / "nnU-Net", tmp_path / "volgrid").values())
    record("hippocampus, 3D: the least Dice with nnU-Net's masks", 100 * least, at_least=99, unit="%")


def agreement(model, shared_data, folder):
    """The least Dice, over the held-out cases, between volgrid's masks and nnU-Net's; and the plan."""
    if model.startswith("sarcoma"):
        paths = sorted(shared_data.glob(f"sarcoma/nifti/*/{(name := model.split()[1])}_image.nii.gz"))
        cases = {path.parent.name: (path, path.with_name(f"{name}_mask.nii.gz")) for path in paths}
        rig, configuration = Rig(folder, cases, TUMOUR, name), "3d_fullres"
    else:
        rig, configuration = Rig(folder, dict(list(hippocampi(shared_data).items())[:50]), REGIONS), "2d"
    rig.environment |= ONE_THREAD
    plans = rig.plan("-c", configuration, "-np", 1, patch=64)
    rig.train("ShortStock", configuration, "4 60")
    ours, theirs = (["--flip", "none"], ["--disable_tta"]) if "MR" in model else ([], [])  # MR has many windows
    rig.run(
        "volgrid", "predict", rig.results("ShortStock", configuration), rig.held_out(), "--out", folder / "ours", *ours
    )
    masks = rig.predict("ShortStock", configuration, folder / "theirs", *theirs)
    assert np.mean(list(dice_by_case(masks, rig.raw / "labelsTr").values())) > 0.3, "the model has learnt nothing"
    own = plans["configurations"][configuration]
    plan = f"axes {plans['transpose_forward']}, spacing {np.round(own['spacing'], 2)}, patch {own['patch_size']}"
    return min(dice_by_case(masks, folder / "ours").values()), plan


def test_the_masks_are_nnunets(shared_data, record, tmp_path):
    models = ["sarcoma MR_T1", "sarcoma PET", "hippocampus, 2D regions"]
    with ThreadPoolExecutor(2) as pool:
        results = pool.map(lambda model: agreement(model, shared_data, tmp_path / model.replace(" ", "-")), models)
        for model, (least, plan) in zip(models, results, strict=True):
            record(f"{model}: the least Dice with nnU-Net's masks", 100 * least, at_least=99, unit="%", detail=plan)


@pytest.mark.parametrize("resampling", [pytest.param("default", marks=pytest.mark.headline), "torch"])
def test_everything_outside_the_network(resampling, large_ct, record, tmp_path):
    """Whole commands on one thread, once each, with no mirroring. The stand-in network's own time is taken off both."""
    (images := tmp_path / "images").mkdir()
    nib.Nifti1Image(large_ct[0].T, np.diag([0.7, 0.7, 0.7, 1])).to_filename(images / "a_0000.nii.gz")
    network = {"network_class_name": "benchmarks.bands.Bands", "arch_kwargs": {}, "_kw_requires_import": []}
    plans = plans_of((1.5,) * 3, scheme="CTNormalization", patch_size=[128] * 3, architecture=network)
    plans["foreground_intensity_properties_per_channel"]["0"] |= {"percentile_00_5": -1000, "percentile_99_5": 1000}
    labels = {"background": 0} | {f"band{label}": label for label in range(1, 25)}
    described = {"channel_names": {"0": "CT"}, "labels": labels, "file_ending": ".nii.gz"}
    about = {"trainer_name": "nnUNetTrainer", "init_args": {"configuration": "only"}}
    one = ONE_THREAD | {"nnUNet_def_n_proc": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    commands = {who: ("volgrid", "predict", tmp_path / "nnU-Net", images, "--out", tmp_path / who) for who in OURS}
    if resampling == "torch":
        plans = with_torch_resampling(plans, separate=False)
    (model := tmp_path / "nnU-Net").joinpath("fold_0").mkdir(parents=True)
    torch.save(about | {"network_weights": Bands(1, 25).state_dict()}, model / "fold_0/checkpoint_final.pth")
    (model / "plans.json").write_text(json.dumps(plans))
    (model / "dataset.json").write_text(json.dumps(described))
    options = ("-i", images, "-o", model / "masks", "-m", model, "-f", 0, "-device", "cpu", "-npp", 1, "-nps", 1)
    commands["nnU-Net"] = ("nnUNetv2_predict_from_modelfolder", *options, "--disable_progress_bar")
    runs = {who: Command(*words, **one, BANDS_SECONDS=tmp_path / f"{who}.txt") for who, words in commands.items()}
    outside = {}
    for who, run in runs.items():
        run()
        outside[who] = run.cpu_seconds - np.loadtxt(tmp_path / f"{who}.txt").sum()
    ours, peer, name = runs["volgrid"], runs["nnU-Net"], f"a large CT, against nnU-Net's {resampling} resampling"
    has_targets = resampling == "default"
    assert not ours.stopped and not (peer.stopped and has_targets), "this needs a machine with more memory"
    whole = f"{ours.seconds:.1f} s, {ours.megabytes:,.0f} MB against {peer.seconds:.1f} s, {peer.megabytes:,.0f} MB"
    if peer.stopped:
        record(f"{name}: it ran out of memory after", peer.seconds, unit=" s", detail=whole)
        return
    ratio, detail = outside["nnU-Net"] / outside["volgrid"], {side: outside[side] for side in ("volgrid", "nnU-Net")}
    record(f"{name}: CPU time outside the network", ratio, at_least=25 if has_targets else None, detail=detail)
    record(f"{name}: wall time with the network", peer.seconds / ours.seconds, detail=whole)
    record(f"{name}: share of its peak memory", ours.megabytes / peer.megabytes, at_most=0.25 if has_targets else None)
    masks = [
        np.asarray(nib.load(folder / "a.nii.gz").dataobj)
        for folder in (tmp_path / "volgrid", tmp_path / "nnU-Net/masks")
    ]
    record("a large CT: voxels in which the masks differ", 100 * np.mean(masks[0] != masks[1]), unit="%")
    assert np.mean(masks[0] != masks[1]) < 0.002 and len(np.unique(masks[0][::4])) > 9
