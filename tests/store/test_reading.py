"""The direct shard reader, against NumPy, zarr-python and tensorstore."""

import multiprocessing
import pickle
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import tensorstore
import yaozarrs
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image

import volgrid
from tests.ingest.files import noise, write_nifti
from volgrid.ingest import ingest
from volgrid.store.arrays import shard_file, writer

SHAPES = [(9, 13, 11), (3, 5, 9, 7), (1, 1, 1)]


@pytest.fixture(scope="module")
def fragmented(stored):
    """Tiny chunks and shards, so that small indices cross many of both. Each scan comes with zarr-python's reading."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "CHUNK", (2, 3, 4))
        patch.setattr(writer, "SHARD_VOXELS", 150)
        scans = {shape: stored(np.arange(np.prod(shape), dtype=np.int32).reshape(shape)) for shape in SHAPES}
    assert len(list(Path(scans[SHAPES[0]].url).glob("c.*"))) > 4
    return {shape: (scan, zarr.open_array(scan.url, mode="r")[...]) for shape, scan in scans.items()}


def indices(shape):
    def along(length):
        place = st.integers(-length, length - 1)
        return place | st.slices(length) | st.lists(place, min_size=2, max_size=2)

    return (
        arrays.basic_indices(shape, allow_newaxis=True)
        | arrays.integer_array_indices(shape)
        | st.tuples(*map(along, shape))
        | arrays.arrays(bool, shape[:2])
    )


@settings(max_examples=400)
@given(data=st.data(), shape=st.sampled_from(SHAPES))
def test_any_index_gives_what_numpy_gives_of_zarr_pythons_array(fragmented, data, shape):
    (scan, whole), index = fragmented[shape], data.draw(indices(shape))
    np.testing.assert_array_equal(whole.ravel(), range(whole.size))
    np.testing.assert_array_equal(scan[index], whole[index], strict=True)


@pytest.mark.parametrize("index", [9, -10, (0, 0, 0, 0), [0, 9], 1.5, "a", (..., ...), np.ones(8, bool)])
def test_a_bad_index_is_an_index_error(fragmented, index):
    with pytest.raises(IndexError):
        fragmented[SHAPES[0]][0][index]


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u2", "i4", "u8", "f4", "f8", "c8"])
def test_other_readers_get_the_same_values(stored, dtype):
    voxels = np.random.default_rng(0).integers(0, 256, (5, 70, 66 * np.dtype(dtype).itemsize), np.uint8).view(dtype)
    voxels[:4, :64, :64] = 0  # one chunk of the fill value, beside others that cannot be compressed
    with warnings.catch_warnings(action="ignore"):  # random bytes make signalling NaNs
        scan = stored(voxels)
    spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": scan.url}}
    for read in (scan[...], zarr.open_array(scan.url, mode="r")[...], tensorstore.open(spec).result().read().result()):
        assert read.dtype == voxels.dtype and read.tobytes() == voxels.tobytes()


def test_every_kind_of_scan_is_valid_ome_zarr(tmp_path):
    write_nifti(tmp_path / "in/a/volume.nii", affine=np.diag([0.5, 1, 3, 1]))
    write_nifti(tmp_path / "in/a/series.nii", noise(shape=(2, 3, 4, 5)))
    write_nifti(tmp_path / "in/a/mask.nii")
    Image.fromarray(noise(0, (5, 7, 3), np.uint8)).save(tmp_path / "in/a/colour.png")
    keys = ingest(tmp_path / "in", tmp_path / "store").stored
    assert len(keys) == 4
    for key in keys:
        with warnings.catch_warnings(action="error"):
            yaozarrs.validate_zarr_store(tmp_path / "store" / key)
    level = zarr.open_group(tmp_path / "store", mode="r")["a/1/volume"].attrs["ome"]["multiscales"][0]["datasets"][0]
    scale, translation = level["coordinateTransformations"]
    assert scale == {"type": "scale", "scale": [3, 1, 0.5]} and translation["translation"] == [0, 0, 0]


def test_scaled_voxels_are_float32_and_their_array_is_unscaled(stored):
    scan = stored(noise(), slope=0.5, intercept=-1024)
    np.testing.assert_array_equal(scan[1:4], (noise()[1:4] * 0.5 - 1024).astype(np.float32), strict=True)
    np.testing.assert_array_equal(zarr.open_array(scan.url, mode="r")[...], noise(), strict=True)
    assert scan[1, 2, 3] == noise()[1, 2, 3] * 0.5 - 1024


def test_cost_follows_the_chunks_touched(stored, monkeypatch):
    scan, counts, places = stored(noise(shape=(64, 128, 128))), [], shard_file.chunk_places
    monkeypatch.setattr(shard_file, "chunk_places", lambda *given: counts.append(len(given[-1])) or places(*given))
    for index, chunks in [(0, 4), (63, 4), (np.s_[3:6], 8), ([3, 4, 5], 8), (np.s_[::16], 16), (np.s_[5, :9, :9], 1)]:
        counts.clear()
        scan[index]
        assert counts == [chunks], index


def test_statistics_agree_with_numpy(stored):
    voxels = noise(dtype=np.float32) - 20
    voxels[0], voxels[1, 0, :2] = 0, [np.nan, np.inf]
    stats, finite = stored(voxels).stats, voxels[np.isfinite(voxels)].astype(np.float64)
    for ours, values in ((stats, finite), (stats.nonzero, finite[finite != 0])):
        want = (len(values), values.min(), values.max(), values.mean(), values.std())
        assert (ours.count, ours.min, ours.max, ours.mean, ours.std) == pytest.approx(want)
        assert list(ours.percentiles.values()) == pytest.approx(np.percentile(values, list(ours.percentiles)))


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_child_reads_what_its_parent_read(stored, method):
    voxels = (scan := stored(noise()))[...]
    with multiprocessing.get_context(method).Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(np.asarray, [scan]).get(60), voxels)


def test_reading_starts_no_thread_and_loads_nothing_heavy(stored):
    program = (
        "import sys, threading, volgrid; volgrid.open(sys.argv[1])['a/1/x'][0]; "
        "print(threading.active_count(), {'zarr', 'numba', 'polars', 'torch', 'SimpleITK'} & set(sys.modules))"
    )
    folder = Path(stored(noise()).url).parents[3]
    assert subprocess.check_output([sys.executable, "-c", program, folder], text=True) == "1 set()\n"
    assert list(pickle.loads(pickle.dumps(volgrid.open(folder)))) == ["a/1/x"]  # noqa: S301
