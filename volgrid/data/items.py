"""What the patch, volume and series datasets share: from a place on a session's grid to an item."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from volgrid.data import placing
from volgrid.data.augment import Augment, checked_flips, happens
from volgrid.data.base import Item, StoreDataset, StoreLike, Transform
from volgrid.data.blocks import as_labels, fill_image, fill_mask
from volgrid.data.cache import VoxelCache, checked_bytes
from volgrid.data.distortion import draw_distortion, thick_axis
from volgrid.data.intensity import Step, apply_steps, draw_steps
from volgrid.data.item_boxes import annotation_boxes, outline_boxes
from volgrid.data.levels import Rules
from volgrid.data.reading import BlockReader
from volgrid.data.selection import Selection
from volgrid.data.visits import Outlines, Source, Visit
from volgrid.errors import InputError
from volgrid.geometry.warp import Warp
from volgrid.store.snapshot import storage_of


class Place(NamedTuple):
    """`warp` leads to the session's grid, from the near corner of an item of `size`. The rest of that is padding."""

    start: Sequence[int]
    size: Sequence[int]
    warp: Warp
    thick_axis: int | None = None


class VoxelDataset(StoreDataset):
    def __init__(
        self,
        store: StoreLike,
        selection: Selection,
        seed: int,
        transform: Transform | None,
        meta_tensor: bool,
        flip: bool | Sequence[int],
        augment: Augment | None,
        cache: int | str | None,
    ) -> None:
        super().__init__(store, selection, seed, transform, meta_tensor)
        if not isinstance(augment, Augment | None):
            raise InputError(f"augment is an Augment, such as Augment(rotate=30) or Augment.nnunet(); not {augment!r}.")
        selection.native |= augment is not None
        self._flips, self._augment = checked_flips(flip), augment
        self._cache_bytes = 0 if cache is None else checked_bytes(cache)
        self._reader = BlockReader(storage_of(self._store))

    @property
    def spacing(self) -> tuple[float, ...] | None:
        """Millimetres as (slice, row, column), with "median" worked out. Give it to the datasets of other splits."""
        spacing: tuple[float, ...] | None = self._selection.spacing
        return spacing

    @property
    def normalise(self) -> Rules:
        """The rules, with "foreground" worked out. Give them to the datasets of other splits."""
        return self._selection.normalise

    def _reserve_cache(self, visits: Iterable[Visit]) -> None:
        if self._cache_bytes:
            layouts = (source.layout for visit in visits for source in visit.sources())
            self._reader = BlockReader(self._reader.storage, VoxelCache(layouts, self._cache_bytes))

    @property
    def _channel_starts(self) -> list[int]:
        """Of each sequence, and then the number of channels."""
        return [0, *accumulate(self._selection.channels[name] for name in self._selection.sequences)]

    def _place(
        self,
        visit: Visit,
        start: Sequence[int],
        size: Sequence[int],
        rng: np.random.Generator,
        lesion: placing.Lesion | None = None,
    ) -> Place:
        """Draws the flips, and the spatial steps of `augment`."""
        shape = np.minimum(size, np.subtract(visit.grid.shape, start)).tolist()
        flips = placing.random_flips(self._flips, rng)
        if not self._augment:
            return Place(start, size, placing.cropped(start, shape, flips, lesion))
        if happens("flip", self._augment.probability, rng):
            flips = np.not_equal(flips, placing.random_flips(checked_flips(self._augment.flip), rng)).tolist()
        warp, affine = placing.cropped(start, shape, flips, lesion), np.array(visit.grid.affine)
        thick = thick_axis(self._augment, affine, affine @ next(visit.sources()).to_grid)
        if distortion := draw_distortion(self._augment, affine, size, thick, rng):
            warp = placing.distorted(warp, size, distortion, lesion)
        return Place(start, size, warp, thick)

    def _read(self, visit: Visit, place: Place, rng: np.random.Generator, into: torch.Tensor | None = None) -> Item:
        """The image is written `into` a tensor of its shape, if one is given."""
        shape = (self._channel_starts[-1], *place.size)
        into = torch.from_numpy(np.empty(shape, np.float32)) if into is None else into
        self._fill(visit, place.warp, image := into.numpy())
        apply_steps(image[:, *map(slice, place.warp.shape)], self._steps(visit, place, rng))
        mask = self._labels(visit.mask, place, self._selection.mask_dtype) if visit.mask else None
        item = {"key": visit.key, "image": into} | self._described(visit, place, mask)
        return item if mask is None else item | {"mask": torch.from_numpy(mask[None])}

    def _fill(self, visit: Visit, warp: Warp, image: NDArray[np.float32]) -> None:
        if warp.shape != image.shape[1:] or not all(visit.images):
            image.fill(0)
        for source, (first, end) in zip(visit.images, pairwise(self._channel_starts), strict=True):
            if source:
                fill_image(self._reader.read(source, warp), source.levels, image[first:end])

    def _steps(self, visit: Visit, place: Place, rng: np.random.Generator) -> list[Step]:
        """The intensity steps of `augment`. A sequence that is absent gets none."""
        if not self._augment:
            return []
        spans = zip(visit.images, pairwise(self._channel_starts), strict=True)
        channels = [at for source, ends in spans if source for at in range(*ends)]
        return draw_steps(self._augment, channels, place.thick_axis, rng)

    def _labels(self, mask: Source, place: Place, dtype: type) -> NDArray[Any]:
        labels: NDArray[Any] = np.zeros(place.size, dtype)
        fill_mask(as_labels(self._reader.read(mask, place.warp), mask.levels), labels)
        return labels

    def _described(self, visit: Visit, place: Place, mask: NDArray[Any] | None) -> Item:
        """All of an item but its voxels. `mask` is the item's, if that has been read."""
        if isinstance(visit.boxes, Outlines):
            if mask is None or visit.boxes.mask != visit.mask:
                mask = self._labels(visit.boxes.mask, place, np.int32)
            boxes = outline_boxes(mask, visit.boxes.names)
        else:
            boxes = annotation_boxes(visit.boxes, place.warp)
        return {
            "key": visit.key,
            "present": torch.tensor([source is not None for source in visit.images]),
            "boxes": boxes,
            "reviewed": visit.reviewed,
            "affine": torch.from_numpy(np.array(visit.grid.affine) @ place.warp.matrix),
            "oriented": visit.grid.oriented,
            "start": torch.tensor(place.start),
            "shape": torch.tensor(place.warp.shape),
        }
