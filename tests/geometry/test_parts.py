"""Connected parts, found from runs in slabs, against scikit-image on the whole array."""

import numpy as np
import pytest
from skimage import measure

from volgrid.geometry import parts as module
from volgrid.geometry.parts import Runs


@pytest.mark.parametrize("unit", [1, 2**32])
def test_parts_agree_with_scikit_image(monkeypatch, unit):
    monkeypatch.setattr(module, "SLAB_VOXELS", 1)
    for seed in range(60):
        rng = np.random.default_rng(seed)
        shape = (rng.integers(1, 20), *rng.integers(1, 9, 2))
        mask = rng.integers(-1, 3, shape) * (rng.random(shape) < rng.random((shape[0], 1, 1)) ** (seed % 4))
        mask[rng.random(shape[0]) < 0.2 * (seed % 5)] = 0
        found = Runs.read((mask * unit).__getitem__, mask.shape).connected()
        parts = measure.label(np.pad(mask, (0, 1)), connectivity=3)[:-1, :-1, :-1]  # padded, to keep its axes' order
        numbered = found.painted(np.arange(1, parts.max() + 1, dtype=np.int32))
        np.testing.assert_array_equal(numbered, parts, err_msg=f"{seed=}")
        for part, row in enumerate(found.table().tolist(), start=1):
            where = np.argwhere(parts == part)[:, ::-1]
            assert row == [*where.min(axis=0), *where.max(axis=0) + 1, unit * mask[parts == part][0], len(where)]
        assert len(found.labels) == parts.max()
