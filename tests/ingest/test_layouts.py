import json
from datetime import date

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import volgrid
from tests.ingest.files import noise, write_nifti, write_table
from volgrid import InputError
from volgrid.ingest import ingest
from volgrid.ingest.plan import make_key
from volgrid.store.keys import is_key

HEADER = "subject,session,sequence,path"
LAYOUTS = {
    "BIDS": {
        "sub-01/ses-a/anat/sub-01_ses-a_T1w": "sub-01/ses-a/T1w",
        "sub-01/ses-a/anat/sub-01_ses-a_run-2_FLAIR": "sub-01/ses-a/run-2_FLAIR",
        "sub-02/anat/sub-02_T1w": "sub-02/1/T1w",
        "derivatives/manual/sub-02/anat/sub-02_T1w_seg": "sub-02/1/manual_T1w_seg of sub-02/1/T1w",
    },
    "Decathlon": {
        "imagesTr/liver_0000": "liver_0000/1/image",
        "labelsTr/liver_0000": "liver_0000/1/label of liver_0000/1/image",
        "imagesTs/liver_7": "liver_7/1/image",
    },
    "nnU-Net": {
        "imagesTr/case_001_0000": "case_001/1/T2",
        "imagesTr/case_001_0001": "case_001/1/ADC",
        "labelsTr/case_001": "case_001/1/label of case_001/1/T2",
    },
    "BraTS": {
        "BraTS2021_00005/BraTS2021_00005_t1ce": "BraTS2021_00005/1/T1c",
        "BraTS-GLI-00002-001/BraTS-GLI-00002-001-t2f": "BraTS-GLI-00002/001/FLAIR",
        "BraTS-GLI-00002-001/BraTS-GLI-00002-001-seg": "BraTS-GLI-00002/001/seg of BraTS-GLI-00002/001/FLAIR",
    },
    "MR-RATE": {
        "mri/batch00/S1/img/S1_t1w-raw-axi": "P9/S1/t1w-raw-axi",
        "mri/batch00/S1/seg/S1_t1w-raw-axi_brain-mask": "P9/S1/t1w-raw-axi_brain-mask of P9/S1/t1w-raw-axi",
        "P3/S2/images_coreg_optional/S2_coreg_flair-raw-sag-2": "P3/S2/flair-raw-sag-2",
    },
    "folders": {"p 1/2020/T1 post": "p_1/2020/T1_post", "p2/ct": "p2/1/ct", "p2/ct_seg": "p2/1/ct_seg of p2/1/ct"},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_are_named(layout, tmp_path, cli):
    root = tmp_path / "in"
    files = {write_nifti(root / f"{name}.nii.gz"): key for name, key in LAYOUTS[layout].items()}
    (root / "dataset.json").write_text(json.dumps({"channel_names": {"0": "T2", "1": "ADC"}}))
    write_table(root / "metadata/batch00_metadata.csv", "patient_uid,study_uid,anon_study_date", "P9,S1,2019-03-04")
    found = ingest(root, tmp_path / "store", dry_run=True).found
    assert {f.paths[0]: f"{f.key} of {f.mask_of}" if f.kind == "mask" else f.key for f in found} == files
    assert {f.layout for f in found} == {layout}
    shown = cli("ingest", root, "--store", tmp_path / "store", "--dry-run")
    assert all(f.key in shown.out for f in found) and not (tmp_path / "store").exists()


def test_sessions_are_ordered_by_date(tmp_path):
    for session in "abc":
        write_nifti(tmp_path / f"in/sub-1/ses-{session}/anat/sub-1_ses-{session}_T1w.nii")
    rows = ["session_id\tacq_time", "ses-a\tn/a", "ses-b\t2021-05-06T10:00:00", "ses-c\t2020-01-02T08:30:00"]
    write_table(tmp_path / "in/sub-1/sub-1_sessions.tsv", *rows)
    ingest(tmp_path / "in", tmp_path / "store")
    visits = [(session.key[-1], session.date) for session in volgrid.open(tmp_path / "store").sessions("sub-1")]
    assert visits == [("c", date(2020, 1, 2)), ("b", date(2021, 5, 6)), ("a", None)]


def test_a_manifest_keeps_leading_zeros_and_goes_on_past_a_missing_file(tmp_path):
    write_nifti(tmp_path / "scans/x.nii")
    rows = ["007;01;T1;scans\\x.nii;2020-01-02;", "007;01;gt;scans/x.nii;;Mask", "008;01;T1;absent.nii;;"]
    manifest = write_table(tmp_path / "m.csv", "Cohort", "Subject;Session;Sequence;Path;Date;Kind", *rows)
    report, store = ingest(manifest, tmp_path / "store"), volgrid.open(tmp_path / "store")
    assert {key: scan.kind for key, scan in store.items()} == {"007/01/T1": "image", "007/01/gt": "mask"}
    assert len(report.failed) == 1 and "line 5" in report.failed[0] and "absent.nii" in report.failed[0]
    np.testing.assert_array_equal(store["007/01/T1"][...], noise())


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["subject,session,path", "a,1,x.nii"], "no column 'sequence'"),
        ([HEADER], "no rows"),
        ([HEADER, "a,1,x,x.nii", "a,1,x,x.nii"], "line 3: a/1/x repeats line 2"),
        ([f"{HEADER},kind", "a,1,x,x.nii,label"], "line 2: kind 'label'"),
        ([f"{HEADER},mask_of", "a,1,x,x.nii,b/1/x"], "same subject"),
        *(([HEADER, f"{name},1,x,x.nii"], "line 2: .* is not a key") for name in ("..", "/tmp", "a/../..", "a\\b")),
        *(([HEADER, f"a,{name},x,x.nii"], "line 2: .* is not a key") for name in ("_volgrid", "zarr.json", "a" * 200)),
    ],
)
def test_a_bad_manifest_writes_nothing(lines, message, tmp_path):
    write_nifti(tmp_path / "x.nii")
    with pytest.raises(InputError, match=message):
        ingest(write_table(tmp_path / "m.csv", *lines), tmp_path / "store")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.csv", "x.nii"]


@given(st.text(max_size=200) | st.text("./\\_-a ") | st.sampled_from(["zarr.json", "ZARR.JSON ", "a" * 129]))
def test_any_name_makes_a_key(name):
    assert is_key(make_key(name, name, name))


def test_two_files_for_one_key_are_both_refused(tmp_path):
    for name in ("T1.nii", "T1.nii.gz", "T2.nii"):
        write_nifti(tmp_path / "in/a" / name)
    report = ingest(tmp_path / "in", tmp_path / "store")
    assert report.stored == ["a/1/T2"] and "would both be a/1/T1" in report.failed[0]


def test_a_folder_of_other_things_does_not_become_a_store(tmp_path):
    with pytest.raises(InputError, match="holds other things"):
        ingest(write_nifti(tmp_path / "scans/x.nii"), tmp_path)


def test_a_store_inside_its_source_is_passed_over(tmp_path):
    write_nifti(tmp_path / "a/x.nii")
    assert ingest(tmp_path, tmp_path / "store").added == ingest(tmp_path, tmp_path / "store").stored == ["a/1/x"]
