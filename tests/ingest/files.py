"""Small synthetic scan files."""

import h5py
import nibabel as nib
import numpy as np
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid
from scipy import ndimage

FASTMRI_HEADER = """<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD"><encoding><reconSpace>
<matrixSize><x>320</x><y>16</y><z>1</z></matrixSize><fieldOfView_mm><x>160</x><y>12</y><z>5</z></fieldOfView_mm>
</reconSpace></encoding></ismrmrdHeader>"""


def noise(seed=0, shape=(6, 10, 12), dtype=np.int16):
    return np.random.default_rng(seed).integers(1, 120, shape).astype(dtype)


def write_nifti(path, voxels=None, affine=None, *, slope=None, intercept=None):
    """`voxels` is (slice, row, column), and `affine` is NIfTI's."""
    voxels = noise() if voxels is None else voxels
    image = nib.Nifti1Image(voxels.T, np.eye(4) if affine is None else affine, dtype=voxels.dtype)
    image.header.set_slope_inter(slope, intercept)
    path.parent.mkdir(parents=True, exist_ok=True)
    image.to_filename(path)
    return path


def write_two_forms(path, voxels, sform_code=2, qform_code=1):
    """A NIfTI file whose qform lies 12 mm from its sform."""
    sform = np.diag([1.0, 2, 3, 1])
    image = nib.Nifti1Image(voxels.T, None)
    image.set_qform(sform + 12 * np.eye(4, k=3), qform_code)
    image.set_sform(sform, sform_code)
    path.parent.mkdir(parents=True, exist_ok=True)
    image.to_filename(path)
    return path


def assert_same_forms(path, other):
    ours, theirs = nib.load(path), nib.load(other)
    assert ours.shape == theirs.shape
    for form in (nib.Nifti1Header.get_sform, nib.Nifti1Header.get_qform):
        np.testing.assert_equal(form(ours.header, coded=True), form(theirs.header, coded=True))


def write_fastmri(path, voxels):
    """The k-space is kept in a file that does not exist, so reading it would fail."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.create_dataset("kspace", (4, 8, 8), "c8", external=[("absent.bin", 0, h5py.h5f.UNLIMITED)])
        file["ismrmrd_header"] = FASTMRI_HEADER
        if voxels is not None:
            file["reconstruction_rss"] = voxels
    return path


def write_table(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def dicom_slice(pixels, position, series="1", **tags):
    """An axial CT slice with rows 0.5 mm and columns 0.8 mm apart."""
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    dataset.SOPClassUID, dataset.Modality, dataset.SeriesNumber = CTImageStorage, "CT", series
    dataset.PatientName, dataset.PatientID, dataset.PatientBirthDate = "Testname^Given", "ID7654321", "19610203"
    dataset.StudyDate, dataset.PixelSpacing = "20200110", [0.5, 0.8]
    dataset.ImagePositionPatient, dataset.ImageOrientationPatient = list(position), [1, 0, 0, 0, 1, 0]
    dataset.set_pixel_data(pixels, "MONOCHROME2", 8 * pixels.itemsize)
    dataset.update(tags)
    dataset.StudyInstanceUID = generate_uid(entropy_srcs=[dataset.PatientID, dataset.StudyDate])
    dataset.FrameOfReferenceUID = generate_uid(entropy_srcs=[dataset.StudyInstanceUID, "space"])
    dataset.SeriesInstanceUID = generate_uid(entropy_srcs=[dataset.StudyInstanceUID, series])
    return dataset


def write_series(folder, voxels, positions=None, series="1", change=None, **tags):
    """Files without a suffix, whose names are not in slice order. `change(slice, dataset)` edits each."""
    folder.mkdir(parents=True, exist_ok=True)
    names, paths = np.random.default_rng(0).permutation(len(voxels)), []
    for at, pixels in enumerate(voxels):
        dataset = dicom_slice(pixels, (10, 20, 2 * at) if positions is None else positions[at], series, **tags)
        if change:
            change(at, dataset)
        paths.append(folder / f"IM{names[at]}_{series}")
        dataset.save_as(paths[-1], enforce_file_format=True)
    return paths


def head(seed=0, shape=(40, 48, 48)):
    """A textured ellipsoid with enough structure to register. Another seed gives an unrelated texture."""
    texture = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1.5)
    radius = sum(
        ((axis - length / 2) / (0.4 * length)) ** 2 for axis, length in zip(np.indices(shape), shape, strict=True)
    )
    return ((radius < 1) * (500 + 100 * texture / texture.std())).astype(np.int16)
