import pytest

import volgrid
from tests.ingest.files import write_nifti
from volgrid.ingest import ingest


@pytest.fixture(scope="session")
def stored(tmp_path_factory):
    """`stored(voxels)` is their scan, a/1/x, in a new store."""

    def store(voxels, **options):
        folder = tmp_path_factory.mktemp("stored")
        assert not ingest(write_nifti(folder / "x.nii", voxels, **options), folder / "store", key="a/1/x").failed
        return volgrid.open(folder / "store")["a/1/x"]

    return store
