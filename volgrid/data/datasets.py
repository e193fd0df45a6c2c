"""What the patch, volume and series datasets share: a recipe, cases and an `Augment`, put together."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from volgrid.data import targets
from volgrid.data.arguments import DatasetParts
from volgrid.data.augment import Augment
from volgrid.data.augment.intensity import DrawnStep, apply_steps, draw_steps
from volgrid.data.augment.spatial import ItemPlace
from volgrid.data.base import Item, StoreDataset, Transform
from volgrid.data.cases import Case, CaseVolume
from volgrid.data.cohort import Visit, chosen_visits, completed, masks_of
from volgrid.data.item_boxes import NO_BOXES, drawn_boxes, may_show, mirrored_boxes, outline_boxes
from volgrid.data.normalise import Rule
from volgrid.data.preparation import Spacing
from volgrid.data.read import Reader
from volgrid.data.workers.cache import VoxelCache
from volgrid.data.workers.packed import Packed
from volgrid.errors import InputError
from volgrid.geometry import Boxes
from volgrid.geometry.labels import has_lone_side
from volgrid.geometry.sides import can_be_mirrored, has_side
from volgrid.store import StoreLike
from volgrid.store import open as open_store
from volgrid.store.fast_reads import StoredArray

_KEYS = [
    "key",
    "image",
    "mask",
    "boxes",
    "present",
    "has_mask",
    "reviewed",
    "affine",
    "oriented",
    "start",
    "shape",
    "sessions",
    "days",
    "blocks",
    "sentence",
    targets.KEY,
]


class VoxelDataset(StoreDataset):
    """Subclasses divide the cases into items, in `_arranged`, and make each, in `_item`."""

    _is_series = False

    def __init__(
        self,
        store: StoreLike,
        parts: DatasetParts,
        cache: int | str | None,
        meta_tensor: bool,
        transform: Transform | None,
        seed: int,
    ) -> None:
        for name in parts.selection.fields:
            if name in _KEYS:
                raise InputError(f"Items have a key {name!r} already. Give that metadata another name.")
        self.store = open_store(store)
        self._selection = parts.selection
        self._meta_tensor = meta_tensor
        visits, skipped = chosen_visits(self.store, parts.selection, parts.recipe.sequences, as_series=self._is_series)
        self.recipe = completed(parts.recipe, visits, parts.selection)
        self._may_mirror = self._targets_can_be_mirrored()
        self._augment = self._keeping_sides(parts.augment, visits)
        self._mask_dtype = _mask_dtype(visits, parts.selection.mask)
        self.cases = Packed(map(self._case, visits), Case)
        voxel_cache = None if cache is None else VoxelCache(_arrays_read(self.cases), cache)
        self._reader = Reader.of(self.store, voxel_cache)
        super().__init__(self._arranged(skipped), skipped, seed, transform)

    @property
    def spacing(self) -> Spacing:
        """The recipe's."""
        return self.recipe.spacing

    @property
    def normalise(self) -> Mapping[str, Rule]:
        """The recipe's rule for each sequence."""
        return self.recipe.normalise

    def _case(self, visit: Visit) -> Case:
        return Case.of(visit, self.recipe, self._selection)

    def _arranged(self, skipped: list[str]) -> int:
        """Divides the cases into items, and gives their number."""
        return len(self.cases)

    def _read(self, case: Case, place: ItemPlace, rng: np.random.Generator, into: torch.Tensor | None = None) -> Item:
        """The image is written `into` a tensor, if one is given. One without a slice axis makes the item 2D."""
        if into is None:
            into = torch.from_numpy(np.empty((len(case.images), *place.size), np.float32))
        warp = place.warp.with_neighbours(self.recipe.neighbours)
        image = into.numpy().reshape(len(case.images), -1, *place.size[1:])  # neighbours are augmented as one slab
        downloads = self._reader.prefetch(case, warp)
        self._reader.image(case, warp, image)
        apply_steps(image[:, *map(slice, warp.shape)], self._steps(case, place, rng))
        mask = self._labels(case.mask, place, self._mask_dtype) if case.mask else None
        item = {"key": case.key, "image": into} | self._described(case, place, mask)
        del downloads
        if mask is not None:
            mask = self.recipe.labels.in_a_mirror(mask) if place.mirrored else mask
            item["mask"] = torch.from_numpy(mask.reshape(1, *into.shape[1:]))
        if self._meta_tensor:
            from volgrid.data.workers.meta_tensors import as_meta_tensors

            return as_meta_tensors(item)
        return item

    def _steps(self, case: Case, place: ItemPlace, rng: np.random.Generator) -> list[DrawnStep]:
        """The intensity steps. Labels and absent sequences get none."""
        channels = [at for at, source in enumerate(case.images) if source and not source.levels.labels]
        steps = draw_steps(self._augment, channels, place.across, rng)
        if self.recipe.neighbours:  # they are channels to the network, so no blur mixes them
            return [step._replace(amount=[0, *step.amount[1:]]) if step.name == "blur" else step for step in steps]
        return steps

    def _labels(self, mask: CaseVolume, place: ItemPlace, dtype: type) -> NDArray[Any]:
        labels: NDArray[Any] = np.zeros(place.size, dtype)
        self._reader.block(mask, place.warp).fill(labels)
        return labels

    def _described(self, case: Case, place: ItemPlace, mask: NDArray[Any] | None) -> Item:
        """All of an item but its voxels. `mask` is the item's, if that has been read."""
        boxes = self._boxes(case, place, mask)
        labels = self.recipe.box_labels
        numbering = {targets.KEY: targets.described_labels(labels, case.on_slices)} if labels else {}
        return (
            case.fields
            | numbering
            | {
                "key": case.key,
                "present": torch.tensor(case.present),
                "boxes": mirrored_boxes(boxes) if place.mirrored else boxes,
                "reviewed": case.reviewed,
                "affine": torch.from_numpy(np.array(case.grid.affine) @ place.warp.matrix),
                "oriented": case.grid.oriented,
                "start": torch.tensor(place.start),
                "shape": torch.tensor(place.warp.shape),
            }
        )

    def _boxes(self, case: Case, place: ItemPlace, mask: NDArray[Any] | None) -> Boxes:
        found = [drawn_boxes(drawn, place.warp) for drawn in case.drawn]
        for lesions in case.outlined:
            assert lesions.mask is not None
            if may_show(lesions, place.warp):
                is_read = mask is not None and lesions.mask == case.mask
                labels = mask if is_read else self._labels(lesions.mask, place, np.int32)
                found.append(outline_boxes(np.asarray(labels), lesions.names))
        return found[0] if len(found) == 1 else Boxes.concatenate([NO_BOXES, *found])

    def _has_sides(self, visits: list[Visit]) -> bool:
        sided_boxes = self._selection.boxes and any(map(has_side, self.recipe.box_labels))
        return bool(self.recipe.labels.pairs or sided_boxes or not self._may_mirror)

    def _targets_can_be_mirrored(self) -> bool:
        if self._selection.mask and has_lone_side(self.recipe.labels):
            return False
        return not self._selection.boxes or all(map(can_be_mirrored, self.recipe.box_labels))

    def _keeping_sides(self, augment: Augment, visits: list[Visit]) -> Augment:
        """With nothing that would teach a left label on the right."""
        sided = self._has_sides(visits)
        if augment.flip:
            for visit in visits:
                self._require_mirrorable(visit, sided)
        if sided and (augment.thick_slice_rotate or 0) > 90:  # a half turn swaps the sides too
            return dataclasses.replace(augment, thick_slice_rotate=30)
        return augment

    def _require_mirrorable(self, visit: Visit, sided: bool) -> None:
        consequence = "so its left and right cannot be swapped in a mirror. Pass flip=False."
        for name, scan in visit.scans.items():
            if name in self.recipe.sequences and scan.label_set.pairs:
                raise InputError(f"{scan.key} is an input, {consequence}")
        if sided and not visit.grid.oriented:
            raise InputError(f"{visit.key} has no orientation, {consequence}")


def _mask_dtype(visits: list[Visit], mask: str | None) -> type:
    if not mask:
        return np.uint8
    stats = [scan.stats for scan in masks_of(visits, mask)]
    return np.uint8 if all(one.min >= 0 and one.max <= 255 for one in stats) else np.int32


def _arrays_read(cases: Iterable[Case]) -> Iterator[StoredArray]:
    """An image with a coarser level is read only from that. Labels may be read from both."""
    for case in cases:
        for source in case.sources():
            if source.coarse:
                yield source.coarse.array
            if source.coarse is None or source.levels.labels:
                yield source.array
