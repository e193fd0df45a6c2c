import numpy as np


def random_corners(count, axes, seed):
    """float32 boxes with sides of 4 to 100 in a picture of about 512, so that some pairs overlap and most do not."""
    rng = np.random.default_rng(seed)
    low = rng.uniform(0, 412, (count, axes))
    return np.hstack([low, low + rng.uniform(4, 100, (count, axes))]).astype(np.float32)
