"""Scans that are one file or one Zarr folder."""

import gzip

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
import zarr
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.transform import Rotation

import volgrid
from tests.ingest.files import noise, write_fastmri, write_nifti
from volgrid import InputError
from volgrid.formats.scans import read_scan, split_name
from volgrid.ingest import ingest
from volgrid.store.nifti import export


def read(path, **options):
    return read_scan(split_name(path)[1], [path], **options)


@given(
    kind=st.sampled_from([(nib.Nifti1Image, ".nii.gz"), (nib.Nifti2Image, ".nii"), (nib.Nifti1Pair, ".hdr")]),
    shape=st.lists(st.integers(1, 5), min_size=2, max_size=5),
    dtype=st.sampled_from(["u1", "i1", "i2", "u2", "i4", "u4", "i8", "f4", "f8", "c8"]),
    order=st.sampled_from("<>"),
    scale=st.sampled_from([(None, None), (0.25, -3), (-1.7, 0)]),
    unit=st.sampled_from(["mm", "unknown", "meter", "micron"]),
    seed=st.integers(0, 9),
)
def test_any_nifti_comes_back_equal(tmp_path_factory, kind, shape, dtype, order, scale, unit, seed):
    folder, affine = tmp_path_factory.mktemp("nifti"), np.eye(4)
    affine[:3] = Rotation.random(random_state=seed).as_matrix() @ [[1, 0.001, 0, 5], [0, 2, 0, 6], [0, 0, -3, 7]]
    image = kind[0](noise(seed, shape, dtype), affine, kind[0].header_class(endianness=order), dtype=dtype)
    image.header.set_slope_inter(*scale)
    image.header.set_xyzt_units(unit)
    image.to_filename(path := folder / f"in{kind[1]}")
    assert not ingest(path, folder / "store", key="a/1/x").failed
    export(scan := volgrid.open(folder / "store")["a/1/x"], folder / "out.nii")
    source, result = nib.load(path), nib.load(folder / "out.nii")
    np.testing.assert_array_equal(np.asarray(result.dataobj), np.asarray(source.dataobj))
    np.testing.assert_allclose(result.affine, source.affine, rtol=1e-15)
    np.testing.assert_allclose(scan[...].ravel(), np.asarray(source.dataobj).ravel("F"), rtol=1e-6)
    assert scan.grid.spacing_mm[0] == pytest.approx(3 * {"meter": 1e3, "micron": 1e-3}.get(unit, 1))


def test_nifti_without_forms_has_no_sides(tmp_path):
    nib.Nifti1Image(noise(), None).to_filename(tmp_path / "a.nii")
    assert read(tmp_path / "a.nii").grid.axis_codes is None


@pytest.mark.parametrize("suffix", [".nrrd", ".nhdr", ".mha", ".mhd"])
def test_itk_files_are_placed_where_itk_places_them(suffix, tmp_path):
    image = sitk.GetImageFromArray(noise())
    image.SetSpacing((0.5, 1.0, 3.0))
    image.SetOrigin((4.0, 5.0, 6.0))
    image.SetDirection(Rotation.random(random_state=1).as_matrix().ravel().tolist())
    sitk.WriteImage(image, tmp_path / f"a{suffix}", useCompression=True)
    volume = read(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(volume.voxels, noise())
    np.testing.assert_allclose(
        volume.grid.to_mm([2, 3, 7]) * [-1, -1, 1], image.TransformIndexToPhysicalPoint((7, 3, 2))
    )


def test_a_sheared_nrrd_keeps_its_shear(tmp_path):
    header = (
        "NRRD0004\ntype: short\ndimension: 3\nspace: right-anterior-superior\nsizes: 12 10 6\nendian: little\n"
        "space directions: (1,0,0) (0,2,0) (0,0.5,3)\nencoding: raw\nspace origin: (4,5,6)\n\n"
    )
    (tmp_path / "a.nrrd").write_bytes(header.encode() + noise().tobytes())
    np.testing.assert_allclose(read(tmp_path / "a.nrrd").grid.to_mm([2, 3, 7]), [11, 12, 12])


def test_plain_ome_zarr_has_spacing_and_no_sides(tmp_path):
    axes = [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [3000, 500, 250]}]}
    ome = {"version": "0.5", "multiscales": [{"axes": axes, "datasets": [level]}]}
    zarr.create_group(tmp_path / "a.ome.zarr", attributes={"ome": ome}).create_array("0", data=noise())
    volume = read(tmp_path / "a.ome.zarr")
    np.testing.assert_array_equal(volume.voxels, noise())
    assert volume.grid.spacing_mm.tolist() == [3, 0.5, 0.25] and not volume.grid.oriented


def test_pictures_are_scans_of_one_slice(tmp_path):
    deep, colour = noise(0, (5, 7), np.uint16) * 500, noise(1, (5, 7, 3), np.uint8)
    Image.fromarray(deep).save(tmp_path / "deep.png")
    Image.fromarray(colour).save(tmp_path / "colour.png")
    Image.new("RGB", (7, 5), (90, 90, 90)).save(tmp_path / "grey.JPG")
    np.testing.assert_array_equal(read(tmp_path / "deep.png").voxels, deep[None])
    np.testing.assert_array_equal(read(tmp_path / "colour.png").voxels[:, 0], colour.transpose(2, 0, 1))
    np.testing.assert_array_equal(read(tmp_path / "grey.JPG").voxels, np.full((1, 5, 7), 90))
    assert not read(tmp_path / "deep.png").grid.oriented


def test_fastmri_is_read_without_its_kspace(tmp_path):
    voxels = noise(0, (3, 320, 16), np.float32) * 1e-6
    volume = read(write_fastmri(tmp_path / "file1.h5", voxels))
    np.testing.assert_array_equal(volume.voxels, voxels)
    assert volume.grid.spacing_mm.tolist() == [5, 0.5, 0.75] and not volume.grid.oriented
    with pytest.raises(InputError, match="test sets hold only k-space"):
        read(write_fastmri(tmp_path / "file2.h5", None))


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha", ".png", ".h5"])
@pytest.mark.parametrize("share", [0, 0.1, 0.9])
def test_a_cut_off_file_is_refused_by_name(suffix, share, tmp_path):
    path, voxels = tmp_path / f"scan{suffix}", noise(shape=(1, 80, 80), dtype=np.uint8)
    if suffix == ".h5":
        write_fastmri(path, voxels)
    else:
        sitk.WriteImage(sitk.GetImageFromArray(voxels[0]), path)
    np.testing.assert_array_equal(read(path).voxels, voxels)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=path.name):
        read(path)


def test_a_flipped_bit_inside_gzip_is_refused(tmp_path):
    content = bytearray(gzip.compress(write_nifti(tmp_path / "a.nii").read_bytes(), compresslevel=0))
    content[-100] ^= 1
    (tmp_path / "a.nii.gz").write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        read(tmp_path / "a.nii.gz")


def test_a_header_past_the_limit_is_refused_before_allocating(tmp_path):
    header = nib.Nifti1Header()
    header.set_data_shape((30_000, 30_000, 30_000))
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(100))
    (tmp_path / "a.mha").write_text(
        "NDims = 3\nDimSize = 9000 9000 9000\nElementType = MET_SHORT\nElementDataFile = LOCAL\n"
    )
    for name in ("a.nii", "a.mha"):
        with pytest.raises(InputError, match="the limit is 16 GiB"):
            read(tmp_path / name)


def test_nifti_zarr_follows_its_headers_unit(tmp_path):
    image = nib.Nifti1Image(noise().T, np.diag([20, 20, 20, 1]))
    image.header.set_xyzt_units("micron")
    ome = {"multiscales": [{"axes": [{"name": name, "type": "space"} for name in "zyx"], "datasets": [{"path": "0"}]}]}
    group = zarr.create_group(tmp_path / "a.nii.zarr", attributes={"ome": ome})
    group.create_array("0", data=noise())
    group.create_array("nifti", data=np.frombuffer(image.header.binaryblock, np.uint8))
    np.testing.assert_allclose(read(tmp_path / "a.nii.zarr").grid.spacing_mm, 0.02)


@pytest.mark.parametrize("padding", [0, 600_000])
def test_a_flipped_bit_in_a_gzipped_nifti_is_found_whatever_follows_the_voxels(padding, tmp_path):
    packed = bytearray(
        gzip.compress(nib.Nifti1Image(np.ones((90, 80, 50), "i2"), np.eye(4)).to_bytes() + bytes(padding), 0)
    )
    packed[5000] ^= 4
    (path := tmp_path / "a.nii.gz").write_bytes(packed)
    with pytest.raises(InputError, match="damaged"):
        read_scan("nifti", [path])
