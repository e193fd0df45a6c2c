import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

import volgrid
from tests.ingest.files import noise
from tests.store.test_workspace import fill
from volgrid.ingest import ingest


def test_many_keys_go_to_a_folder_that_ingests_again(tmp_path, cli):
    store = fill(volgrid.create(tmp_path / "store"))
    assert cli("export", store.url, "a", "b/1/T1", tmp_path / "out").status == 0
    assert ingest(tmp_path / "out", tmp_path / "again").stored == list(store)
    for key, scan in volgrid.open(tmp_path / "again").items():
        assert scan.grid == store[key].grid and (scan[...] == store[key][...]).all()
    paths = store.export("*/T1", tmp_path / "{subject}_0000.nii")
    assert [path.name for path in paths] == ["a_0000.nii", "b_0000.nii"]
    np.testing.assert_array_equal(np.asarray(nib.load(paths[1]).dataobj).T, noise(2))
    assert cli("export", store.url, "*", tmp_path / "one.nii", "--where", "site=B").status == 0
    assert "several scans" in cli("export", store.url, "*/T1", tmp_path / "two.nii").err
    assert "no key like" in cli("export", store.url, "*/T2", tmp_path / "none").err


def test_a_tilted_stack_gets_a_note_and_can_be_straightened(tmp_path, cli):
    grid = volgrid.Grid((6, 10, 12), np.array([[0, 0, 0.5, 1], [1, 1, 0, 2], [3, 0, 0, 3], [0, 0, 0, 1]]))
    store = volgrid.create(tmp_path / "store")
    store.write("a/1/CT", voxels := noise() - 1001, grid=grid, modality="CT")
    assert "--straighten" in cli("export", store.url, "a/1/CT", tmp_path / "x.nii").err
    with pytest.warns(UserWarning, match="straighten"):
        store.export("a/1/CT", tmp_path / "x.nii")
    assert not cli("export", store.url, "a/1/CT", tmp_path / "x.nii", "--straighten").err
    image = sitk.ReadImage(tmp_path / "x.nii")
    for index in np.ndindex(grid.shape):
        assert image[image.TransformPhysicalPointToIndex(grid.to_mm(index) * [-1, -1, 1])] == voxels[index]
    assert image.GetSize() == (12, 15, 6) and image[0, 14, 0] == -1000


def test_the_code_of_a_standard_space_is_kept(tmp_path):
    image = nib.Nifti1Image(noise().T, None)
    image.set_sform(np.eye(4), code="mni")
    image.to_filename(tmp_path / "x.nii")
    ingest(tmp_path / "x.nii", tmp_path / "store", key="a/1/x")
    (store := volgrid.open(tmp_path / "store")).write("a/1/m", noise() > 60, like="a/1/x")
    assert [nib.load(path).header["sform_code"] for path in store.export("a", tmp_path / "out")] == [4, 4]
