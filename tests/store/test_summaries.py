"""Statistics and connected parts, found in blocks, against NumPy and scikit-image on the whole array."""

import numpy as np
import pytest
from skimage import measure

from volgrid.store import summaries
from volgrid.store.values import real_values


@pytest.mark.parametrize("dtype", ["i1", "u2", "i2", "f2", "i4", "f4", "f8", "c8"])
@pytest.mark.parametrize("most_tallied", [4, 1000])
def test_statistics_agree_with_numpy(dtype, most_tallied, monkeypatch):
    monkeypatch.setattr(summaries, "_BLOCK", 50)
    monkeypatch.setattr(summaries, "_MOST_TALLIED", most_tallied)
    for seed, (scale, padding) in enumerate([((1, 0), None), ((-0.5, 2), None), ((1, -4), (7, 8))]):
        stored = np.random.default_rng(seed).integers(0 if dtype == "u2" else -9, 9, (3, 8, 9)).astype(dtype)
        if dtype[0] == "f":
            stored[0, 0, :2] = np.nan, np.inf
        real = real_values(stored, *scale)[np.isfinite(stored) & ~np.isin(stored, padding or ())]
        real = (np.abs(real) if dtype == "c8" else real).astype(float)
        stats = summaries.intensity_stats(stored, scale, padding)
        for got, values in ((stats, real), (stats.nonzero, real[real != 0])):
            want = [values.size, values.min(), values.max(), values.mean(), values.std()]
            np.testing.assert_allclose([got.count, got.min, got.max, got.mean, got.std], want, atol=1e-9)
            np.testing.assert_allclose(
                [*got.percentiles.values()], np.percentile(values, [*got.percentiles]), atol=1e-9
            )


def test_components_agree_with_scikit_image(monkeypatch):
    monkeypatch.setattr(summaries, "SLAB_VOXELS", 1)
    for seed in range(60):
        rng = np.random.default_rng(seed)
        shape = (rng.integers(1, 20), *rng.integers(1, 9, 2))
        mask = rng.integers(-1, 3, shape) * (rng.random(shape) < rng.random((shape[0], 1, 1)) ** (seed % 4))
        mask[rng.random(shape[0]) < 0.2 * (seed % 5)] = 0
        rows = summaries.find_components(mask.__getitem__, mask.shape, numbered := np.zeros(shape, np.int32))
        parts = measure.label(np.pad(mask, (0, 1)), connectivity=3)[:-1, :-1, :-1]  # padded, to keep its axes' order
        np.testing.assert_array_equal(numbered, parts, err_msg=f"{seed=}")
        for part, row in enumerate(rows.tolist(), start=1):
            where = np.argwhere(parts == part)[:, ::-1]
            assert row == [*where.min(axis=0), *where.max(axis=0) + 1, mask[parts == part][0], len(where)]
        assert len(rows) == parts.max()


def test_each_label_keeps_its_largest_part_within_the_cap():
    mask = np.zeros((3, 99, 99), np.uint8)
    mask[:2, ::2, ::2], mask[2, 1, 1], mask[2, 5, 5] = 1, 2, 2
    rows = np.array(summaries.mask_components(mask))
    assert len(rows) == 1000 and rows[:, 6].tolist() == [1] * 999 + [2] and rows[:, 7].tolist() == [2] * 999 + [1]
