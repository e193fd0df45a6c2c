from itertools import combinations

import blosc
import imagecodecs
import numpy as np
import pytest
import tensorstore
import zarr

import volgrid
from volgrid.store.arrays import writer
from volgrid.store.arrays.chunks import compress, frame_of_slices


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "i8", "c16"])
@pytest.mark.parametrize("shape", [(4, 64, 64), (1, 3, 64, 37), (1, 20, 20), (2, 13, 11)])
def test_each_slice_is_a_block_that_another_blosc_reads(shape, dtype):
    chunk = (np.arange(np.prod(shape)).reshape(shape) // 97 % 100).astype(dtype)
    frame = compress(chunk)
    assert imagecodecs.blosc_decode(frame) == chunk.tobytes()
    planes = chunk.reshape(-1, *shape[-2:])
    for start, stop in combinations(range(len(planes) + 1), 2):
        part = frame_of_slices(frame, range(start, stop), planes[0].nbytes)
        assert blosc.decompress(part) == planes[start:stop].tobytes()


@pytest.mark.parametrize("dtype", ["i1", "u1", "u2", "i4", "u8", "f2", "f4", "f8", "c8", "c16"])
def test_zarr_and_tensorstore_open_an_array_of_each_type(dtype, tmp_path):
    voxels = np.random.default_rng(0).integers(0, 99, (5, 70, 9)).astype(dtype)
    scan = volgrid.create(tmp_path).write("p/1/T1", voxels, grid=volgrid.Grid.unoriented(voxels.shape), kind="image")
    other = tensorstore.open({"driver": "zarr3", "kvstore": {"driver": "file", "path": scan.url}}).result()
    for read in (zarr.open_array(scan.url, mode="r")[...], other.read().result()):
        np.testing.assert_array_equal(read, voxels, strict=True)


@pytest.mark.parametrize("whole_chunks", [False, True])
def test_slices_are_read_from_chunks_of_any_blocks(whole_chunks, tmp_path, monkeypatch):
    """Noise does not compress, so some chunks have a block for each slice and their neighbours do not."""
    voxels = np.random.default_rng(0).integers(0, 4, (2, 9, 70, 130), np.uint8) * (np.arange(130) % 7 == 0)
    voxels[:, 5, :, :64] = np.random.default_rng(1).integers(0, 256, (2, 70, 64))
    if whole_chunks:
        monkeypatch.setattr(writer, "compress", lambda chunk: blosc.compress(chunk.tobytes(), 1, cname="lz4hc"))
    scan = volgrid.create(tmp_path).write("p/1/T1", voxels, grid=volgrid.Grid.unoriented(voxels.shape[1:]))
    np.testing.assert_array_equal(zarr.open_array(scan.url, mode="r")[...], voxels)
    for at in range(9):
        for index in (np.s_[:, at], np.s_[1, [at], 3:69:2, 60:], np.s_[0, at, [1, 66], [129, 2]]):
            np.testing.assert_array_equal(scan[index], voxels[index])
    for start, stop in combinations(range(10), 2):
        for index in (np.s_[:, start:stop], np.s_[1, start:stop:2, 60:], np.s_[0, [start, stop - 1]]):
            np.testing.assert_array_equal(scan[index], voxels[index])
