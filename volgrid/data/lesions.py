"""Draws the lesion that a patch is placed around."""

import numpy as np
from msgspec.structs import replace

from volgrid.data.blocks import as_labels, fill_mask
from volgrid.data.placing import Lesion
from volgrid.data.reading import BlockReader
from volgrid.data.visits import Lesions, Source
from volgrid.geometry.warp import Ints, Warp, crop_matrix


def draw_lesion(lesions: Lesions, by_class: bool, reader: BlockReader, rng: np.random.Generator) -> Lesion | None:
    """Each is as likely as another. `by_class`, each label is, and among its parts each voxel."""
    if not lesions.rows:
        return None
    if by_class:
        labels, sizes = np.array(lesions.rows)[:, 6:].T
        weights = sizes * (labels == rng.choice(np.unique(labels)))
        row = lesions.rows[rng.choice(len(weights), p=weights / weights.sum())]
    else:
        row = lesions.rows[rng.integers(len(lesions.rows))]
    if lesions.mask is None:
        return Lesion.of(row, np.eye(4))
    return Lesion.of(row[:6], lesions.mask.to_grid, _voxel(lesions.mask, np.array(row, np.int64), reader, rng))


def _voxel(mask: Source, part: Ints, reader: BlockReader, rng: np.random.Generator) -> Ints:
    """A voxel with the part's label. A connected part has some on every slice of its box, so one slice is read."""
    x1, y1, z1, x2, y2, z2, label, _ = part.tolist()
    start = np.array([rng.integers(z1, z2), y1, x1])
    block = reader.read(replace(mask, from_grid=None), Warp(crop_matrix(start), (1, y2 - y1, x2 - x1)))
    fill_mask(as_labels(block, mask.levels), labels := np.empty(block.warp.shape, np.int64))
    return start + rng.choice(np.argwhere(labels == label))
