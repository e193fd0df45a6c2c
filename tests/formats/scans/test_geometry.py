"""A file's geometry is known, unknown or refused. It is never assumed."""

import gzip

import h5py
import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
import zarr
from PIL import Image
from scipy.io import savemat

import volgrid
from tests.ingest.files import assert_same_forms, dicom_slice, noise, write_fastmri, write_nifti
from volgrid import Grid, InputError
from volgrid.formats.scans import read_scan, split_name
from volgrid.formats.scans.volume import ReadOptions
from volgrid.ingest import ingest

ACDC = np.diag([-1.0, -1, 1, 1])


def read(path, **options):
    return read_scan(split_name(path)[1] or "dicom", [path], options=ReadOptions(**options))


def write_forms(path, sform, pixdim, qform=None, voxels=None):
    image = nib.Nifti1Image((noise() if voxels is None else voxels).T, None)
    image.header.set_sform(sform, 2)
    image.header.set_qform(sform if qform is None else qform, 0 if qform is None else 1)
    image.header["pixdim"][1:4] = pixdim
    path.parent.mkdir(parents=True, exist_ok=True)
    image.to_filename(path)
    return path


def test_an_sform_of_unit_steps_takes_its_spacing_from_pixdim_as_in_itk(tmp_path):
    path = write_forms(tmp_path / "a.nii.gz", ACDC, (1.5, 1.5, 10))
    grid, peer = read(path).grid, sitk.ReadImage(path)
    assert grid.spacing_mm.tolist() == [10, 1.5, 1.5]
    np.testing.assert_allclose(grid.to_mm([4, 3, 2]) * [-1, -1, 1], peer.TransformIndexToPhysicalPoint((2, 3, 4)))


def test_such_a_scan_is_exported_with_its_own_header_and_scored_in_its_millimetres(tmp_path, cli):
    truth, predicted = np.zeros((2, 6, 10, 12), np.uint8)
    truth[1:3, 2:8, 2:8], predicted[1:4, 2:8, 2:8] = 1, 1
    source = write_forms(tmp_path / "truth/a.nii.gz", ACDC, (1.5, 1.5, 10), voxels=truth)
    ingest(source, tmp_path / "store", key="a/1/truth")
    store = volgrid.open(tmp_path / "store")
    store.write("a/1/net", predicted, like=store["a/1/truth"])
    store.export("a/1/net", str(tmp_path / "net/a.nii.gz"))
    assert_same_forms(tmp_path / "net/a.nii.gz", source)
    outcome = cli("score", tmp_path / "net", "--truth", source.parent, "--suite", "masks", "--out", tmp_path / "run")
    assert "its spacing is that of its pixdim" in outcome.out
    assert volgrid.open_run(tmp_path / "run").items["hd95"].to_list() == [10]


@pytest.mark.parametrize(
    ("sform", "pixdim", "qform", "other", "other_affine"),
    [
        ([2, 2, 2, 1], [1, 1, 3], None, "pixdim", [1, 1, 3, 1]),
        ([2, 2, 2, 1], [2, 2, 2], [-2, 2, 2, 1], "qform", [-2, 2, 2, 1]),
        ([1, 1, 1, 1], [2, 2, 5], [-2, -2, 5, 1], "qform", [-2, -2, 5, 1]),
    ],
)
def test_other_contradictions_are_refused_until_a_form_is_trusted(sform, pixdim, qform, other, other_affine, tmp_path):
    write_forms(tmp_path / "in/p/T1.nii", np.diag(sform), pixdim, qform and np.diag(qform))
    write_nifti(tmp_path / "in/q/T1.nii")
    report = ingest(tmp_path / "in", tmp_path / "store")
    assert report.added == ["q/1/T1"] and f"--trust sform or --trust {other}" in report.failed[0]
    for trust, wanted in (("sform", sform), (other, other_affine), (None, other_affine)):
        assert not ingest(tmp_path / "in", tmp_path / "store", trust=trust).failed
        affine = volgrid.open(tmp_path / "store")["p/1/T1"].grid.affine
        np.testing.assert_allclose(affine[:, [2, 1, 0, 3]], np.diag(wanted), atol=1e-6)


def test_rounding_a_shear_and_an_empty_pixdim_contradict_nothing(tmp_path):
    sheared = np.array([[0.9765, 0, 0, 0], [0, 0.9765, 1.5, 0], [0, 0, 3, 0], [0, 0, 0, 1]])
    for pixdim in ([0.98, 0.98, 3], [0.9765, 0.9765, np.hypot(3, 1.5)], [0, 0, 0]):
        path = write_forms(tmp_path / "a.nii", sheared, [1, 1, 1])
        content = bytearray(path.read_bytes())
        content[80:92] = np.array(pixdim, "<f4").tobytes()
        path.write_bytes(content)
        np.testing.assert_allclose(read(path).grid.affine[:, [2, 1, 0, 3]], sheared, atol=1e-6)


def test_analyze_has_an_orientation_only_from_spm(tmp_path):
    nib.Spm2AnalyzeImage(noise().T, np.diag([-1.0, 2, 3, 1])).to_filename(path := tmp_path / "a.hdr")
    savemat(tmp_path / "a.mat", {"mat": np.diag([1.0, 2, 3, 1])}, format="4")
    assert read(path).grid.axis_codes == "SAR"
    (tmp_path / "a.mat").unlink()
    assert read(path).grid == Grid.unoriented((6, 10, 12), (3, 2, 1))
    assert read(path, trust="spm").grid.axis_codes == "SAL"


def write_without_spacing(path):
    voxels = noise(dtype=np.uint8)
    match path.name:
        case "a.png":
            Image.fromarray(voxels[0]).save(path)
        case "a.tif":
            tifffile.imwrite(path, voxels, resolution=(72, 72))
        case "a.npy":
            np.save(path, voxels)
        case "a.nii":
            nib.Nifti1Image(voxels.T, None).to_filename(path)
        case "a.nrrd" | "pixels.nrrd":
            spacing = 'spacings: 1 1 2\nunits: "pixel" "pixel" "pixel"\n' if path.name == "pixels.nrrd" else ""
            header = f"NRRD0004\ntype: uchar\ndimension: 3\nsizes: 12 10 6\n{spacing}encoding: raw\n\n"
            path.write_bytes(header.encode() + voxels.tobytes())
        case "a.mha":
            header = "NDims = 3\nDimSize = 12 10 6\nElementType = MET_UCHAR\nElementDataFile = LOCAL\n"
            path.write_bytes(header.encode() + voxels.tobytes())
        case "a.h5":
            with h5py.File(write_fastmri(path, voxels), "a") as file:
                del file["ismrmrd_header"]
        case "a.mgh":
            content = bytearray(nib.MGHImage(voxels.T, np.eye(4)).to_bytes())
            content[28:30] = bytes(2)
            path.write_bytes(content)
        case "a.zarr":
            write_ome(path, voxels, [{"name": name, "type": "space"} for name in "zyx"], [1, 1, 1])
        case "a.dcm":
            dataset = dicom_slice(voxels[0], (0, 0, 0), Modality="DX")
            del dataset.PixelSpacing, dataset.ImagePositionPatient, dataset.ImageOrientationPatient
            dataset.save_as(path, enforce_file_format=True)
    return path


@pytest.mark.parametrize(
    "name", ["a.png", "a.tif", "a.npy", "a.nii", "a.nrrd", "pixels.nrrd", "a.mha", "a.h5", "a.mgh", "a.zarr", "a.dcm"]
)
def test_a_file_without_a_spacing_has_none_until_it_is_given(name, tmp_path, cli):
    source, store = write_without_spacing(tmp_path / name), tmp_path / "store"
    assert "no spacing" in ingest(source, store, key="p/1/T1").notes[-1]
    assert not volgrid.open(store)["p/1/T1"].grid.has_spacing and "unknown" in cli("ls", store).out
    volgrid.open(store).export("p/1/T1", str(tmp_path / "out.nii"))
    assert not read(tmp_path / "out.nii").grid.has_spacing
    for spacing in ((1, 1, 1), (5, 2, 1)):
        assert ingest(source, store, key="p/1/T1", spacing=spacing).replaced
        ingest(source, store, key="p/1/T1", force=True)
        grid = volgrid.open(store)["p/1/T1"].grid
        assert grid == Grid.unoriented(grid.shape, spacing)


def test_a_spacing_overrules_only_an_affine_that_is_a_placeholder(tmp_path):
    assert read(write_nifti(tmp_path / "a.nii"), spacing=(5, 1, 1)).grid == Grid.unoriented((6, 10, 12), (5, 1, 1))
    with pytest.raises(InputError, match="--spacing contradicts"):
        read(write_nifti(tmp_path / "a.nii", affine=np.diag([1, 1, 2, 1])), spacing=(5, 1, 1))


@pytest.mark.parametrize("tail", [b"x", b"stray bytes", b"\x1f", bytes(9)])
def test_stray_bytes_after_a_gzipped_nifti_are_passed_over(tail, tmp_path):
    voxels = noise(shape=(30, 100, 100))
    content = write_nifti(tmp_path / "a.nii", voxels).read_bytes()
    members = gzip.compress(content[:400]) + gzip.compress(content[400:])  # as bgzip writes it
    for packed in (gzip.compress(content), members):
        (path := tmp_path / "a.nii.gz").write_bytes(packed + tail)
        np.testing.assert_array_equal(read(path).voxels, voxels)
        path.write_bytes(packed[:-8] + bytes(4) + packed[-4:] + tail)
        with pytest.raises(InputError, match="cannot be read"):
            read(path)


def write_ome(path, voxels, axes, scale, translation=None):
    steps = [{"type": "scale", "scale": scale}]
    steps += [{"type": "translation", "translation": translation}] if translation else []
    multiscales = [{"axes": axes, "datasets": [{"path": "0", "coordinateTransformations": steps}]}]
    group = zarr.create_group(path, attributes={"ome": {"version": "0.5", "multiscales": multiscales}})
    group.create_array("0", data=voxels)
    return path


def ome_of(scan):
    """The types of its axes, its scale and its translation, as a viewer reads them."""
    image = zarr.open_group(scan.url.rpartition("/")[0], mode="r").attrs["ome"]["multiscales"][0]
    scale, translation = image["datasets"][0]["coordinateTransformations"]
    return [axis["type"] for axis in image["axes"]], scale["scale"], translation["translation"]


def test_an_ome_images_translation_and_time_axis_are_kept(tmp_path):
    axes = [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    axes.insert(0, {"name": "t", "type": "time", "unit": "millisecond"})
    source = write_ome(tmp_path / "a.zarr", noise(shape=(3, 4, 6, 8)), axes, [500, 4e3, 2e3, 1e3], [0, 7e3, -8e3, 9e3])
    ingest(source, tmp_path / "store", key="p/1/a")
    scan = volgrid.open(tmp_path / "store")["p/1/a"]
    assert scan.fourth_axis == "time"
    assert ome_of(scan) == (["time", "space", "space", "space"], [0.5, 4, 2, 1], [0, 7, -8, 9])


def test_two_scans_of_a_session_overlay_by_their_ome_attributes(tmp_path):
    """Both have a bright voxel at one place in the patient."""
    places, store = [], volgrid.create(tmp_path / "store")
    for name, steps, origin in (("CT", [-1, -1, 3], [40, 30, -21]), ("PET", [-4, -4, 2], [44, 38, -26])):
        affine = nib.affines.from_matvec(np.diag(steps), origin)
        grid = Grid((6, 10, 12), affine[:, [2, 1, 0, 3]])
        _, scale, translation = ome_of(store.write(f"p/1/{name}", noise(), grid=grid))
        places.append(grid.to_indices([32, 26, -18]) * scale + translation)
    np.testing.assert_allclose(*places)
    classes = store.write("p/1/probabilities", np.zeros((3, 6, 10, 12), "f4"), like=store["p/1/CT"])
    assert ome_of(classes)[0][0] == "channel"
    assert zarr.open_array(classes.url, mode="r").metadata.dimension_names[0] == "c"
