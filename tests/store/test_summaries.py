"""Statistics and label counts, found in blocks, against NumPy on the whole array."""

import numpy as np
import pytest

from volgrid.geometry.scaling import real_values
from volgrid.store import summaries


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


@pytest.mark.parametrize("dtype", ["u1", "i2"])
def test_long_runs_are_counted_as_single_voxels_are(dtype):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        mask = np.repeat(rng.integers(0, 5, 30), rng.multinomial(1170, np.full(30, 1 / 30)) + 1).astype(dtype)
        want = {label: count for label, count in enumerate(np.bincount(mask).tolist()) if label and count}
        assert summaries.label_counts(mask.reshape(3, 20, 20)) == want


def test_each_label_keeps_its_largest_part_within_the_cap():
    mask = np.zeros((3, 99, 99), np.uint8)
    mask[:2, ::2, ::2], mask[2, 1, 1], mask[2, 5, 5] = 1, 2, 2
    rows = np.array(summaries.mask_components(mask))
    assert len(rows) == 1000 and rows[:, 6].tolist() == [1] * 999 + [2] and rows[:, 7].tolist() == [2] * 999 + [1]
