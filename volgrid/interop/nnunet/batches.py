"""The batches of nnU-Net's trainer, from a store."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import Dataset

from volgrid.data.augment import Augment
from volgrid.data.augment.intensity import apply_steps, draw_steps
from volgrid.data.augment.spatial import draw_place_across
from volgrid.data.cases import Case
from volgrid.data.read import Reader
from volgrid.data.recipe import Recipe
from volgrid.data.samplers import Spot, draw_lesion
from volgrid.data.workers.buffers import new_batch
from volgrid.data.workers.packed import Packed
from volgrid.data.workers.read_ahead import ReadAhead, worker_count
from volgrid.geometry.warp import Warp
from volgrid.interop.nnunet.cohort import PlannedCase


@dataclass
class Batches(Dataset[dict[str, Any]]):
    """Without end. The last `forced` patches of each are centred on a label, and no step crosses the axis `across`.

    "target" has a tensor for each of deep supervision's `scales`, or is one tensor if there are none.
    """

    cases: Packed[PlannedCase]
    reader: Reader
    recipe: Recipe
    size: int
    forced: int
    augment: Augment
    across: int | None
    scales: Sequence[Sequence[float]] | None
    seed: int
    _ahead: ReadAhead[int] = field(default_factory=ReadAhead, init=False)

    def __len__(self) -> int:
        return sys.maxsize

    def __getitem__(self, index: int) -> dict[str, Any]:
        if self.reader.is_slow:
            self._ahead.hold([index, index + worker_count()], self._prefetch)
        recipe = self.recipe
        rng = np.random.default_rng([self.seed, index])
        patches = self._drawn(rng)
        data = new_batch((self.size, recipe.channels, *recipe.size))
        masks = np.empty((self.size, 1, *recipe.window), np.uint8 if max(self._values()) < 256 else np.int16)
        for (case, warp), image, mask in zip(patches, data.numpy(), masks, strict=True):
            self._fill(case, warp, image.reshape(-1, *recipe.window), mask[0], rng)
        targets = [self._target(masks, scale) for scale in self.scales or [[1]]]
        return {
            "data": data,
            "target": targets if self.scales else targets[0],
            "keys": [case.key for case, _ in patches],
        }

    def _prefetch(self, index: int) -> object:
        patches = self._drawn(np.random.default_rng([self.seed, index]))
        return [self.reader.prefetch(case, warp) for case, warp in patches]

    def _drawn(self, rng: np.random.Generator) -> list[tuple[Case, Warp]]:
        """Each patch's case, and where it lies in that."""
        patches = []
        for at, number in enumerate(rng.integers(len(self.cases), size=self.size)):
            planned = self.cases[number]
            start = self._start(planned, at >= self.size - self.forced, rng)
            spot = Spot(start, self.recipe.window, overhangs=True)
            patches.append((planned.case, draw_place_across(self.augment, planned.case, spot, self.across, rng).warp))
        return patches

    def _start(self, planned: PlannedCase, forced: bool, rng: np.random.Generator) -> list[int]:
        """A scan that is smaller than the patch lies in its middle, unless the patch is centred on a voxel."""
        case, window = planned.case, np.array(self.recipe.window)
        spare = case.grid.shape - window
        least = np.minimum(spare, 0) // 2
        if forced and case.lesions.rows:
            voxel = draw_lesion(case.lesions, True, self.reader, rng).point
        elif planned.annotated:
            voxel = np.array(planned.annotated[rng.integers(len(planned.annotated))])
        else:
            return np.asarray(rng.integers(least, np.where(spare < 0, -(-spare // 2), spare), endpoint=True)).tolist()
        return np.maximum(least, np.rint(voxel).astype(int) - window // 2).tolist()

    def _fill(
        self, case: Case, warp: Warp, image: NDArray[np.float32], mask: NDArray[Any], rng: np.random.Generator
    ) -> None:
        assert case.mask is not None
        self.reader.image(case, warp, image)
        self.reader.block(case.mask, warp).fill(mask)
        steps = draw_steps(self.augment, range(len(image)), self.across, rng)
        masked = {step.channel for step in steps if (source := case.images[step.channel]) and source.levels.keeps_zero}
        inside = {channel: image[channel] != 0 for channel in masked}
        apply_steps(image, steps)
        for channel in masked:
            image[channel] *= inside[channel]

    def _target(self, masks: NDArray[Any], scale: Sequence[float]) -> torch.Tensor:
        """As torch's "nearest-exact" shrinks it. With regions it has a channel for each, and one for the ignored."""
        labels, steps = self.recipe.labels, [round(1 / share) for share in (1, 1, *scale)[-3:]]
        small = masks[:, :, *(slice(step // 2, None, step) for step in steps)]
        if labels.regions:
            ignored = [] if labels.ignore is None else [small == labels.ignore]
            small = np.concatenate([labels.region_masks(small), *ignored], axis=1)
        target = torch.from_numpy(small.astype(bool if labels.regions else np.int16, order="C"))
        return target[:, :, 0] if len(self.recipe.size) == 2 else target

    def _values(self) -> list[int]:
        return [*self.recipe.labels.values, self.recipe.labels.ignore or 0]
