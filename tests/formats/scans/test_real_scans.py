"""The real volumes, through ingest and export, against values from other readers."""

import json

import nibabel as nib
import numpy as np
import pytest

import volgrid
from volgrid.ingest import ingest
from volgrid.store.nifti import export

UNEVEN = "dicom-ct-tilt-uneven/dicom"


@pytest.fixture(scope="module")
def real(shared_data, tmp_path_factory):
    """(name, expected values, scan) of each volume that one affine fits."""
    folder, expected = tmp_path_factory.mktemp("real"), json.loads((shared_data / "scans/expected.json").read_text())
    rows = [f"s{at},1,scan,{shared_data}/scans/{name}\n" for at, name in enumerate(expected)]
    (folder / "all.csv").write_text("subject,session,sequence,path\n" + "".join(rows))
    report, store = ingest(folder / "all.csv", folder / "store", trust="spm"), volgrid.open(folder / "store")
    assert len(report.failed) == 1 and UNEVEN in report.failed[0]
    assert len(store) == len(expected) - 1 >= 37
    return [(name, want, store[f"s{at}/1/scan"]) for at, (name, want) in enumerate(expected.items()) if name != UNEVEN]


def test_sums_centroids_and_spacings(real):
    for name, want, scan in real:
        values = scan[...].astype(np.float64).reshape(-1, *scan.grid.shape)
        weights = np.nansum(values - np.nanmin(values), axis=0)
        centre = [np.average(range(weights.shape[a]), weights=weights.sum(tuple({0, 1, 2} - {a}))) for a in range(3)]
        assert np.nansum(values) == pytest.approx(want["sum"], rel=1e-6), name
        assert np.linalg.norm(scan.grid.to_mm(centre) - want["centroid_ras_mm"]) < 0.05, name
        order = np.argsort(["RASLPI".index(code) % 3 for code in scan.grid.axis_codes])
        assert np.take(scan.grid.shape, order).tolist() == want["shape_ras"][:3], name
        np.testing.assert_allclose(scan.grid.spacing_mm[order], want["spacing_ras"], atol=1e-3, err_msg=name)


def test_nifti_comes_back_equal(real, shared_data, tmp_path):
    niftis = [(name, scan) for name, _, scan in real if name.endswith((".nii", ".nii.gz", ".hdr", ".hdr.gz"))]
    assert len(niftis) > 20
    for name, scan in niftis:
        export(scan, tmp_path / "out.nii")
        source, result = nib.load(shared_data / "scans" / name), nib.load(tmp_path / "out.nii", mmap=False)
        np.testing.assert_array_equal(np.asarray(result.dataobj), np.asarray(source.dataobj), err_msg=name)
        np.testing.assert_array_equal(result.affine, source.affine, err_msg=name)
        assert result.get_data_dtype().name == source.get_data_dtype().name, name


def test_dicom_equals_its_converted_reference_voxel_by_voxel(real, shared_data, tmp_path):
    paired = [(shared_data / "scans" / name).with_name("reference.nii.gz") for name, _, _ in real]
    series = [(path, scan) for path, (name, _, scan) in zip(paired, real, strict=True) if name.endswith("/dicom")]
    assert sum(path.exists() for path, _ in series) == 6
    for path, scan in series:
        if path.exists():
            export(scan, tmp_path / "out.nii")
            ours, theirs = (nib.as_closest_canonical(nib.load(file)) for file in (tmp_path / "out.nii", path))
            np.testing.assert_array_equal(ours.get_fdata(), theirs.get_fdata(), err_msg=str(path))
            np.testing.assert_allclose(ours.affine, theirs.affine, atol=0.01, err_msg=str(path))


def test_the_uneven_ct_is_refused_until_resampled(shared_data, tmp_path, cli):
    command = ("ingest", shared_data / "scans" / UNEVEN, "--store", tmp_path / "store", "--key", "a/1/CT")
    refused = cli(*command)
    assert refused.status == 1 and "1.08, 7.00 mm" in refused.err and "--even-slices" in refused.err
    assert len(volgrid.open(tmp_path / "store")) == 0
    assert cli(*command, "--even-slices").status == 0
    grid = volgrid.open(tmp_path / "store")["a/1/CT"].grid
    normal = np.cross(*grid.affine[:3, 1:3].T) / np.prod(grid.spacing_mm[1:])
    assert abs(grid.affine[:3, 0] @ normal) * (grid.shape[0] - 1) == pytest.approx(1.0811 + 6.9986, abs=1e-3)
    assert np.degrees(np.arccos(abs(grid.affine[:3, 0] @ normal) / grid.spacing_mm[0])) == pytest.approx(18.5, abs=0.1)
