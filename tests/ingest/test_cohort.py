"""One name for one sequence, and tables about patients."""

import pytest

import volgrid
from tests.ingest.files import noise, write_nifti, write_series, write_table
from volgrid import InputError
from volgrid.ingest import ingest

DESCRIPTIONS = {"P1": ["Ax T1 SE", "Ax T1 +Gd"], "P2": ["t1_mprage", "loc"], "P3": ["T1 first", "T1 again"]}
RULES = {"T1": "MR:*t1*!*gd*", "T1c": "MR:*t1*gd*"}


@pytest.fixture
def folder(tmp_path):
    for patient, descriptions in DESCRIPTIONS.items():
        for number, description in enumerate(descriptions, 1):
            tags = {"PatientID": patient, "Modality": "MR", "SeriesDescription": description}
            write_series(tmp_path / "in" / patient, noise(number), series=str(number), **tags)
    return tmp_path / "in"


def names(path):
    return sorted(key.rpartition("/")[2] for key in volgrid.open(path))


@pytest.mark.parametrize("at_ingest", [False, True])
def test_series_get_their_names_and_keep_them(folder, tmp_path, at_ingest):
    report = ingest(folder, store := tmp_path / "store", sequences=RULES if at_ingest else None)
    outcome = report if at_ingest else volgrid.open(store).name_sequences(RULES)
    assert len(outcome.renamed) == 3 and "T1_again_2 and " in outcome.ambiguous[0] and len(outcome.ambiguous) == 1
    wanted = ["T1", "T1", "T1_again_2", "T1_first_1", "T1c", "loc_2"]
    assert names(store) == wanted and (not at_ingest or report.stored == list(volgrid.open(store)))
    assert len(ingest(folder, store).unchanged) == 6 and names(store) == wanted


def test_a_dry_run_shows_matches_and_doubts_and_changes_nothing(folder, tmp_path, cli):
    shown = cli("ingest", folder, "--store", store := tmp_path / "store", "--sequence", "T1=MR:*t1*", "--dry-run")
    assert "/T1 " in shown.out and shown.err.count("ambiguous:") == 2 and not store.exists()
    ingest(folder, store)
    before, shown = names(store), cli("name", store, "T1=*t1*", "T1c=MR:* +gd*", "CT=CT:*", "--dry-run")
    assert "fits T1 and T1c" in shown.err and "(no rule)  loc_2" in shown.out and names(store) == before
    assert cli("name", store, "T1=*t1*").status == 1 and "not a rule" in cli("name", store, "T1").err


def test_the_real_series_make_one_cohort(shared_data, tmp_path):
    rules = {"base/T1": "MR:*", "base/PET": "PET:*", "base/tumour": "mask:PT:*"}
    table = write_table(tmp_path / "p.csv", "PatientID;Outcome", "STS_002;1", "STS_003;0")
    folders = sorted((shared_data / "sarcoma/dicom").glob("*/[MP]*"))
    assert not ingest([*folders, table], tmp_path / "store", sequences=rules).ambiguous
    store = volgrid.open(tmp_path / "store")
    for subject in store.subjects:
        assert store[f"{subject}/base/tumour"].mask_of == f"{subject}/base/PET"
        assert store[f"{subject}/base"].placed(["T1", "PET", "tumour"]) == store[f"{subject}/base/T1"].grid
    assert [store[key].shape for key in store.select(outcome=1, sequence="PET")] == [(48, 27, 30)]
    assert not ingest(folders, store.url).added and b"STS_00" not in b"".join(
        map(type(table).read_bytes, (tmp_path / "store").rglob("*.json"))
    )


def test_a_renamed_patients_later_visit_joins_the_earlier(folder, tmp_path):
    ingest(folder / "P1", tmp_path / "store")
    (store := volgrid.open(tmp_path / "store")).rename(store.subjects[0], "case1")
    write_series(folder / "P1/later", noise(), series="5", PatientID="P1", StudyDate="20200120")
    (added,) = ingest(folder / "P1", store.url).added
    assert added.startswith("case1/day10-") and volgrid.open(store.url).subjects == ["case1"]
    store.remove("case1", force=True)
    store.rename(ingest(folder / "P2", store.url).added[0].partition("/")[0], "case1")
    assert not any(key.startswith("case1") for key in ingest(folder / "P1", store.url).stored)


def test_a_table_about_patients(tmp_path, cli):
    for name in ("sub-01/a", "sub-01/b", "007/a", "third/a"):
        write_nifti(tmp_path / f"in/{name}/T1.nii")
    table = write_table(
        tmp_path / "p.csv", "Outcomes", "Subject,outcome,MRN", "01,alive,5", "7,dead,6", "absent,dead,7"
    )
    told = cli("ingest", table, tmp_path / "in", "--store", tmp_path / "store")
    assert told.status == 0 and all(text in told.err for text in ("such as absent", "such as third", "patient: mrn"))
    ingest(write_table(tmp_path / "v.csv", "subject,visit,grade", "sub-01,a,2", "sub-01,b,3"), tmp_path / "store")
    ingest(write_nifti(tmp_path / "T2.nii"), tmp_path / "store", key="sub-01/b/T2")
    store = volgrid.open(tmp_path / "store")
    assert store.select(outcome="dead") == ["007/a/T1"]
    assert store.select(outcome="alive", grade=3) == ["sub-01/b/T1", "sub-01/b/T2"]
    for rows, message in ((("third,1", "third,2"), "line 3: third has other values"), (("nobody,1",), "none of its")):
        with pytest.raises(InputError, match=message):
            ingest(write_table(tmp_path / "bad.csv", "subject,outcome", *rows), store.url)
