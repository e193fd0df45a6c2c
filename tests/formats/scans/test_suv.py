"""PET in SUV: the reference series, and series made like those that their manual describes."""

import csv

import nibabel as nib
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

import volgrid
from tests.formats.scans.test_labels import item
from tests.ingest.files import write_series
from volgrid.ingest import ingest

SUV = np.ones((4, 6, 6)) * np.array([0.2, 0.2, 1, 1, 4, 4])
HALF_LIFE, DOSE, KG = 6586.2, 3.5e8, 70.0
AT_INJECTION = DOSE / KG / 1000  # Bq/ml for a SUV of 1


def after(seconds, half_life=HALF_LIFE):
    return AT_INJECTION * 0.5 ** (seconds / half_life)


def test_every_reference_series_gives_its_listed_values(shared_data, tmp_path):
    folder = shared_data / "pet-suv"
    rows = [row for row in csv.DictReader((folder / "DRO_list.csv").open()) if (folder / row["ID"]).is_dir()]
    inside = np.asarray(nib.load(folder / "DRO_0_0/mask/DRO_mask.nii.gz").dataobj).T > 0
    for row in rows:
        ingest(folder / row["ID"] / "PT", tmp_path, key=f"{row['ID']}/1/PET")
        scan = volgrid.open(tmp_path)[f"{row['ID']}/1/PET"]
        suv, first = (scan[...] * scan.suv)[inside], pydicom.dcmread(min((folder / row["ID"] / "PT").iterdir()))
        listed = [row[f"SUV{name}_expected"] for name in ("min", "med", "max")]
        assert [f"{value:.2f}" for value in (suv.min(), np.median(suv), suv.max())] == listed, row["ID"]
        assert scan.units.startswith({"BQML": "Bq/ml", "GML": "SUV", "CNTS": "counts"}[first.Units])
        assert isinstance(scan.suv, float) == (row["ID"] != "DRO_3_4")
    assert len(rows) == 10


def stored(tmp_path, per_suv, tracer=None, private=(), change=None, **tags):
    """An hour after the injection, unless `tags` and `tracer` say otherwise. None leaves an attribute out."""
    given = {"RadionuclideTotalDose": DOSE, "RadionuclideHalfLife": HALF_LIFE, "RadiopharmaceuticalStartTime": "100000"}
    tracer = {name: value for name, value in (given | (tracer or {})).items() if value is not None}
    tags = {
        "Modality": "PT",
        "Units": "BQML",
        "DecayCorrection": "START",
        "PatientWeight": KG,
        "PatientSize": 1.75,
        "SeriesDate": "20200110",
        "SeriesTime": "110000",
        "AcquisitionDate": "20200110",
        "AcquisitionTime": "110000",
        "RescaleSlope": f"{per_suv / 1000:.9g}",
        "RescaleIntercept": 0,
        "SliceThickness": 2,
        "RadiopharmaceuticalInformationSequence": [item(**tracer)],
        "ActualFrameDuration": 60_000,
        **tags,
    }

    def finish(at, dataset):
        for element in private:
            dataset.add_new(*element)
        if change:
            change(at, dataset)

    voxels = np.rint(SUV * 1000).astype(np.int16)
    write_series(
        tmp_path / "in", voxels, change=finish, **{name: value for name, value in tags.items() if value is not None}
    )
    notes = ingest(tmp_path / "in", tmp_path / "store", key="p/1/PET").notes
    return volgrid.open(tmp_path / "store")["p/1/PET"], notes


CORRECTED = ["ATTN", "DECY", "DCAL"]
DATED = {"RadiopharmaceuticalStartDateTime": "20200107100000"}
FLUORINE = {"RadionuclideHalfLife": None, "RadionuclideCodeSequence": [item(CodeMeaning="^18^Fluorine")]}
KINDS = {
    "ideal weight, other sex": ((72.38 + 66.43) / 2 / KG, {"Units": "GML", "SUVType": "IBW", "PatientSex": "O"}),
    "lean mass by Morgan": (57.8 / KG, {"Units": "GML", "SUVType": "LBM", "PatientSex": "M"}),
    "lean mass by James, female": (51.22 / KG, {"Units": "GML", "SUVType": "LBMJAMES128", "PatientSex": "F"}),
    "lean mass by Janmahasatian": (55.857 / KG, {"Units": "GML", "SUVType": "LBMJANMA", "PatientSex": "M"}),
    "no type": (1, {"Units": "GML", "PatientWeight": None}),
    "surface area": (18481.4 / 70_000, {"Units": "CM2ML", "SUVType": "BSA"}),
    "Philips activity": (
        after(3600) / 0.5,
        {"Units": "CNTS", "private": [(0x70531009, "UN", b"0.5 "), (0x70531000, "DS", 0)]},
    ),
    "calibrated counts": (after(3600) * 0.0008 * 60, {"Units": "CNTS", "CorrectedImage": CORRECTED}),
    "count rate": (after(3600) * 0.0008 / 7, {"Units": "CPS", "CorrectedImage": ["ATTN"], "DoseCalibrationFactor": 7}),
    "corrected to the injection": (AT_INJECTION, {"DecayCorrection": "ADMIN"}),
    "GE's own time": (
        after(3300),
        {
            "SeriesTime": "123000",
            "Manufacturer": "GE MEDICAL SYSTEMS",
            "private": [(0x0009100D, "DT", "20200110105500")],
        },
    ),
    "only a start time": (after(3600), {}),
    "over midnight": (
        after(3600),
        {"SeriesTime": "003000", "AcquisitionTime": "003000", "tracer": {"RadiopharmaceuticalStartTime": "233000"}},
    ),
    "a date that was not shifted": (after(3600), {"tracer": DATED}),
    "zirconium after three days": (after(73 * 3600, 282276), {"tracer": DATED | {"RadionuclideHalfLife": 282276}}),
    "half-life by its code": (after(3600), {"tracer": FLUORINE}),
    "weight in grams": (after(3600), {"PatientWeight": 70_000}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_other_kinds_of_the_manual(kind, tmp_path):
    per_suv, tags = KINDS[kind]
    scan, notes = stored(tmp_path, per_suv, **tags)
    np.testing.assert_allclose(scan[...] * scan.suv, SUV, rtol=1e-4)
    assert not notes and scan.suv_missing is None


@pytest.mark.parametrize(
    ("named", "tags"),
    [
        ("PatientWeight", {"PatientWeight": 0}),
        ("RadionuclideTotalDose", {"tracer": {"RadionuclideTotalDose": None}}),
        ("RadiopharmaceuticalStartTime", {"tracer": {"RadiopharmaceuticalStartTime": None}}),
        ("RadiopharmaceuticalStartTime", {"tracer": {"RadiopharmaceuticalStartTime": "120000"}}),
        ("RadiopharmaceuticalStartDateTime", {"tracer": {"RadionuclideHalfLife": 282276}}),
        ("RadionuclideHalfLife", {"tracer": {"RadionuclideHalfLife": None}}),
        ("FrameReferenceTime", {"SeriesTime": "123000"}),
        ("PatientSize", {"Units": "CM2ML", "PatientSize": None}),
        ("PROPCNTS", {"Units": "PROPCNTS"}),
        ("(7053,1000)", {"Units": "CNTS"}),
    ],
)
def test_what_is_missing_is_named(named, tags, tmp_path):
    scan, (note,) = stored(tmp_path, 1000, **tags)
    assert scan.suv is None and named in scan.suv_missing and named in note and scan.units


def test_slices_of_different_times_keep_their_suv_on_another_grid_and_no_time_is_stored(tmp_path):
    def later(at, dataset):
        dataset.AcquisitionTime = f"11{at}000"
        dataset.RescaleSlope = f"{after(3600 + 600 * at + 30) / 1000:.9g}"

    scan, _ = stored(tmp_path, 1, change=later, DecayCorrection="NONE")
    np.testing.assert_allclose(scan[...] * scan.suv, SUV, rtol=1e-4)
    sitk.WriteTransform(sitk.TranslationTransform(3, (0, 0, 1)), tmp_path / "t.tfm")
    volgrid.open(tmp_path / "store").write("p/1/CT", SUV, like=scan, modality="CT")
    ingest([], tmp_path / "store", reference="CT", transforms={scan.key: tmp_path / "t.tfm"})
    aligned = volgrid.open(tmp_path / "store")[scan.key].aligned
    np.testing.assert_allclose(aligned[:3] * aligned.suv, SUV[:3], rtol=1e-4)
    kept = b"".join(path.read_bytes() for path in (tmp_path / "store").rglob("zarr.json"))
    assert not any(secret in kept for secret in (b"20200110", b"2020-01-10", b"ID7654321", b"Testname"))
