"""A small cohort with round lesions, and plain versions of the boxes that volgrid should find in it."""

import numpy as np
from scipy import ndimage

import volgrid
from volgrid import Boxes, Grid

SHAPE = (14, 40, 52)
GRID = Grid(SHAPE, np.array([[0, 0, -1.0, 20], [0, -1, 0, 30], [3, 0, 0, -9], [0, 0, 0, 1]]))


def balls(shape, centres, radii):
    places = np.moveaxis(np.indices(shape), 0, -1)
    inside = [(((places - centre) / radius) ** 2).sum(-1) <= 1 for centre, radius in zip(centres, radii, strict=True)]
    return np.any([np.zeros(shape, bool), *inside], axis=0)


def lesion_store(folder, patients=8):
    """Each has T1, T2 and a mask. The last is healthy, and the others have a lesion in each half of the columns."""
    store, rng = volgrid.create(folder), np.random.default_rng(0)
    for patient in range(patients):
        centres = [rng.uniform((4, 10, 10 + 24 * half), (9, 30, 16 + 24 * half)) for half in range(2)]
        count = 0 if patient == patients - 1 else 2
        mask = balls(SHAPE, centres[:count], rng.uniform((2, 4, 4), (3.5, 8, 8), (count, 3)))
        for name in ("T1", "T2"):
            voxels = (100 * mask + rng.uniform(0, 20, SHAPE)).astype(np.float32)
            store.write(f"p{patient}/1/{name}", voxels, grid=GRID, kind="image")
        store.write(f"p{patient}/1/mask", mask.astype(np.uint8), like=f"p{patient}/1/T1", names={1: "tumour"})
    return store


def solid_boxes(mask):
    """Round each part: x1 y1 z1 x2 y2 z2, or in 2D x1 y1 x2 y2."""
    parts, _ = ndimage.label(mask, np.ones((3,) * np.ndim(mask)))
    rows = [[one.start for one in box[::-1]] + [one.stop for one in box[::-1]] for box in ndimage.find_objects(parts)]
    return np.reshape(rows, (-1, 2 * np.ndim(mask))).astype(float)


def slice_boxes(mask):
    rows = [[x1, y1, z, x2, y2, z + 1] for z, plane in enumerate(mask) for x1, y1, x2, y2 in solid_boxes(plane)]
    return np.reshape(rows, (-1, 6))


def in_order(corners):
    return sorted(np.asarray(corners, float).round(2).tolist())


def bright_parts(windows, channel=0, least=50):
    """A perfect detector, for windows that are not normalised."""
    return [Boxes(solid_boxes(np.asarray(window[channel]) > least)) for window in windows]


def add_guesses(store, name="net", seed=0):
    """A detector's boxes: the true ones shifted a little, less some, and false ones that are mostly fainter."""
    rng = np.random.default_rng(seed)
    for subject in store.subjects:
        true = slice_boxes(store[f"{subject}/1/mask"][...])
        true = true[rng.random(len(true)) < 0.85]
        true += np.tile(rng.normal(0, 1, (len(true), 3)) * (1, 1, 0), 2)
        low = np.floor(rng.uniform(0, (44, 32, 14), (12, 3)))
        corners = np.vstack([true, np.hstack([low, low + np.array([7, 7, 1])])])
        scores = np.r_[rng.uniform(0.3, 1, len(true)), rng.uniform(0, 0.3, 10), rng.uniform(0.3, 1, 2)]
        store.annotate(f"{subject}/1/T1", Boxes(corners, label="tumour", score=scores), name=name, maker="prediction")
