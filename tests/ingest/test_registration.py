import shutil

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial.transform import Rotation

import volgrid
from tests.ingest.files import head, noise, write_nifti, write_table
from tests.ingest.real_pair import error_mm, write_manifest
from volgrid import InputError
from volgrid.ingest import ingest
from volgrid.metrics import mask_boxes
from volgrid.store import require_placed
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


def mask_dice(session, one, other):
    """On the finer grid, by SciPy."""
    first, second = session[one], session[other]
    moved = ndimage.affine_transform(
        second[...], np.linalg.solve(second.placed.affine, first.placed.affine), output_shape=first.shape, order=0
    )
    return 2 * ((first[...] > 0) & (moved > 0)).sum() / ((first[...] > 0).sum() + (moved > 0).sum())


@pytest.mark.slow
@pytest.mark.parametrize("patient", ["STS_002", "STS_008", "STS_019", "STS_024", "STS_042"])
def test_real_pet_and_mr_that_agree_are_not_moved(patient, shared_data, tmp_path, cli):
    """These have the strongest pull to a wrong place. benchmarks/test_registration.py runs all 40."""
    outcome = cli("ingest", shared_data / "sarcoma/nifti" / patient, "--store", tmp_path, "--register")
    assert outcome.status == 0 and "headers kept" in outcome.err and "doubtful" not in outcome.err
    session = volgrid.open(tmp_path)[f"{patient}/1"]
    assert all(scan.placed == scan.grid for scan in session.values())
    assert mask_dice(session, "MR_T1_mask", "PET_mask") > 0.89 and session.read(["PET_image", "MR_T1_image"]).any()


@pytest.mark.slow
@pytest.mark.parametrize("patient", ["STS_039", "STS_047", "STS_049"])
def test_real_pet_that_is_moved_on_purpose_comes_back(patient, shared_data, tmp_path):
    for path in (shared_data / "sarcoma/nifti" / patient).iterdir():
        image, move = nib.load(path), moved([0, 0, 0], [20, -15, 12] if "PET" in path.name else [0, 0, 0])
        write_nifti(tmp_path / "in/p" / path.name, image.get_fdata(dtype="f4").T, move @ image.affine)
    ingest(tmp_path / "in", tmp_path / "store")
    assert mask_dice(volgrid.open(tmp_path / "store")["p/1"], "MR_T1_mask", "PET_mask") < 0.7
    assert not ingest([], tmp_path / "store", register=True).headers_kept
    assert mask_dice(volgrid.open(tmp_path / "store")["p/1"], "MR_T1_mask", "PET_mask") > 0.85


def test_any_transform_can_be_undone_and_accepted_with_all_that_hangs_on_it(cohort, tmp_path, cli):
    store = volgrid.open(shutil.copytree(cohort / "store", tmp_path / "store"))
    before = {key: (scan.placed, scan.aligned[...]) for key, scan in store.items()}
    assert store.undo_transform("a/2/T1") == ["a/2/T1", "a/2/mask"]
    assert (
        not ingest([], store.url, register=True, force=True).failed and store["a/2/mask"].placed == store["a/2/T1"].grid
    )
    assert "headers" in cli("registration", store.url).out and not check(store).problems
    assert cli("registration", store.url, "--accept", "a/2/T1").status == 0
    for key, (placed, voxels) in before.items():
        assert store[key].placed.matches(placed) and (store[key].aligned[...] == voxels).all()
    assert "follows a/2/T1" in cli("registration", store.url, "--undo", "a/2/mask").err


def test_a_doubtful_transform_places_nothing_until_it_is_accepted(tmp_path):
    write_nifti(tmp_path / "in/a/1/T1.nii", head(), PLACED)
    write_nifti(tmp_path / "in/a/2/T1.nii", noise(shape=(40, 48, 48)), MOVES["1/T2"] @ PLACED)
    assert list(ingest(tmp_path / "in", tmp_path / "store", register=True).doubtful) == ["a/2/T1"]
    first, later = (store := volgrid.open(tmp_path / "store")).values()
    assert later.placed == later.grid == store["a/2"].placed(["T1"]) and store["a/1"].placed(["T1"]) == first.grid
    with pytest.raises(InputError, match=r"doubtful.*--accept"):
        require_placed(first, later)
    store.accept_transform("a/2/T1")
    require_placed(first, store["a/2/T1"])
    np.testing.assert_allclose(
        np.array(later.registration.found) @ store["a/2/T1"].placed.affine, later.grid.affine, atol=1e-9
    )


def test_a_mask_that_comes_after_its_scan_was_registered_follows_it(cohort, tmp_path):
    store = volgrid.open(shutil.copytree(cohort / "store", tmp_path / "store"))
    ingest(cohort / "in/a/2/mask.nii", store.url, key="a/2/late")
    late, first = store["a/2/late"], store["a/2/mask"]
    assert late.placed == first.placed != late.grid and (late.aligned[...] == first.aligned[...]).all()
    ingest(cohort / "in/a/2/T1.nii", store.url, key="a/2/again")
    with pytest.raises(InputError, match="--register"):
        store["a/2"].placed(["T1", "again"])


@pytest.mark.parametrize("lost", [np.eye(4), np.diag([-2, -2, 2, 1]), None])
def test_a_mask_without_its_header_is_refused_until_it_gets_its_scans_grid(lost, tmp_path):
    write_nifti(tmp_path / "in/a/T1.nii", head(), PLACED)
    nib.Nifti1Image((head() > 600).T.astype("u1"), lost).to_filename(tmp_path / "in/a/mask.nii")
    report, store = ingest(tmp_path / "in", tmp_path / "store", register=True), volgrid.open(tmp_path / "store")
    assert all("--copy-grid" in " ".join(told) for told in (report.notes, report.failed, check(store).problems))
    with pytest.raises(InputError, match="--copy-grid"):
        store["a/1"].placed(["T1", "mask"])
    ingest([], store.url, copy_grid=True)
    assert not ingest(tmp_path / "in", store.url, register=True).failed and not check(store).problems
    np.testing.assert_array_equal(store["a/1"].read(["mask"])[0], head() > 600)
