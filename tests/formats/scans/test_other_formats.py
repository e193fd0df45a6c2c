"""HDF5, NumPy, stacks of TIFF pages, MGZ and MINC, each against the library that writes it."""

from pathlib import Path

import h5py
import nibabel as nib
import numpy as np
import pytest
import tifffile
from scipy.spatial.transform import Rotation

import volgrid
from tests.ingest.files import noise, write_nifti
from volgrid import InputError
from volgrid.formats.scans import read_scan, split_name
from volgrid.ingest import ingest

NIBABEL_DATA = Path(nib.__file__).parent / "tests/data"


def read(path, **options):
    return read_scan(split_name(path)[1], [path], **options)


@pytest.mark.parametrize("suffix", [".h5", ".npz"])
def test_a_file_of_several_arrays_gives_its_image_or_its_mask(suffix, tmp_path):
    arrays, path = {"image": noise(), "label": noise(1) % 2, "affine": np.eye(4)}, tmp_path / f"a{suffix}"
    if suffix == ".npz":
        np.savez_compressed(path, **arrays)
    else:
        with h5py.File(path, "w") as file:
            file.update(arrays)
    np.testing.assert_array_equal(read(path).voxels, arrays["image"])
    np.testing.assert_array_equal(read(path, mask=True).voxels, arrays["label"])


@pytest.mark.parametrize(
    ("saved", "stored"),
    [((9, 8), (1, 9, 8)), ((1, 5, 9, 8), (5, 9, 8)), ((2, 5, 9, 8), (2, 5, 9, 8)), ((20, 20, 9, 4), (4, 20, 20, 9))],
)
def test_an_array_keeps_its_axes_with_any_channels_in_front(saved, stored, tmp_path):
    np.save(tmp_path / "a.npy", np.asfortranarray(voxels := noise(shape=saved, dtype=">i2")))
    wanted = np.moveaxis(voxels, -1, 0) if saved[-1] == 4 else voxels.reshape(stored)
    np.testing.assert_array_equal(read(tmp_path / "a.npy").voxels, wanted)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a pickle was loaded",)


def test_no_pickle_is_loaded_and_no_other_file_is_read(tmp_path):
    np.save(tmp_path / "a.npy", np.full((2, 9, 9), Trap()))
    (tmp_path / "secret").write_bytes(bytes(162))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("image", (2, 9, 9), "u1", external=[(str(tmp_path / "secret"), 0, 162)])
    for name in ("a.npy", "a.h5"):
        with pytest.raises(InputError, match="does not hold exactly one image"):
            read(tmp_path / name)


def test_an_array_past_the_limit_is_refused_before_it_is_read(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("image", (9000, 9000, 9000), "f4", chunks=True)
    with pytest.raises(InputError, match="the limit is"):
        read(tmp_path / "a.h5")


def test_a_tiffs_pages_are_slices_however_they_were_written(tmp_path):
    voxels = noise(dtype=np.uint16)
    tifffile.imwrite(tmp_path / "plain.tif", voxels)
    tifffile.imwrite(tmp_path / "imagej.tif", voxels, imagej=True)
    with tifffile.TiffWriter(tmp_path / "one by one.tif") as file:
        for page in voxels:
            file.write(page)
    for path in tmp_path.glob("*.tif"):
        np.testing.assert_array_equal(read(path).voxels, voxels, err_msg=path.name)
        assert not read(path).grid.has_spacing


def test_imagej_and_ome_tiffs_give_their_spacing_and_channels(tmp_path):
    voxels = noise(shape=(6, 2, 10, 12), dtype=np.uint16)
    stated = {"axes": "ZCYX", "spacing": 3, "unit": "mm"}
    tifffile.imwrite(tmp_path / "a.tif", voxels, imagej=True, resolution=(2, 4), metadata=stated)
    stated = {"axes": "ZCYX", "PhysicalSizeZ": 3000, "PhysicalSizeY": 250, "PhysicalSizeX": 500}
    tifffile.imwrite(tmp_path / "a.ome.tif", voxels, metadata=stated)
    for path in tmp_path.glob("*.tif"):
        np.testing.assert_array_equal(read(path).voxels, voxels.swapaxes(0, 1))
        assert read(path).grid.spacing_mm.tolist() == [3, 0.25, 0.5]


def test_mgz_equals_nibabels(tmp_path):
    affine = nib.affines.from_matvec(Rotation.random(rng=0).as_matrix() * [1, -2, 3], [4, 5, 6])
    nib.MGHImage(noise().T, affine).to_filename(tmp_path / "a.mgz")
    volume = read(tmp_path / "a.mgz")
    np.testing.assert_array_equal(volume.voxels, noise())
    np.testing.assert_allclose(volume.grid.affine[:, [2, 1, 0, 3]], affine, atol=1e-4)


@pytest.mark.parametrize("name", ["tiny.mnc", "minc1_4d.mnc", "small.mnc", "minc2_4d.mnc", "test.mgz"])
def test_nibabels_own_samples_are_stored_with_their_values_in_their_places(name, tmp_path):
    assert ingest(NIBABEL_DATA / name, tmp_path / "store", key="p/1/scan").added
    scan, peer = volgrid.open(tmp_path / "store")["p/1/scan"], nib.load(NIBABEL_DATA / name)
    is_minc = name.endswith(".mnc")
    np.testing.assert_allclose(scan[...], peer.get_fdata() if is_minc else peer.get_fdata().T, rtol=1e-6)
    place = nib.affines.apply_affine(peer.affine, [1, 2, 3] if is_minc else [3, 2, 1])
    np.testing.assert_allclose(scan.grid.to_mm([1, 2, 3]), place, atol=1e-4)


def test_a_file_that_looks_like_a_scan_and_is_not_read_is_named(tmp_path):
    write_nifti(tmp_path / "in/p/T1.nii")
    unread = ("dwi.mif", "T2.PAR", "ct.raw", "case.pkl", "T2.nrrd.gz", "b.mat")
    for name in (*unread, "README.md", "dwi.bval"):
        (tmp_path / "in/p" / name).write_bytes(b"something")
    np.save(tmp_path / "in/p/ages.npy", np.arange(9))
    notes = ingest(tmp_path / "in", tmp_path / "store").notes
    assert sorted(Path(note.partition(": ")[0]).name for note in notes) == sorted([*unread, "ages.npy"])
    with pytest.raises(InputError, match=r"no scan found.*convert it to NIfTI"):
        ingest(tmp_path / "in/p/dwi.mif", tmp_path / "store")
