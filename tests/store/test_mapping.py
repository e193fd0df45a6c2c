import json

import numpy as np
import pytest

import volgrid
from tests.ingest.files import noise, write_nifti
from volgrid import InputError
from volgrid.ingest import ingest
from volgrid.store.storage import local


def shifted(mm):
    return np.eye(4) + np.eye(4, k=3) * mm


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mapping")
    write_nifti(folder / "in/a/visit2/T1.nii", noise(1))
    write_nifti(folder / "in/a/visit2/FLAIR.nii", noise(2), shifted(0.0003))
    write_nifti(folder / "in/a/visit10/T1.nii", noise(3))
    write_nifti(folder / "in/b/1/T1.nii")
    write_nifti(folder / "in/b/1/T2.nii", affine=shifted(0.5))
    ingest(folder / "in", folder / "store")
    return volgrid.open(folder / "store")


def test_a_store_is_a_mapping(store):
    assert list(store) == ["a/visit10/T1", "a/visit2/FLAIR", "a/visit2/T1", "b/1/T1", "b/1/T2"]
    assert [session.key for session in store.sessions("a")] == ["a/visit2", "a/visit10"]
    assert "b/1" in store and "b/2" not in store and "../in/b" not in store and store.get("b/1/T3") is None
    with pytest.raises(KeyError, match="Did you mean a/visit2/FLAIR"):
        store["a/visit2/flair"]


def test_grids_a_rounding_apart_are_aligned(store):
    want = np.stack([noise(1), noise(2)])[:, 1:3, :, 4:]
    np.testing.assert_array_equal(store["a/visit2"].read(["T1", "FLAIR"], np.s_[1:3, :, 4:]), want)
    assert store["a/visit2/FLAIR"].aligned.url == store["a/visit2/FLAIR"].url


def test_grids_half_a_voxel_apart_are_not(store):
    with pytest.raises(InputError, match=r"0\.5 mm apart.*--register"):
        store["b/1"].read(["T1", "T2"])
    with pytest.raises(InputError, match="--register"):
        _ = store["b/1/T2"].aligned


def test_a_look_up_and_an_addition_cost_the_same_in_any_store(store, tmp_path, monkeypatch):
    """Neither lists the store or reads another scan's files."""
    ingest(write_nifti(tmp_path / "x.nii"), tmp_path / "store", key="old/1/x")
    names, get = [], local.LocalStorage.get
    monkeypatch.setattr(local.LocalStorage, "get", lambda self, name: names.append(name) or get(self, name))
    listed, folders, files = [], local.LocalStorage.folders, local.LocalStorage.files
    monkeypatch.setattr(local.LocalStorage, "folders", lambda self, name: listed.append(name) or folders(self, name))
    monkeypatch.setattr(local.LocalStorage, "files", lambda self, name: listed.append(name) or files(self, name))
    volgrid.open(store.url)["b/1/T1"][0]
    assert names == ["zarr.json", "b/1/T1/zarr.json"] and not listed
    assert ingest(tmp_path / "x.nii", tmp_path / "store", key="new/1/x").added
    assert not any(name.startswith("old") for name in names) and all(name.startswith("new") for name in listed)


def test_ls(store, cli):
    listed = json.loads(cli("ls", store.url, "--json").out)
    assert [(row["key"], row["shape"], row["axis_codes"]) for row in listed][2] == ("a/visit10/T1", [6, 10, 12], "SAR")
    assert cli("ls", store.url).out.splitlines()[2].split()[:3] == ["a/visit2/FLAIR", "image", "6×10×12"]


def test_mistakes_on_the_command_line(store, tmp_path, cli):
    for command, advice in [
        (("ls", tmp_path), "is not a volgrid store"),
        (("ls", "ftp://host/store"), "a folder or an s3://"),
        (("export", store.url, "b/1/T3", tmp_path / "a.nii"), "Did you mean"),
        (("export", store.url, "b/1/T1", tmp_path / "a.png"), "end the name in .nii.gz"),
        (("export", store.url, "b/1/T2", tmp_path / "a.nii", "--aligned"), "--register"),
    ]:
        outcome = cli(*command)
        assert outcome.status == 2 and advice in outcome.err, command
