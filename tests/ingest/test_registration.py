import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial.transform import Rotation

import volgrid
from tests.ingest.files import head, noise, write_nifti, write_table
from tests.ingest.real_pair import error_mm, write_manifest
from volgrid.ingest import ingest
from volgrid.metrics import mask_boxes
from volgrid.store.check import check

PLACED = np.array([[2.0, 0, 0, -48], [0, 2, 0, -48], [0, 0, 2, -40], [0, 0, 0, 1]])


def moved(degrees, shift_mm):
    return nib.affines.from_matvec(Rotation.from_euler("xyz", degrees, degrees=True).as_matrix(), shift_mm)


MOVES = {"1/T1": np.eye(4), "1/T2": moved([2, 0, -3], [1, -2, 1]), "2/T1": moved([-5, 4, 8], [30, -6, 9])}


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """One head in three places. The second visit has a mask of two labels, and a box round one of them."""
    folder, mask = tmp_path_factory.mktemp("cohort"), np.zeros(head().shape, np.uint8)
    mask[10:16, 12:20, 20:30], mask[16:20, 12:20, 20:30] = 9, 2
    for name, move in MOVES.items():
        write_nifti(
            folder / f"in/a/{name}.nii", head() if "T1" in name else (1200 - head()) * (head() > 0), move @ PLACED
        )
    write_nifti(folder / "in/a/2/mask.nii", mask, MOVES["2/T1"] @ PLACED)
    boxes = write_table(folder / "boxes.csv", "key,x1,y1,z1,x2,y2,z2", "a/2/T1,20,12,10,30,20,16")
    report = ingest(folder / "in", folder / "store", annotations=boxes, register=True)
    assert len(report.registered) == 4 and not report.failed and not report.doubtful
    return folder


def test_known_moves_are_recovered_and_native_voxels_stay(cohort):
    store = volgrid.open(cohort / "store")
    points = store["a/1/T1"].grid.to_mm(np.argwhere(head()))
    for name, move in MOVES.items():
        scan = store[f"a/{name}"]
        found, true = (nib.affines.apply_affine(np.array(m), points) for m in (scan.registration.transform, move))
        assert np.linalg.norm(found - true, axis=1).mean() < 0.5, name  # a quarter of a voxel
        assert scan.aligned.grid == store["a/1/T1"].grid
    np.testing.assert_array_equal(store["a/2/T1"][...], head())
    assert store["a/2/T1"].registration.quality > 0.5 and store["a/1/T1"].aligned.url == store["a/1/T1"].url
    assert not check(store).problems and not check(store).warnings


def test_masks_and_boxes_follow_their_scan(cohort):
    store = volgrid.open(cohort / "store")
    mask, image = store["a/2/mask"], store["a/2/T1"]
    assert mask.registration.transform == image.registration.transform
    assert set(np.unique(mask.aligned[...])) == {0, 2, 9}
    np.testing.assert_allclose(image.aligned.boxes.corners, mask_boxes(mask.aligned[...] == 9).corners, atol=0.5)


def test_registration_repeats_exactly_and_is_not_redone(cohort, tmp_path):
    ingest(cohort / "in", tmp_path / "store", register=True, workers=1)
    first, second = (volgrid.open(folder / "store")["a/2/T1"] for folder in (cohort, tmp_path))
    assert first.registration == second.registration
    np.testing.assert_array_equal(first.aligned[...], second.aligned[...])
    assert not ingest(cohort / "in", tmp_path / "store", register=True).registered


def test_the_reference_stays_when_an_earlier_visit_comes(tmp_path):
    write_nifti(tmp_path / "in/a/2/T1.nii", head(), PLACED)
    ingest(tmp_path / "in", tmp_path / "store", register=True)
    write_nifti(tmp_path / "in/a/1/T1.nii", head(), MOVES["1/T2"] @ PLACED)
    assert ingest(tmp_path / "in", tmp_path / "store", register=True).registered == ["a/1/T1"]
    assert volgrid.open(tmp_path / "store")["a/1/T1"].registration.fixed == "a/2/T1"
    assert "was fixed as a/2/T1" in ingest([], tmp_path / "store", reference="a/1/T1").failed[0]


@pytest.mark.parametrize("other", [noise(shape=(40, 48, 48)), np.zeros((40, 48, 48), np.int16), noise()])
def test_unrelated_scans_are_flagged(other, tmp_path, cli):
    write_nifti(tmp_path / "in/a/1/T1.nii", head(), PLACED)
    write_nifti(tmp_path / "in/a/2/T1.nii", other, MOVES["1/T2"] @ PLACED)
    assert "doubtful: a/2/T1" in cli("ingest", tmp_path / "in", "--store", tmp_path / "store", "--register").err
    assert "DOUBTFUL" in cli("ls", tmp_path / "store").out and "doubtful" in cli("check", tmp_path / "store").err


def test_a_given_transform_resamples_as_scipy_does(tmp_path, cli):
    for name in ("1/T1", "2/T1"):
        write_nifti(tmp_path / f"in/a/{name}.nii", head(), PLACED)
    lps = (flip := np.diag([-1, -1, 1, 1])) @ (move := MOVES["1/T2"]) @ flip
    sitk.WriteTransform(sitk.AffineTransform(lps[:3, :3].ravel().tolist(), lps[:3, 3].tolist()), tmp_path / "t.tfm")
    cli("ingest", tmp_path / "in", "--store", tmp_path / "store", "--transform", f"a/2/T1={tmp_path}/t.tfm")
    assert cli("export", tmp_path / "store", "a/2/T1", tmp_path / "out.nii", "--aligned").status == 0
    want = ndimage.affine_transform(head().T.astype(float), np.linalg.inv(PLACED) @ move @ PLACED, order=1)
    np.testing.assert_allclose(nib.load(tmp_path / "out.nii").get_fdata(), want, atol=0.501)  # stored as integers


def test_the_real_flairs_land_by_the_authors_transform(shared_data, tmp_path):
    report = ingest(write_manifest(shared_data, tmp_path), tmp_path / "store", register=True)
    assert error_mm(shared_data, volgrid.open(tmp_path / "store")) < 0.5 and not report.doubtful


def test_the_real_mask_follows_the_authors_transforms(shared_data, tmp_path):
    real = shared_data / "scans/ms-longitudinal"
    rows = [
        f"ms,{n},FLAIR,{real}/study{n}_FLAIR.nii.gz,,{real}/study{n}_FLAIR_to_common_space.txt,2/brain" for n in "12"
    ]
    header, mask = "subject,session,sequence,path,kind,transform,fixed", f"ms,2,brain,{real}/brainmask.nii.gz,mask,,"
    assert not ingest(write_table(tmp_path / "m.csv", header, *rows, mask), tmp_path / "store").failed
    store = volgrid.open(tmp_path / "store")
    brain = store["ms/2/brain"].aligned[...] > 0
    assert np.corrcoef(*(store[f"ms/{n}/FLAIR"].aligned[...][brain] for n in "12"))[0, 1] > 0.93
