import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import torch
from nibabel import orientations

import volgrid
from tests.ingest.files import head, write_nifti
from volgrid.data import PatchDataset, Recipe, predict, save_model
from volgrid.data.preparation import Seen
from volgrid.ingest import ingest
from volgrid.ingest.plan import Found
from volgrid.predict.matching import Matcher

pytestmark = pytest.mark.torch

AFFINE = np.diag([1.0, 1.5, 2, 1]) + 7 * np.eye(4, k=3)


def network():
    """It is not symmetric, so a mirrored input would show."""
    torch.manual_seed(0)
    return torch.nn.Conv3d(1, 3, 3, padding=1, bias=False)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    ingest(write_nifti(folder / "T1.nii.gz", head(), AFFINE), folder / "store", key="a/1/T1")
    patches = PatchDataset(folder / "store", ["T1"], 16)
    predict(network(), patches, "want")
    save_model(folder / "model", network(), patches.recipe)
    return folder


def voxels(path):
    return np.asarray(nib.as_closest_canonical(nib.load(path)).dataobj).T


def test_a_folder_of_files_in_any_orientation_gives_the_stores_mask(trained, cli, tmp_path):
    image, want = nib.load(trained / "T1.nii.gz"), volgrid.open(trained / "store")["a/1/want"][...]
    (tmp_path / "in").mkdir()
    for codes in ("RAS", "LPS", "SLA"):
        turn = orientations.ornt_transform(orientations.axcodes2ornt("RAS"), orientations.axcodes2ornt(codes))
        image.as_reoriented(turn).to_filename(tmp_path / f"in/{codes}.nii.gz")
    done = cli("predict", trained / "model", tmp_path / "in", "--out", tmp_path / "out", "--probabilities")
    assert done.status == 0 and "3/3" in done.out and "3 written" in done.out
    for codes in ("RAS", "LPS", "SLA"):
        mask, source = (nib.load(tmp_path / f"{side}/{codes}.nii.gz") for side in ("out", "in"))
        assert mask.shape == source.shape and np.allclose(mask.affine, source.affine)
        assert np.mean(voxels(tmp_path / f"out/{codes}.nii.gz") == want) > 0.9999
        assert nib.load(tmp_path / f"out/probabilities/{codes}.nii.gz").shape == (*source.shape, 3)


def test_it_resumes_keeps_corrections_and_names_what_it_cannot_match(trained, cli, tmp_path):
    for name in ("a/T1", "a/T2", "b/T1", "c/T2", "d/T1"):
        write_nifti(tmp_path / f"in/{name}.nii.gz", head(), AFFINE)
    command = ("predict", trained / "model", tmp_path / "in", "--out", out := tmp_path / "out")
    done = cli(*command)
    assert done.status == 1 and "3 written, 1 failed" in done.out and "c: no scan is the model's T1" in done.err
    (out / "a.nii.gz").unlink()
    write_nifti(out / "b.nii.gz", corrected := np.ones_like(head()), AFFINE)
    done = cli(*command)
    assert "a: written" in done.out and "d: unchanged" in done.out and "b.nii.gz is not as volgrid" in done.err
    assert "d: written" in cli(*command, "--flip", "2").out and (voxels(out / "b.nii.gz") == corrected).all()
    assert "c: written" in cli(*command, "--sequence", "T1=*t2*").out


def test_a_dicom_series_gives_a_seg_that_is_its_nifti_mask(trained, shared_data, cli, tmp_path):
    series = shared_data / "sarcoma/dicom/STS_002/MR_T1"
    for options in ([], ["--seg"]):
        assert cli("predict", trained / "model", series, "--out", tmp_path / "out", *options).status == 0
    assert not ingest([series / "image", tmp_path / "out/MR_T1.dcm"], tmp_path / "store").failed
    store = volgrid.open(tmp_path / "store")
    (key,) = store.select(kind="mask")
    np.testing.assert_array_equal(store[key][...], np.asarray(nib.load(tmp_path / "out/MR_T1.nii.gz").dataobj).T)


@pytest.mark.slow
def test_a_store_and_files_on_a_cluster(trained, cli, tmp_path):
    from distributed import LocalCluster

    store = volgrid.open(shutil.copytree(trained / "store", tmp_path / "store"))
    store.write("b/1/T2", head(), grid=store["a/1/T1"].grid, kind="image")
    with LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None, processes=False, protocol="tcp") as one:
        cluster = ("--cluster", one.scheduler_address, "--device", "cpu")
        done = cli("predict", trained / "model", "--store", store.url, "--name", "got", *cluster)
        assert cli("predict", trained / "model", trained / "T1.nii.gz", "--out", tmp_path, *cluster).status == 0
    assert done.status == 1 and "b/1/got: It lacks the model's T1" in done.err
    np.testing.assert_array_equal(store["a/1/got"][...], store["a/1/want"][...])
    np.testing.assert_array_equal(voxels(tmp_path / "T1.nii.gz"), store["a/1/want"][...])
    assert "a/1/got: unchanged" in cli("predict", trained / "model", "--store", store.url, "--name", "got").out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "Give either"),
        (["--out", "o", "--store", "s"], "Give either"),
        (["--out", "o", "--device", "abacus"], "--device abacus"),
        (["--out", "o", "--sequence", "T2=*"], "no sequence 'T2'"),
        (["--out", "o", "--flip", "x"], "--flip lists"),
    ],
)
def test_mistakes_are_named(trained, cli, options, message):
    done = cli("predict", trained / "model", trained / "T1.nii.gz", *options)
    assert done.status == 2 and message in done.err


@pytest.mark.parametrize(
    ("sequences", "files", "cases"),
    [
        ("T1", "T1 T1ce T2 FLAIR", {"in": "T1"}),
        ("T1", "a b", {"a": "a", "b": "b"}),
        ("T1", "a_T1 a_T2 b_t1w c_T2", {"a": "a_T1", "b": "b_t1w", "c_T2": None}),
        ("CT", "CT_001 CT_002", {"CT_001": "CT_001", "CT_002": "CT_002"}),
        ("CT", "a_0000 b_0000", {"a": "a_0000", "b": "b_0000"}),
        ("CT", "case_0000 case_0001", {"case": "case_0000", "case_0001": "case_0001"}),
        ("T1 T2", "p1_0000 p1_0001 p10_0000", {"p1": "p1_0000 p1_0001", "p10": None}),
        ("T1 T2", "a_T1 b_T2", {"a": None, "b": None}),
        ("T1 T1_post", "a_T1 a_T1_post", {"a": "a_T1 a_T1_post"}),
        ("PET MR", "PET_image MR_T1_image CT_image", {"in": "PET_image MR_T1_image"}),
        ("T1 T2", "first second", {"in": None}),
    ],
)
def test_a_folder_of_files_is_divided_into_cases(sequences, files, cases, tmp_path):
    (root := tmp_path / "in").mkdir()
    found = [Found(f"in/1/{name}", "nifti", (root / f"{name}.nii",), "folders") for name in files.split()]
    for scan in found:
        scan.paths[0].touch()
    names = sequences.split()
    matched = Matcher(Recipe(names, seen=Seen([1] * len(names), [None] * len(names))), root, {}).cases(found)
    assert {one.name: " ".join(Path(scan.key).name for scan in one.scans) or None for one in matched} == cases
