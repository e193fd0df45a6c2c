import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

import volgrid
from tests.ingest.files import assert_same_forms, noise, write_two_forms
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


@pytest.mark.parametrize("codes", [(2, 1), (1, 1), (0, 1), (4, 0)])
@pytest.mark.parametrize("shape", [(6, 10, 12), (1, 6, 10, 12), (10, 12)])
def test_a_scan_and_a_mask_on_it_keep_the_files_two_forms_and_its_shape(codes, shape, tmp_path):
    source = write_two_forms(tmp_path / "x.nii", noise(shape=shape), *codes)
    ingest(source, tmp_path / "store", key="a/1/x")
    store = volgrid.open(tmp_path / "store")
    store.write("a/1/m", store["a/1/x"][...] > 60, like="a/1/x")
    for path in store.export("a", tmp_path / "out"):
        assert_same_forms(path, source)
        assert sitk.ReadImage(path).GetOrigin() == sitk.ReadImage(source).GetOrigin()


def test_a_scan_that_was_given_another_grid_has_none_of_its_files_forms(tmp_path):
    ingest(write_two_forms(tmp_path / "x.nii", noise()), tmp_path / "store", key="a/1/x")
    store, grid = volgrid.open(tmp_path / "store"), volgrid.Grid((6, 10, 12), np.eye(4)[[2, 1, 0, 3]])
    store.write("a/1/x", noise(), grid=grid)
    header = nib.load(store.export("a/1/x", tmp_path / "out.nii")[0]).header
    assert (header.get_sform() == np.eye(4)).all() and (header.get_qform() == np.eye(4)).all()
