"""Small files that are laid out as public cohorts are distributed."""

import h5py
import numpy as np
import pytest

import volgrid
from tests.ingest.files import noise, write_nifti, write_table
from volgrid.formats.tables import read_names
from volgrid.ingest import ingest

LABELS = np.zeros((6, 10, 12), np.uint8)
LABELS[1:4, 2:6, 3:9] = 1


def write_arrays(path, **arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npz":
        np.savez(path, **arrays)
    else:
        with h5py.File(path, "w") as file:
            file.update(arrays)
    return path


def ingested(folder, *sources):
    """The store, and each key with what its mask was drawn on."""
    report = ingest(sources or folder / "in", folder / "store")
    assert not report.failed
    store = volgrid.open(folder / "store")
    return store, {key: (store[key].mask_of or "mask") if store[key].kind == "mask" else "image" for key in store}


def test_acdcs_frames_are_one_patients_and_its_slices_are_not_stored_twice(tmp_path):
    for seed, name in enumerate(("patient001_frame01", "patient001_frame12")):
        arrays = {"image": noise(seed, dtype="f4"), "label": LABELS, "scribble": LABELS.astype("u2") * 4}
        write_arrays(tmp_path / f"in/ACDC_training_volumes/{name}.h5", **arrays)
        for at in range(6):
            slices = {key: array[at] for key, array in arrays.items()}
            write_arrays(tmp_path / f"in/ACDC_training_slices/{name}_slice_{at}.h5", **slices)
    store, kinds = ingested(tmp_path)
    assert len(store) == 6 and store.subjects == ["patient001"]
    assert kinds["patient001/frame12/scribble"] == kinds["patient001/frame12/label"] == "patient001/frame12/image"
    np.testing.assert_array_equal(store["patient001/frame12/image"][...], noise(1))
    assert len(ingest(tmp_path / "in", tmp_path / "store").unchanged) == 6


def test_files_of_single_slices_are_stacked_and_a_missing_one_fails_its_case_alone(tmp_path):
    voxels = noise(shape=(12, 10, 12))
    for case, at in np.ndindex(2, 12):
        if (case, at) != (1, 4):
            write_arrays(tmp_path / f"in/train_npz/case{case}_slice{at}.npz", image=voxels[at], label=LABELS[at // 2])
    report = ingest(tmp_path / "in", tmp_path / "store")
    assert report.added == ["case0/1/image", "case0/1/label"] and "slice 4 is missing" in report.failed[0]
    np.testing.assert_array_equal(volgrid.open(tmp_path / "store")["case0/1/image"][...], voxels)


def test_the_left_atriums_patients_are_their_folders_and_a_cut_off_file_fails_alone(tmp_path, cli):
    for name in ("06SR5", "ABCDE", "CUT"):
        path = write_arrays(tmp_path / f"in/2018LA_Seg_Training Set/{name}/mri_norm2.h5", image=noise(), label=LABELS)
    path.write_bytes(path.read_bytes()[:-99])
    outcome = cli("ingest", tmp_path / "in", "--store", tmp_path / "store")
    assert outcome.status == 1 and "CUT" in outcome.err and outcome.err.count("no spacing") == 1
    assert volgrid.open(tmp_path / "store").subjects == ["06SR5", "ABCDE"]


def test_a_key_or_a_manifest_chooses_an_array_by_its_name(tmp_path):
    path = write_arrays(tmp_path / "a.h5", image=noise(), label=LABELS)
    manifest = write_table(tmp_path / "m.csv", "subject,session,sequence,path,kind", "p,1,label,a.h5,mask")
    np.testing.assert_array_equal(ingested(tmp_path, manifest)[0]["p/1/label"][...], LABELS)
    with pytest.raises(volgrid.InputError, match="holds image, label"):
        ingest(path, tmp_path / "store", key="p/1/T1")


def test_numbered_groups_of_one_file_are_patients(tmp_path):
    write_arrays(tmp_path / "in/all.h5", **{"p1/T1": noise(), "p1/mask": LABELS, "p2/T1": noise(1)})
    assert ingested(tmp_path)[1] == {"p1/1/T1": "image", "p1/1/mask": "p1/1/T1", "p2/1/T1": "image"}


COHORTS = {
    "DeepMedic's BraTS": {
        "brats2015TrainingData/train/pat5_1/Flair_subtrMeanDivStd": ("pat5_1/1/Flair_subtrMeanDivStd", "image"),
        "brats2015TrainingData/train/pat5_1/OTMultiClass": ("pat5_1/1/OTMultiClass", "pat5_1/1/Flair_subtrMeanDivStd"),
        "brats2015TrainingData/test/pat1_1/brainmask": ("pat1_1/1/brainmask", "mask"),
    },
    "PI-CAI": {
        "images/10000/10000_1000000_t2w": ("10000/1000000/t2w", "image"),
        "labels/AI/Bosma22a/10000_1000000": ("10000/1000000/Bosma22a", "10000/1000000/t2w"),
        "labels/AI/Bosma22a/10000_1000007": ("10000/1000007/Bosma22a", "mask"),
    },
    "KiTS23": {
        "dataset/case_00000/segmentation": ("case_00000/1/segmentation", "mask"),
        "dataset/case_00000/instances/tumor_instance-1": ("case_00000/1/tumor_instance-1", "mask"),
        "dataset/case_00001/imaging": ("case_00001/1/imaging", "image"),
    },
    "a folder for each format": {
        "nifti/STS_001/PET_image": ("STS_001/1/PET_image", "image"),
        "NIfTI/STS_002/PET_image": ("STS_002/1/PET_image", "image"),
    },
    "a folder for each kind": {
        "images/case7": ("case7/1/image", "image"),
        "labels/case7_seg": ("case7/1/seg", "case7/1/image"),
        "labels/case8": ("case8/1/label", "mask"),
    },
    "LiTS": {
        f"Training Batch {number // 5}/{word}-{number}": (f"{number}/1/{word}", kind)
        for number in range(10)
        for word, kind in (("volume", "image"), ("segmentation", f"{number}/1/volume"))
    },
    "PROMISE12": {
        "TrainingData_Part1/Case00": ("Case00/1/image", "image"),
        "TrainingData_Part1/Case00_segmentation": ("Case00/1/segmentation", "Case00/1/image"),
        "TrainingData_Part1/Case01": ("Case01/1/image", "image"),
    },
    "BTCV": {
        "RawData/Training/img/img0001": ("0001/1/img", "image"),
        "RawData/Training/label/label0001": ("0001/1/label", "0001/1/img"),
    },
    "FLARE22": {
        "images/Tr_0001_0000": ("Tr_0001/1/image", "image"),
        "images/Tr_0002_0000": ("Tr_0002/1/image", "image"),
        "labels/Tr_0001": ("Tr_0001/1/label", "Tr_0001/1/image"),
    },
    "IXI": {
        f"IXI-{name}/IXI00{number}-Guys-{name}": (f"IXI00{number}-Guys/1/{name}", "image")
        for number in range(5)
        for name in ("T1", "T2")
    },
    "HECKTOR": {
        "imagesTr/CHUM-001__CT": ("CHUM-001/1/CT", "image"),
        "imagesTr/CHUM-001__PT": ("CHUM-001/1/PT", "image"),
        "labelsTr/CHUM-001": ("CHUM-001/1/label", "CHUM-001/1/CT"),
    },
    "ACDC": {
        "training/patient001/patient001_frame01": ("patient001/frame01/image", "image"),
        "training/patient001/patient001_frame01_gt": ("patient001/frame01/gt", "patient001/frame01/image"),
    },
    "a patient's own numbered files": {
        f"{patient}/{name}{number}": (f"{patient}/1/{name}{number}", "image")
        for patient, name in (("p1", "scan_"), ("p2", "scan_"), ("p3", "echo"), ("p4", "p4_ep2d_"))
        for number in range(5)
    },
    "splits that number their patients apart": {
        "train/1/T1": ("train_1/1/T1", "image"),
        "test/1/T1": ("test_1/1/T1", "image"),
        "test/2/T1": ("2/1/T1", "image"),
    },
    "hospitals that number their patients apart": {
        "hospital_a/1/T1": ("hospital_a_1/1/T1", "image"),
        "Site2/1/T1": ("Site2_1/1/T1", "image"),
        "Site2/7/2020/T1": ("7/2020/T1", "image"),
        "site3_004/T1": ("site3_004/1/T1", "image"),
    },
    "hospitals with long names": {
        "St_Marys_Hospital/001/T1": ("St_Marys_Hospital_001/1/T1", "image"),
        "St_Marys_Hospital/002/T1": ("002/1/T1", "image"),
        "UniversityMedicalCenter/001/T1": ("UniversityMedicalCenter_001/1/T1", "image"),
        "017_other_hospital/T1": ("017_other_hospital/1/T1", "image"),
        "017_other_hospital/2020/T1": ("017_other_hospital/2020/T1", "image"),
    },
    "hospitals of numbered files": {
        f"centre{site}/case{number}": (f"centre{site}_case{number}/1/image", "image")
        for site in "12"
        for number in "12"
    },
    "kinds above patients": {
        "images/case_01/ct": ("case_01/1/ct", "image"),
        "labels/case_01/ct": ("case_01/1/ct_label", "case_01/1/ct"),
        "T1/patient2/scan": ("patient2/1/scan_T1", "image"),
        "T2/patient2/scan": ("patient2/1/scan_T2", "image"),
    },
    "kinds above hospitals": {
        "images/hospital_a/case3": ("case3/1/image", "image"),
        "labels/hospital_a/case3": ("case3/1/label", "case3/1/image"),
    },
    "towns and scanners above patients": {
        "Utrecht/patient01/T1": ("patient01/1/T1", "image"),
        "Amsterdam/scannerB/patient02/T1": ("patient02/1/T1", "image"),
        "Amsterdam/patient03/T1": ("patient03/1/T1", "image"),
        "patient04/case1/T1": ("patient04/case1/T1", "image"),
    },
    "patients that are called like splits": {
        "train_7/a/T1": ("train_7/a/T1", "image"),
        "test_patient/a/T1": ("test_patient/a/T1", "image"),
        "test/T1": ("test/1/T1", "image"),
    },
    "masks that are named after their scans": {
        "sub-1/anat/sub-1_T2w": ("sub-1/1/T2w", "image"),
        "derivatives/labels/sub-1/anat/sub-1_T2w_csfseg-manual": ("sub-1/1/labels_T2w_csfseg-manual", "sub-1/1/T2w"),
        "derivatives/labels/sub-1/anat/sub-1_T2w_lesion-manual": ("sub-1/1/labels_T2w_lesion-manual", "sub-1/1/T2w"),
        "derivatives/fit/sub-1/anat/sub-1_T2w_denoised": ("sub-1/1/fit_T2w_denoised", "image"),
        "p2/FLAIR": ("p2/1/FLAIR", "image"),
        "p2/FLAIR_lesion": ("p2/1/FLAIR_lesion", "p2/1/FLAIR"),
    },
}


@pytest.mark.parametrize("cohort", COHORTS)
def test_each_file_gets_its_patient_and_its_kind(cohort, tmp_path):
    for name, (_, kind) in COHORTS[cohort].items():
        write_nifti(tmp_path / f"in/{name}.nii.gz", noise() if kind == "image" else LABELS)
    assert ingested(tmp_path)[1] == dict(COHORTS[cohort].values())


def test_a_file_keeps_its_key_when_a_namesake_comes_later(tmp_path):
    write_nifti(tmp_path / "in/train/p1/T1.nii")
    ingested(tmp_path)
    write_nifti(tmp_path / "in/test/p1/T1.nii", noise(1))
    assert list(ingested(tmp_path)[0]) == ["p1/1/T1", "test_p1/1/T1"]


def test_an_array_of_many_patients_is_refused(tmp_path):
    write_arrays(tmp_path / "in/organs.npz", train_images=noise(shape=(20, 9, 9, 9)))
    assert "a whole split" in ingest(tmp_path / "in", tmp_path / "store").failed[0]


def test_masks_that_were_made_in_the_store_take_a_spacing_that_comes_later(tmp_path):
    write_arrays(tmp_path / "in/case1.h5", image=noise(), label=LABELS)
    store, _ = ingested(tmp_path)
    store.write("case1/1/net", LABELS, like=store["case1/1/image"], maker="prediction")
    store.write("case1/1/label", LABELS * 2)
    ingest(tmp_path / "in", store.url, spacing=(5, 1, 1))
    assert {scan.grid for scan in volgrid.open(store.url).values()} == {
        volgrid.Grid.unoriented(LABELS.shape, (5, 1, 1))
    }


def test_a_table_by_study_describes_each_of_a_patients_sessions(tmp_path):
    for study in (1000000, 1000007):
        write_nifti(tmp_path / f"in/AI/10000_{study}.nii.gz", LABELS)
    table = write_table(tmp_path / "marks.csv", "patient_id,study_id,psa", "10000,1000000,7.5", "10000,1000007,9.5")
    store, _ = ingested(tmp_path, tmp_path / "in", table)
    assert [store[key].meta["psa"] for key in store] == [7.5, 9.5]


@pytest.mark.parametrize("name", ["total", "Total", "TOTALS"])
def test_a_last_case_that_is_called_total_is_kept(name, tmp_path):
    write_nifti(tmp_path / "a.nii")
    manifest = write_table(tmp_path / "m.csv", "subject,session,sequence,path", "p,1,T1,a.nii", f"{name},1,T1,a.nii")
    assert set(ingested(tmp_path, manifest)[0].subjects) == {"p", name}
    assert read_names(write_table(tmp_path / "names.txt", "p", "total")) == ["p", "total"]


def test_a_name_under_two_scanners_may_be_one_patient_or_two_and_fails_alone(tmp_path):
    for name in ("scanner1/p1", "scanner2/p1", "scanner2/p2"):
        write_nifti(tmp_path / f"in/{name}/T1.nii.gz")
    report = ingest(tmp_path / "in", tmp_path / "store")
    assert [("scanner1 and scanner2" in line, "manifest" in line) for line in report.failed] == [(True, True)] * 2
    assert list(volgrid.open(tmp_path / "store")) == ["p2/1/T1"]


def test_two_hospitals_bids_subjects_of_one_name_are_not_merged(tmp_path):
    for site, name in (("a", "sub-1/anat/sub-1_T1w"), ("b", "sub-1/anat/sub-1_T2w"), ("b", "sub-2/anat/sub-2_T2w")):
        write_nifti(tmp_path / f"in/hospital_{site}/{name}.nii.gz")
    report = ingest(tmp_path / "in", tmp_path / "store")
    assert ["hospital_a and hospital_b" in line for line in report.failed] == [True, True]
    assert list(volgrid.open(tmp_path / "store")) == ["sub-2/1/T2w"]
