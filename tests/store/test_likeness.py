"""A training scan is known again in another format, and no other scan is taken for it."""

import shutil
import subprocess

import dcm2niix
import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import volgrid
from volgrid.ingest import ingest
from volgrid.store import Scan
from volgrid.store.listing import has_padding
from volgrid.store.training_scans import is_among, telling_checksums


def stored(source, folder):
    ingest(source, folder, kind="image", progress=False)
    (scan,) = volgrid.open(folder).values()
    return scan


def converted(series, folder):
    subprocess.run([dcm2niix.bin, "-f", "a", "-b", "n", "-o", folder, series], check=True, capture_output=True)
    return stored(folder / "a.nii", folder / "converted")


def assert_known_both_ways(one, other):
    assert one.checksum != other.checksum
    assert is_among(one, set(telling_checksums([other])))
    assert is_among(other, set(telling_checksums([one])))


@pytest.mark.parametrize(
    "series",
    [
        *(f"sarcoma/dicom/STS_00{patient}/{kind}/image" for patient in (2, 3) for kind in ("CT", "MR_T1", "PET")),
        *(f"scans/dicom-{kind}/dicom" for kind in ("sagittal", "oblique", "axial-ge", "coronal-mosaic", "enhanced-4d")),
    ],
)
def test_a_real_series_is_known_in_the_file_that_dcm2niix_makes_of_it(series, shared_data, tmp_path):
    assert_known_both_ways(stored(shared_data / series, tmp_path / "store"), converted(shared_data / series, tmp_path))


def test_a_ct_is_known_though_only_its_dicom_marks_the_padding(shared_data, tmp_path):
    (series := tmp_path / "series").mkdir()
    for path in sorted((shared_data / "scans/dicom-ct-tilt-uneven/dicom").iterdir())[:2]:
        shutil.copy(path, series)
    scan, copy = stored(series, tmp_path / "store"), converted(series, tmp_path)
    assert has_padding(scan) and not has_padding(copy)
    assert_known_both_ways(scan, copy)


@pytest.mark.parametrize("pattern", ["hippocampus/imagesTr/*.nii.gz", "sarcoma/nifti/*/*_image.nii.gz"])
def test_no_real_scan_is_taken_for_another(pattern, shared_data, tmp_path):
    ingest(sorted(shared_data.glob(pattern)), tmp_path / "store", progress=False)
    scans = list(volgrid.open(tmp_path / "store").values())
    everyones = set(telling_checksums(scans))
    assert len(everyones) == 2 * len(scans) > 100
    assert not any(is_among(scan, everyones - set(telling_checksums([scan]))) for scan in scans)


def test_real_scans_that_were_matched_to_one_histogram_are_told_apart(shared_data, tmp_path):
    store, grid = volgrid.create(tmp_path / "store"), volgrid.Grid.unoriented((24, 40, 24), (1, 1, 1))
    for number, path in enumerate(sorted(shared_data.glob("hippocampus/imagesTr/*.nii.gz"))[:20]):
        voxels = nib.load(path).get_fdata()[:24, :40, :24]
        ranks = voxels.ravel().argsort().argsort().reshape(voxels.shape)
        store.write(f"p{number}/1/T1", ranks.astype(np.float32), grid=grid, kind="image")
    scans = list(store.values())
    checksums = set(telling_checksums(scans[:3]))
    assert [is_among(scan, checksums) for scan in scans] == [True] * 3 + [False] * 17


def test_a_windowed_ct_is_known_in_another_data_type(shared_data, tmp_path):
    ct = nib.load(shared_data / "sarcoma/nifti/STS_001/CT_image.nii.gz")
    for dtype in ("int16", "float32"):
        voxels = ct.get_fdata().round().clip(-135, 215).astype(dtype)
        nib.Nifti1Image(voxels, ct.affine).to_filename(tmp_path / f"{dtype}.nii")
    assert_known_both_ways(*(stored(tmp_path / f"{dtype}.nii", tmp_path / dtype) for dtype in ("int16", "float32")))


def test_a_scan_whose_record_has_no_likeness_is_known_by_its_voxels(shared_data, tmp_path):
    series = shared_data / "sarcoma/dicom/STS_002/PET/image"
    scan = stored(series, tmp_path / "store")
    earlier = replace(scan._record, native=replace(scan._record.native, likeness=None))
    assert_known_both_ways(Scan(scan._storage, scan.key, earlier), converted(series, tmp_path))


@given(
    seed=st.integers(0, 2**32),
    shape=st.tuples(st.integers(5, 31), st.integers(5, 70), st.integers(5, 140)),
    slope=st.floats(1e-3, 1e3),
    axes=st.permutations(range(3)),
    flipped=st.sets(st.integers(0, 2)),
)
def test_scaled_integers_are_known_as_floats_along_other_axes(tmp_path_factory, seed, shape, slope, axes, flipped):
    folder = tmp_path_factory.mktemp("likeness")
    numbers = np.random.default_rng(seed).integers(0, 4000, shape, np.int16)
    scaled = nib.Nifti1Image(numbers, np.diag([1, 2, 3, 1]))
    scaled.header.set_slope_inter(slope, -1000 * slope)
    scaled.to_filename(folder / "scaled.nii")
    floats = np.flip((numbers - 1000) * slope, tuple(flipped)).transpose(axes).astype(np.float32)
    nib.Nifti1Image(floats, np.diag([2, 2, 2, 1])).to_filename(folder / "floats.nii")
    assert_known_both_ways(stored(folder / "scaled.nii", folder / "a"), stored(folder / "floats.nii", folder / "b"))


def test_phantoms_that_mirror_each_other_are_told_apart(tmp_path):
    cube = np.pad(np.full((3, 3, 3), 100, np.int16), 3) + 10
    for name, shift in (("a", -2), ("b", 2)):
        nib.Nifti1Image(np.roll(cube, shift, 0), np.diag([2, 2, 2, 1])).to_filename(tmp_path / f"{name}.nii")
    one, other = (stored(tmp_path / f"{name}.nii", tmp_path / name) for name in "ab")
    checksums = set(telling_checksums([one]))
    assert is_among(one, checksums) and not is_among(other, checksums)
