"""A real network, trained on real scans, by every route."""

import itertools
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import torch
from monai.losses import DiceCELoss
from monai.networks.nets import DynUNet

import volgrid
from volgrid.data import PatchDataset, Recipe, load_model, predict, save_model
from volgrid.ingest import ingest

pytestmark = [pytest.mark.torch, pytest.mark.slow]

TRAINING, HELD_OUT = 12, 24


@pytest.fixture(scope="module")
def trained(shared_data, tmp_path_factory):
    """The folder has the store, the saved model and the held-out files. The network is left in training mode."""
    folder = tmp_path_factory.mktemp("routes")
    images = sorted(shared_data.glob("hippocampus/imagesTr/*.nii.gz"))[: TRAINING + HELD_OUT]
    ingest([*images, *(path.parent.with_name("labelsTr") / path.name for path in images)], folder / "store")
    store = volgrid.open(folder / "store")
    (folder / "files").mkdir()
    for path in images[TRAINING:]:
        shutil.copy(path, folder / "files")
    subjects = store.subjects[:TRAINING]
    recipe = Recipe.fit(store, ["image"], mask="label", subjects=subjects, size=(24, 32, 24), spacing=1.25, quiet=True)
    torch.manual_seed(0)
    network = DynUNet(3, 1, 3, [3] * 3, [1, 2, 2], [2, 2], [8, 16, 32], 0.05, "batch", deep_supervision=True)
    optimiser = torch.optim.AdamW(network.parameters(), 0.01)
    criterion = DiceCELoss(include_background=False, to_onehot_y=True, softmax=True, batch=True)
    loader = torch.utils.data.DataLoader(PatchDataset(store, recipe=recipe, mask="label", subjects=subjects), 2, True)
    for batch in itertools.islice(itertools.chain.from_iterable(itertools.repeat(loader)), 150):
        optimiser.zero_grad()
        criterion(network(batch["image"])[:, 0], batch["mask"]).backward()
        optimiser.step()
    save_model(folder / "model", network, recipe)
    held_out = store.subjects[TRAINING:]
    predict(network, PatchDataset(store, recipe=recipe, subjects=held_out), "want")
    return folder, store, network, recipe, held_out


def assert_same_masks(store, subjects, read):
    for subject in subjects:
        np.testing.assert_array_equal(read(subject), store[f"{subject}/1/want"][...], err_msg=subject)


def in_files(folder):
    return lambda subject: np.asarray(nib.load(folder / f"{subject}.nii.gz").dataobj).T


def test_every_route_gives_the_same_masks(trained, cli, tmp_path):
    folder, store, network, recipe, held_out = trained
    run = volgrid.score("want", tmp_path / "run", truth="label", store=store.url, suite="masks", subjects=held_out)
    assert run.items["dice"].mean() > 0.5, "the network has learnt too little"
    some = held_out[:5]
    files, model = [folder / f"files/{subject}.nii.gz" for subject in some], folder / "model"
    models = {"plain": network, "wrapped": lambda x: network(x), "loaded": load_model(model), "folder": model}
    for name, one in models.items():
        own = {"recipe": recipe} if name in ("plain", "wrapped") else {}
        predict(one, PatchDataset(store, recipe=recipe, subjects=some), f"{name}-dataset")
        predict(one, store, f"{name}-store", subjects=some, **own)
        predict(one, store.url, out=tmp_path / f"{name}-export", subjects=some, **own)
        predict(one, files, out=tmp_path / f"{name}-files", **own)
        predict(one, files, out=(new := volgrid.create(tmp_path / f"{name}-new")), **own)
        assert_same_masks(store, some, lambda subject, new=new: new[f"{subject}/1/prediction"][...])

    chosen = [word for subject in some for word in ("--subjects", subject)]
    assert cli("predict", model, "--store", store.url, "--name", "command-store", *chosen).status == 0
    assert cli("predict", model, "--store", store.url, "--out", tmp_path / "command-export", *chosen).status == 0
    assert cli("predict", model, *files, "--out", tmp_path / "command-files").status == 0
    assert cli("predict", model, *files, "--store", tmp_path / "command-new").status == 0
    assert_same_masks(
        store, some, lambda subject: volgrid.open(tmp_path / "command-new")[f"{subject}/1/prediction"][...]
    )
    for name in (*models, "command"):
        for kind in ("store", "dataset") if name in models else ("store",):
            assert_same_masks(store, some, lambda subject, key=f"1/{name}-{kind}": store[f"{subject}/{key}"][...])
        for kind in ("export", "files"):
            assert_same_masks(store, some, in_files(tmp_path / f"{name}-{kind}"))
    assert network.training


@pytest.mark.parametrize(
    ("sink", "ending"), [("files", signal.SIGKILL), ("store", signal.SIGKILL), ("zip", signal.SIGTERM)]
)
def test_a_new_process_resumes_after_a_kill_and_nothing_is_left(trained, sink, ending, tmp_path, monkeypatch):
    folder, store, _, _, held_out = trained
    (scratch := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    source = shutil.make_archive(tmp_path / "files", "zip", folder / "files") if sink == "zip" else folder / "files"
    chosen = [word for subject in held_out for word in ("--subjects", subject)]
    where = (
        ["--store", store.url, "--name", "resumed", *chosen] if sink == "store" else [source, "--out", tmp_path / "out"]
    )
    command = [sys.executable, "-u", "-c", "from volgrid.cli import main; main()", "predict", folder / "model", *where]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        done = [process.stdout.readline().split()[1] for _ in range(3)]
        process.send_signal(ending)
    assert process.returncode == -ending and not list(scratch.rglob("*.nii.gz"))

    printed = subprocess.check_output(command, text=True)
    assert all(f"{case} unchanged" in printed for case in done) and ": written" in printed
    assert subprocess.check_output(command, text=True).splitlines()[-1].startswith(f"{HELD_OUT} unchanged,")
    stored = lambda subject: store[f"{subject}/1/resumed"][...]  # noqa: E731
    assert_same_masks(store, held_out, stored if sink == "store" else in_files(tmp_path / "out"))
    assert not list(tmp_path.rglob("*.partial/*")) and not list(scratch.rglob("*.nii.gz"))


def test_training_patients_are_left_out_of_a_score_unless_chosen_or_alone(trained, cli, shared_data, tmp_path):
    folder, store, _, _, held_out = trained
    training = store.subjects[:TRAINING]
    assert not any(
        subject in path.read_text("latin-1")
        for path in filter(Path.is_file, (folder / "model").rglob("*"))
        for subject in training
    )

    def scored(predictions, truth, **options):
        shutil.rmtree(tmp_path / "run", ignore_errors=True)
        run = volgrid.score(predictions, tmp_path / "run", truth=truth, suite="masks", **options)
        counts = {name.removeprefix("training_cases_"): count for name, count in run.summary["counts"].items()}
        assert any("training patients" in note for note in run.summary["notes"])
        read = run.items.filter(status="read")["subject" if "store" in options else "case"]
        return sorted(set(read)), counts.get("left_out", 0), counts.get("scored", 0)

    assert cli("predict", folder / "model", "--store", store.url, "--name", "all").status == 0
    assert scored("all", "label", store=store.url) == (held_out, TRAINING, 0)
    mixed = [training[0], held_out[0]]
    assert scored("all", "label", store=store.url, subjects=mixed) == (mixed, 0, 1)
    predict(folder / "model", store, "own", subjects=training[:2])
    assert scored("own", "label", store=store.url) == (training[:2], 0, TRAINING)
    assert scored("want", "label", store=store.url) == (held_out, TRAINING, 0)  # they have no masks
    assert not volgrid.open_run(tmp_path / "run").summary["counts"].get("missing_predictions")
    assert cli("check", store.url).status == 0

    (images := tmp_path / "images").mkdir()
    (labels := tmp_path / "labels").mkdir()
    for name, subject in zip(("renamed", "new"), mixed, strict=True):
        shutil.copy(shared_data / f"hippocampus/imagesTr/{subject}.nii.gz", images / f"{name}.nii.gz")
        shutil.copy(shared_data / f"hippocampus/labelsTr/{subject}.nii.gz", labels / f"{name}.nii.gz")
    for kind in (images, labels):  # the training patient again, along other axes and as other numbers
        turned = nib.load(kind / "renamed.nii.gz").as_reoriented([[1, -1], [0, 1], [2, -1]])
        nib.Nifti1Image(turned.get_fdata(), turned.affine).to_filename(kind / "turned.nii.gz")
    assert cli("predict", folder / "model", images, "--out", tmp_path / "masks").status == 0
    assert scored(tmp_path / "masks", labels) == (["new"], 2, 0)
