"""volgrid in nnU-Net's trainer and on its trained models, against nnU-Net's own loader and `nnUNetv2_predict`."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import nibabel as nib
import numpy as np
import psutil
import pytest
import torch

from benchmarks.nnunet import Bands
from tests.interop.rig import HIPPOCAMPUS, REGIONS, Rig, dice_by_case, hippocampi
from tests.interop.test_nnunet import plans_of

TUMOUR = {"labels": {"background": 0, "tumour": 1}}
BUDGET, SEEDS = "8 100", (0, 1)


class Command:
    """A call runs it. `seconds` is then its wall time, and `megabytes` the peak memory of all its processes."""

    def __init__(self, name, *arguments, **environment):
        self.command, self.environment = [Path(sys.executable).with_name(name), *map(str, arguments)], environment

    def __call__(self):
        start, self.megabytes = time.perf_counter(), 0
        process = subprocess.Popen(self.command, env=os.environ | self.environment, stdout=subprocess.DEVNULL)
        threading.Thread(target=self._watch, args=(psutil.Process(process.pid),), daemon=True).start()
        self.finished = process.wait() == 0
        self.seconds = time.perf_counter() - start

    def _watch(self, process):
        while process.is_running():
            with suppress(psutil.Error):  # a child may end meanwhile
                resident = sum(one.memory_info().rss for one in (process, *process.children(recursive=True)))
                self.megabytes = max(self.megabytes, resident / 2**20)
            time.sleep(0.05)


def agreement(rig, trainer, configuration, out, mirrors):
    """The least Dice, over the held-out cases, between volgrid's masks and nnU-Net's."""
    model, flip = rig.results(trainer, configuration), [] if mirrors else ["--flip", "none"]
    rig.run("volgrid", "predict", model, rig.held_out(), "--out", out / "ours", *flip)
    theirs = rig.predict(trainer, configuration, out / "theirs", *([] if mirrors else ["--disable_tta"]))
    assert np.mean(list(dice_by_case(theirs, rig.raw / "labelsTr").values())) > 0.3, "the model has learnt nothing"
    return min(dice_by_case(theirs, out / "ours").values())


@pytest.fixture(scope="module")
def hippocampus(shared_data, tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("hippocampus"), hippocampi(shared_data), HIPPOCAMPUS)
    rig.plan("-c", "3d_fullres", "-np", 1)
    return rig


def test_equal_accuracy(hippocampus, record, tmp_path):
    rig, means = hippocampus, {}
    for trainer in ("ShortVolgrid", "ShortStock"):
        for seed in SEEDS:
            rig.train(trainer, "3d_fullres", BUDGET, seed=seed)
            model, out = rig.results(trainer, "3d_fullres"), tmp_path / f"{trainer}-{seed}"
            if trainer == "ShortStock":
                rig.run("volgrid", "predict", model, rig.held_out(), "--out", out)
            masks = out if trainer == "ShortStock" else model / "fold_0/validation"
            dice = np.mean(list(dice_by_case(masks, rig.raw / "labelsTr").values()))
            record(f"hippocampus, {trainer}, seed {seed}: Dice", 100 * dice, at_least=80, unit="%")
            means.setdefault(trainer, []).append(dice)
    difference = 100 * abs(np.mean(means["ShortVolgrid"]) - np.mean(means["ShortStock"]))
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


@pytest.mark.parametrize("model", ["hippocampus, 2D regions", "sarcoma PET", "sarcoma MR_T1"])
def test_the_masks_are_nnunets(model, shared_data, record, tmp_path):
    if model.startswith("sarcoma"):
        paths = sorted(shared_data.glob(f"sarcoma/nifti/*/{(name := model.split()[1])}_image.nii.gz"))
        cases = {path.parent.name: (path, path.with_name(f"{name}_mask.nii.gz")) for path in paths}
        rig, configuration = Rig(tmp_path, cases, TUMOUR, name), "3d_fullres"
    else:
        rig, configuration = Rig(tmp_path, dict(list(hippocampi(shared_data).items())[:50]), REGIONS), "2d"
    plans = rig.plan("-c", configuration, "-np", 1, patch=64)
    rig.train("ShortStock", configuration, "4 60")
    own = plans["configurations"][configuration]
    detail = f"axes {plans['transpose_forward']}, spacing {np.round(own['spacing'], 2)}, patch {own['patch_size']}"
    least = 100 * agreement(
        rig, "ShortStock", configuration, tmp_path, mirrors="MR" not in model
    )  # MR has many windows
    record(f"{model}: the least Dice with nnU-Net's masks", least, at_least=99, unit="%", detail=detail)


def test_everything_outside_the_network(large_ct, record, tmp_path):
    """Whole commands on one thread, once each, with a network that costs next to nothing and no mirroring."""
    (images := tmp_path / "images").mkdir()
    nib.Nifti1Image(large_ct[0].T, np.diag([0.7, 0.7, 0.7, 1])).to_filename(images / "a_0000.nii.gz")
    network = {"network_class_name": "benchmarks.nnunet.Bands", "arch_kwargs": {}, "_kw_requires_import": []}
    plans = plans_of((1.5,) * 3, scheme="CTNormalization", patch_size=[128] * 3, architecture=network)
    plans["foreground_intensity_properties_per_channel"]["0"] |= {"percentile_00_5": -1000, "percentile_99_5": 1000}
    labels = {"background": 0} | {f"band{label}": label for label in range(1, 25)}
    described = {"channel_names": {"0": "CT"}, "labels": labels, "file_ending": ".nii.gz"}
    about = {"trainer_name": "nnUNetTrainer", "init_args": {"configuration": "only"}}
    one = {
        "OMP_NUM_THREADS": "1",
        "VOLGRID_THREADS": "1",
        "nnUNet_def_n_proc": "1",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    runs = {
        "volgrid": Command("volgrid", "predict", tmp_path / "nnU-Net", images, "--out", tmp_path / "volgrid", **one)
    }
    for who in ("nnU-Net", "nnU-Net resampling in torch"):
        (model := tmp_path / who).joinpath("fold_0").mkdir(parents=True)
        torch.save(about | {"network_weights": Bands(1, 25).state_dict()}, model / "fold_0/checkpoint_final.pth")
        (model / "plans.json").write_text(json.dumps(plans))
        (model / "dataset.json").write_text(json.dumps(described))
        for name in ("data", "seg", "probabilities"):
            own = {"is_seg": name == "seg", "force_separate_z": False, "memefficient_seg_resampling": False}
            own = {f"resampling_fn_{name}": "resample_torch_fornnunet", f"resampling_fn_{name}_kwargs": own}
            plans["configurations"]["only"] |= own
        options = ("-i", images, "-o", model / "masks", "-m", model, "-f", 0, "-device", "cpu", "-npp", 1, "-nps", 1)
        runs[who] = Command("nnUNetv2_predict_from_modelfolder", *options, "--disable_progress_bar", **one)
    Command("volgrid", "predict", tmp_path / "nnU-Net", images, "--out", tmp_path / "compiling", **one)()
    for run in runs.values():
        run()
    ours = runs.pop("volgrid")
    assert ours.finished
    for (who, run), target in zip(runs.items(), (20, None), strict=True):
        detail = f"{ours.seconds:.1f} s, {ours.megabytes:,.0f} MB against {run.seconds:.1f} s, {run.megabytes:,.0f} MB"
        if not run.finished:  # its export needs more memory than a machine of 24 GiB has
            record(f"a large CT: {who} failed after", run.seconds, unit=" s", detail=detail)
            continue
        record(
            f"a large CT, outside the network: against {who}",
            run.seconds / ours.seconds,
            at_least=target,
            detail=detail,
        )
        record(f"its memory, as a share of that of {who}", ours.megabytes / run.megabytes, at_most=target and 0.25)
    if not runs["nnU-Net"].finished:
        pytest.skip("nnU-Net wrote no mask to compare with")
    masks = [
        np.asarray(nib.load(folder / "a.nii.gz").dataobj)
        for folder in (tmp_path / "volgrid", tmp_path / "nnU-Net/masks")
    ]
    assert np.mean(masks[0] != masks[1]) < 0.002 and len(np.unique(masks[0][::4])) > 9
