import shutil

import pytest

import volgrid
from tests.data import conftest

folder, store = conftest.folder, conftest.store


@pytest.fixture
def own(folder, tmp_path):
    return volgrid.open(shutil.copytree(folder / "store", tmp_path / "store"))
