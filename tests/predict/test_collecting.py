"""From windows' scores to labels: the blend against MONAI's, and the torch path against numba's."""

from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.inferers import sliding_window_inference
from scipy import ndimage
from scipy.spatial.transform import Rotation

from volgrid import Labels, VolgridError
from volgrid.data.samplers import GridSampler
from volgrid.predict.masks.blend import Blend
from volgrid.predict.masks.collector import MaskCollectorOptions
from volgrid.predict.tiling import Placement, Tiling, gaussian_weights

pytestmark = pytest.mark.torch

CPU = torch.device("cpu")


def tiling_of(shape, size, overlap):
    weights = gaussian_weights(tuple(size), tuple((side - 1) / 2 for side in size), 1e-3)
    return Tiling(shape, GridSampler(overlap).starts("", shape, size), weights)


def cut(volume, start, size):
    return volume[:, *map(slice, start, np.add(start, size))]


@given(
    data=st.data(),
    overlap=st.sampled_from([0, 0.25, 0.5, 0.8]),
    seams=st.tuples(*[st.booleans()] * 3),
    host_bytes=st.sampled_from([0, 1 << 20]),
    numba=st.booleans(),
)
@torch.no_grad()
def test_the_parts_of_a_blend_are_monais_scores(data, overlap, seams, host_bytes, numba):
    size = data.draw(st.tuples(*[st.integers(1, 6)] * 3))
    shape = data.draw(st.tuples(*(st.integers(side, 11) for side in size)))
    torch.manual_seed(0)
    model, image = torch.nn.Conv3d(1, 4, 5, padding=2), torch.randn(1, *shape)  # its padding makes windows disagree
    want = sliding_window_inference(image[None], size, 4, model, overlap, "gaussian")[0]
    tiling = tiling_of(shape, size, overlap)
    with patch("volgrid_kernels.devices.uses_numba", return_value=numba):
        blend = Blend(tiling, seams, 4, CPU, host_bytes)
    # Along a seam, each step from a voxel to the next lies within one part. Along other axes, each voxel does.
    shared = np.array(seams) & (np.array(shape) > 1)
    counts = np.zeros(np.subtract(shape, shared), int)
    for start in tiling.windows:
        for part in blend.add(start, model(cut(image, start, size))):
            torch.testing.assert_close(part.scores, want[:, *part.region], atol=1e-5, rtol=0)
            counts[*map(slice, part.start, part.start + part.scores.shape[1:] - shared)] += 1
    assert (counts == 1).all()


def test_sums_beyond_the_limit_wait_in_a_file_and_a_full_disk_is_named(monkeypatch):
    tiling, scores = tiling_of((40, 40, 40), (16, 16, 16), 0.5), torch.ones(3, 16, 16, 16)

    def finished(host_bytes):
        blend = Blend(tiling, [False] * 3, 3, CPU, host_bytes)
        return sum(int(part.scores.round().sum()) for start in tiling.windows for part in blend.add(start, scores))

    assert finished(0) == 3 * 40**3
    monkeypatch.setattr("tempfile.TemporaryFile", lambda: open("/dev/full", "r+b", buffering=0))  # noqa: PTH123, SIM115
    assert finished(500_000) == 3 * 40**3  # under half of all the sums
    with pytest.raises(VolgridError, match="Set TMPDIR"):
        finished(0)


def collected(scores, tiling, placement, labels, device=CPU):
    volume = SimpleNamespace(tiling=tiling, placement=placement, nbytes=0)
    collector = MaskCollectorOptions(labels).collector(volume, device)
    for start in tiling.windows:
        collector.add(start, cut(scores, start, tiling.size), True)
    return collector


def random_placement(rng, shape):
    """Oblique, of another spacing, a flipped crop, or the same grid."""
    kind, matrix = rng.integers(4), np.eye(4)
    if kind == 0:
        matrix[:3, :3] = Rotation.random(rng=rng).as_matrix()
    if kind in (0, 1):
        matrix[:3, :3] *= rng.choice([0.4, 1, 1, 2.3], 3)
    if kind in (1, 2):
        matrix[:3, :3] = matrix[rng.permutation(3), :3] * rng.choice([-1, 1], 3)
    scan_shape = np.ceil(np.abs(matrix[:3, :3]) @ shape).astype(int)
    matrix[:3, 3] = (scan_shape - 1) / 2 - matrix[:3, :3] @ (np.subtract(shape, 1) / 2)
    return Placement(shape, matrix, scan_shape.tolist())


@pytest.mark.parametrize("labels", [Labels(), Labels(regions={"whole": [1, 2, 300], "core": [2, 300], "x": [300]})])
@pytest.mark.parametrize("numba", [True, False])
def test_labels_are_those_of_scipys_interpolated_scores_in_numba_and_in_torch(labels, numba, monkeypatch):
    monkeypatch.setattr("volgrid_kernels.devices.uses_numba", lambda device: numba)
    monkeypatch.setattr("volgrid.predict.masks.canvas._SLAB_SCORES", 3000)
    for seed in range(40):
        rng = np.random.default_rng(seed)
        shape = rng.integers(1, 12, 3).tolist()
        scores, placement = rng.normal(size=(3, *shape)).astype(np.float32), random_placement(rng, shape)
        tiling = tiling_of(shape, np.minimum(rng.integers(1, 7, 3), shape).tolist(), rng.choice([0, 0.25, 0.5]))
        collector = collected(torch.from_numpy(scores), tiling, placement, labels)
        collector.finish()

        back = np.linalg.inv(placement.matrix)
        points = np.moveaxis(np.indices(placement.shape), 0, -1) @ back[:3, :3].T + back[:3, 3]
        values = np.stack([ndimage.map_coordinates(one, points.T, order=1, mode="nearest").T for one in scores])
        want = (
            np.select([values[2] > 0, values[1] > 0, values[0] > 0], [300, 2, 1])
            if labels.regions
            else values.argmax(0)
        )
        beyond = np.maximum(-0.5 - points, points + 0.5 - shape).max(axis=-1)
        ranked = np.sort(values, axis=0)
        margin = np.abs(values).min(axis=0) if labels.regions else ranked[-1] - ranked[-2]
        clear = (margin > 2e-3) & (np.abs(beyond) > 1e-6)  # rounding decides ties, and points on the grid's edge
        got = collector.result().mask
        np.testing.assert_array_equal(got[clear], np.where(beyond < 0, want, 0)[clear], err_msg=f"{seed=}")


@pytest.mark.parametrize("labels", [Labels(), Labels(regions={"whole": [1, 2], "core": [2], "x": [3]})])
def test_blending_and_labels_stay_on_the_device(labels):
    """The meta device has no values, so any step that waited for them, or took them to the host, would raise."""
    meta, shape = torch.device("meta"), (9, 10, 11)
    for seed in range(6):
        placement = random_placement(np.random.default_rng(seed), shape)
        tiling = tiling_of(shape, (6, 6, 6), 0.25)
        painted = collected(torch.empty(3, *shape, device=meta), tiling, placement, labels, meta)._canvas.labels
        assert painted.device == meta and painted.shape == placement.shape
