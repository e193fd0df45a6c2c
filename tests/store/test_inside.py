import numpy as np
import pytest

import volgrid
from volgrid.errors import InputError


@pytest.mark.parametrize("inside", ["p", "p/1", "p/1/T1"])
def test_a_folder_inside_a_store_is_no_store(inside, tmp_path):
    store = volgrid.create(tmp_path)
    store.write("p/1/T1", np.zeros((2, 3, 4), "i2"), grid=volgrid.Grid.unoriented((2, 3, 4)))
    before = (tmp_path / inside / "zarr.json").read_bytes()
    for call in (volgrid.open, volgrid.create):
        with pytest.raises(InputError, match=r"inside a store|not a volgrid store"):
            call(tmp_path / inside)
    assert (tmp_path / inside / "zarr.json").read_bytes() == before
