import json

import nibabel as nib
import numpy as np
import pytest

import volgrid
from tests.ingest.files import noise, write_nifti, write_table
from volgrid.formats import scans
from volgrid.ingest import ingest


def test_a_manifests_other_columns_are_kept_without_identifiers(tmp_path, cli):
    write_nifti(tmp_path / "a.nii")
    heading = "subject;session;sequence;path;Site;Age;Weight;code;diagnosis;Patient Name;DOB;MRN;patient_id;scan date"
    rows = [
        "a;1;T1;a.nii;A;61;70,5;007;none;Some One;1961-02-03;5512;77;2020-01-01",
        "b;1;T1;a.nii;B;n/a;81;12;MS;;;;;",
    ]
    manifest = write_table(tmp_path / "manifest.csv", heading, *rows)
    outcome, store = cli("ingest", manifest, "--store", tmp_path / "store"), volgrid.open(tmp_path / "store")
    assert store["a/1/T1"].meta == {"site": "A", "age": 61, "weight": 70.5, "code": "007", "diagnosis": "none"}
    assert store["b/1/T1"].meta == {"site": "B", "weight": 81, "code": "12", "diagnosis": "MS"}
    assert "metadata: site, age, weight, code, diagnosis." in outcome.err
    assert "patient_name, dob, mrn, patient_id, scan_date." in outcome.err
    assert store.select(site="B") == ["b/1/T1"]

    write_table(manifest, heading, rows[0].replace(";A;61;", ";B;;"), rows[1].replace("n/a", "50"))
    assert ingest(manifest, tmp_path / "store", keep_columns="MRN").unchanged == ["a/1/T1", "b/1/T1"]
    assert store.select(site="B", age=None, mrn=5512) == ["a/1/T1"]


def test_metadata_and_names_outlast_a_changed_file(tmp_path):
    path, store = write_nifti(tmp_path / "a.nii"), volgrid.create(tmp_path / "store")
    rows = ("subject,session,sequence,path,site,label_names", "a,1,m,a.nii,A,1=liver; 2=cyst")
    ingest(write_table(tmp_path / "manifest.csv", *rows), store.url)
    assert ingest(write_nifti(path, noise(1)), store.url, key="a/1/m", kind="mask").replaced
    assert (store["a/1/m"].meta, store["a/1/m"].names) == ({"site": "A"}, {1: "liver", 2: "cyst"})


def test_bids_gives_metadata_and_label_names(tmp_path):
    write_nifti(tmp_path / "in/sub-01/anat/sub-01_T1w.nii")
    (tmp_path / "in/sub-01/anat/sub-01_T1w.json").write_text('{"EchoTime": 0.0025, "PatientName": "Some One"}')
    write_nifti(tmp_path / "in/derivatives/tool/sub-01/anat/sub-01_dseg.nii")
    write_table(tmp_path / "in/derivatives/tool/dseg.tsv", "index\tname", "1\tgrey")
    write_table(tmp_path / "in/participants.tsv", "participant_id\tage\tgroup\tname", "sub-01\t34\tcontrol\tSome One")
    image, mask = map(volgrid.create(tmp_path / "store").get, ingest(tmp_path / "in", tmp_path / "store").stored)
    assert image.meta == {"age": 34, "group": "control", "echo_time_ms": 2.5}
    assert (mask.meta, mask.names) == ({"age": 34, "group": "control"}, {1: "grey"})


@pytest.mark.parametrize("labels", [{"0": "background", "1": "liver"}, {"background": 0, "liver": 1, "all": [1, 2]}])
def test_dataset_json_names_the_labels(labels, tmp_path):
    write_nifti(tmp_path / "in/labelsTr/case_1.nii")
    (tmp_path / "in/dataset.json").write_text(json.dumps({"labels": labels}))
    ingest(tmp_path / "in", tmp_path / "store")
    assert volgrid.open(tmp_path / "store")["case_1/1/label"].names == {1: "liver"}


def lesions():
    voxels = np.zeros((6, 10, 12), np.uint8)
    voxels[1:3, 2:5, 3:7], voxels[4, 7:9, 1:3] = 1, 2
    return voxels


def test_kind_names_and_boxes_lead_to_questions(tmp_path, cli):
    store = tmp_path / "store"
    for subject, voxels in (("a", lesions()), ("b", 0 * lesions())):
        write_nifti(tmp_path / f"in/{subject}/T1.nii")
        write_nifti(tmp_path / f"out/{subject}/found.nii", voxels)
    ingest(tmp_path / "in", store)
    options = ("--kind", "mask", "--mask-of", "T1", "--names", "1=cyst, simple,2=tumour")
    assert cli("ingest", tmp_path / "out", "--store", store, *options).status == 0
    assert cli("ingest", "--store", store, "--boxes-from", "found").out.endswith("2 annotated.\n")
    scan, healthy = volgrid.open(store)["a/1/T1"], volgrid.open(store)["b/1/T1"]
    assert scan.boxes.corners.tolist() == [[3, 2, 1, 7, 5, 3], [1, 7, 4, 3, 9, 5]]
    assert scan.boxes.label.tolist() == ["cyst, simple", "tumour"] and healthy.reviewed and not len(healthy.boxes)
    assert cli("questions", store, "--out", tmp_path / "questions.json").status == 0
    assert "tumour" in (tmp_path / "questions.json").read_text()
    for wrong in (
        ("--boxes-from", "absent"),
        (tmp_path / "out", "--kind", "atlas"),
        (tmp_path / "out", "--names", "x"),
    ):
        assert cli("ingest", "--store", store, *wrong).status == 2


def test_a_mask_on_another_grid_gets_a_warning_and_its_boxes_are_moved(tmp_path):
    write_nifti(tmp_path / "in/a/T1.nii")
    write_nifti(tmp_path / "in/a/mask.nii", lesions() // 2, np.eye(4) + np.eye(4, k=3) * 2)
    (note,) = ingest(tmp_path / "in", tmp_path / "store", boxes_from="mask").notes
    assert "shape of a/1/T1" in note and "2 mm off" in note
    assert volgrid.open(tmp_path / "store")["a/1/T1"].boxes.corners.tolist() == [[3, 7, 4, 5, 9, 5]]


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("ITK ERROR: Failed to allocate memory for image.")])
def test_running_out_of_memory_is_not_blamed_on_the_file(error, tmp_path, monkeypatch):
    def fail(*_):
        raise error

    monkeypatch.setattr(scans, "_read", fail)
    (failure,) = ingest(write_nifti(tmp_path / "a.nii"), tmp_path / "store").failed
    assert "memory ran out" in failure and "damaged" not in failure


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (("7.05E+01", "1e-3", "+.5"), [70.5, 0.001, 0.5]),
        (("1,081.25", "NaN", "3"), [1081.25, None, 3]),
        (("TRUE", "false", ""), [True, False, None]),
        (("12E5", "13", "14"), ["12E5", "13", "14"]),
        (("(0.5)", "0.25-", "3"), ["(0.5)", "0.25-", "3"]),
        (("90+", "61", "45"), ["90+", "61", "45"]),
        (("Zu\u0308rich", "Zürich", "-"), ["Zürich", "Zürich", "-"]),
    ],
)
def test_metadata_is_read_as_it_was_typed(cells, values, tmp_path):
    write_nifti(tmp_path / "a.nii")
    rows = [f"p{at}\t1\tT1\ta.nii\t{cell}" for at, cell in enumerate(cells)]
    table = write_table(tmp_path / "m.tsv", "subject\tsession\tsequence\tpath\tTumour Size (mm)", *rows)
    notes, store = ingest(table, tmp_path / "store").notes, volgrid.open(tmp_path / "store")
    assert repr([scan.meta.get("tumour_size_mm") for scan in store.values()]) == repr(values)
    assert any("line 2" in note and "kept as text" in note for note in notes) == (cells[0] in ("90+", "(0.5)"))
    assert "p0/1/T1" in store.select(**{"Tumour Size (mm)": values[0]})


def test_headings_are_judged_by_their_words(tmp_path):
    write_nifti(tmp_path / "a.nii")
    heading = "subject,session,sequence,path,Name of patient,AccNo,MedRecNo,lname,StudyUID,candidate,fluid,site_name"
    ingest(write_table(tmp_path / "m.csv", heading, "p,1,T1,a.nii" + ",x" * 8), tmp_path / "store")
    assert list(volgrid.open(tmp_path / "store")["p/1/T1"].meta) == ["candidate", "fluid", "site_name"]


def test_a_subject_without_a_row_of_participants_is_told(tmp_path):
    write_nifti(tmp_path / "in/sub-01/anat/sub-01_T1w.nii")
    write_table(tmp_path / "in/participants.tsv", "participant_id\tage", "1\t34")
    assert "such as sub-01, have no row" in ingest(tmp_path / "in", tmp_path / "store").notes[0]


def test_label_names_come_from_a_nifti_extension(tmp_path):
    image = nib.Nifti1Image(lesions().T, np.eye(4))
    labels = '<Label Key="0">none</Label><Label Key="2" Red="1"><![CDATA[left kidney]]></Label>'
    text = f'<?xml version="1.0"?> <CaretExtension><LabelTable>{labels}</LabelTable></CaretExtension>'
    image.header.extensions.append(nib.nifti1.Nifti1Extension(0, text.encode()))
    image.to_filename(tmp_path / "organs.nii.gz")
    ingest(tmp_path / "organs.nii.gz", tmp_path / "store", key="p/1/organs", kind="mask")
    assert volgrid.open(tmp_path / "store")["p/1/organs"].names == {2: "left kidney"}
