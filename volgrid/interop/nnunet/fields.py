"""Cases as nnU-Net predicts them: its padding, windows and weights, and its way back to the scan."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from volgrid.errors import InputError
from volgrid.formats.scans import read_scan, split_name
from volgrid.geometry import Grid
from volgrid.geometry.parts import parts_of
from volgrid.geometry.resampling import resample
from volgrid.ingest.plan import Found
from volgrid.interop.nnunet.plan import Plan
from volgrid.interop.nnunet.preprocessing import Stored, nearest_places, nonzero_box, preprocessed
from volgrid.predict.blend import Blend, Finished, gaussian
from volgrid.predict.fields import Field, Prepared, layouts_of, scans_of
from volgrid.predict.outputs import Canvas
from volgrid.store import Scan, Session, Store
from volgrid.store.nifti_arrays import Header

_NUMBERED = re.compile(r"_\d{4}$")


@dataclass(frozen=True)
class PlannedInputs:
    """Of the voxels with the labels of each entry of `largest`, in turn, only the largest part is kept."""

    plan: Plan
    probabilities: bool = False
    largest: Sequence[Sequence[int]] = ()

    def of_session(self, store: Store, session: Session) -> Prepared:
        scans = scans_of(session, self.plan.recipe.sequences)
        session.placed(self.plan.recipe.sequences)
        places = [scan.placed for scan in scans]
        return Prepared(session.key, layouts_of(scans), repr(places), lambda: self.of_scans(scans, places))

    def of_scans(self, scans: Sequence[Scan], places: Sequence[Grid]) -> Field:
        channels = [Stored(scan.key, scan.stored[...], scan.slope, scan.intercept) for scan in scans]
        return PlannedField(self, Header.of(scans[0]), _on_one_grid(channels, places))

    def of_files(self, scans: Sequence[Found], scratch: Path, resample: bool) -> Field:
        """nnU-Net's own files, CASE_0000 and on, lie on the same voxels whatever their origins say, as in training."""
        volumes = [read_scan(scan.format, scan.paths, resample=resample) for scan in scans]
        names = [str(scan.paths[0]) for scan in scans]
        channels = [
            Stored(name, one.voxels, one.slope, one.intercept) for name, one in zip(names, volumes, strict=True)
        ]
        header = Header(volumes[0].grid, volumes[0].unit_mm, volumes[0].space)
        grids = [volume.grid for volume in volumes]
        if all(_NUMBERED.search(split_name(scan.paths[0])[0]) for scan in scans):
            grids = [grids[0] if _alike(grid, grids[0]) else grid for grid in grids]
        return PlannedField(self, header, _on_one_grid(channels, grids))


class PlannedField(Field):
    def __init__(self, inputs: PlannedInputs, header: Header, channels: Sequence[Stored]) -> None:
        plan, window = inputs.plan, inputs.plan.recipe.window
        self._inputs, self.frame = inputs, plan.frame(header, nonzero_box(channels))
        self._image, shape, cut = preprocessed(plan, self.frame, channels), self.frame.shape, self.frame.cut_shape
        before = np.maximum(np.subtract(window, shape), 0) // 2
        self._shown = (slice(None), *map(slice, before, before + np.minimum(window, shape)))
        self._across = self.frame.back_across
        scored = self.frame._replace(shape=tuple(cut[at] if at == self._across else shape[at] for at in range(3)))
        canvas = Canvas(scored.shape, scored.to_cut, cut, plan.recipe.labels, inputs.probabilities)
        weights = gaussian(window, [side // 2 for side in window], least=1e-8)[self._shown[1:]]
        super().__init__(header, Blend(shape, window, list(map(_starts, shape, window)), weights), canvas, None)

    def fill(self, start: Sequence[int], window: NDArray[np.float32]) -> None:
        part = self._image[:, *map(slice, start, np.add(start, window.shape[1:]))]
        if part.shape != window.shape:
            window.fill(0)
        window[self._shown] = part

    def add(self, start: Sequence[int], scores: Tensor, logits: bool) -> None:
        first, blended = self.blend.add(start, scores[self._shown])
        if (axis := self._across) is not None:
            places = nearest_places(self.frame.shape[axis], self.frame.cut_shape[axis]) - first[axis]
            if not len(taken := np.flatnonzero((places >= 0) & (places < blended.shape[axis + 1]))):
                return
            first[axis] = taken[0]
            blended = blended.index_select(axis + 1, torch.as_tensor(places[taken], device=blended.device))
        self.canvas.add(Finished(first, blended), logits)

    def mask(self) -> NDArray[Any]:
        mask = np.zeros(self.header.grid.shape, self.canvas.mask.dtype)
        self.frame.cut(mask)[...] = self.canvas.mask
        for labels in self._inputs.largest:
            parts = parts_of(np.isin(mask, labels))
            mask[parts.painted(parts.voxels < parts.voxels.max(initial=0)).view(np.bool_)] = 0
        return mask

    def probabilities(self) -> NDArray[np.float32]:
        """What was cropped away is background."""
        inner = self.canvas.probabilities()
        whole = np.zeros((*inner.shape[:-3], *self.header.grid.shape), np.float32)
        if not self._inputs.plan.recipe.labels.regions:
            whole[0] = 1
        self.frame.cut(whole)[...] = inner
        return whole


def _starts(length: int, side: int) -> list[int]:
    """Spread evenly, at most half a window apart."""
    spare = max(length - side, 0)
    steps = int(np.ceil(spare / (side / 2))) if side > 1 else spare
    return [int(np.round(spare / max(steps, 1) * at)) for at in range(steps + 1)]


def _alike(one: Grid, other: Grid) -> bool:
    same_axes = (one.shape, one.axis_codes) == (other.shape, other.axis_codes)
    return same_axes and np.allclose(one.spacing_mm, other.spacing_mm)


def _on_one_grid(channels: Sequence[Stored], grids: Sequence[Grid]) -> list[Stored]:
    """Each is laid on the first by its grid."""
    for channel in channels:
        if channel.voxels.ndim != 3:
            raise InputError(f"{channel.name} has several volumes, and nnU-Net takes each channel as its own scan.")
    first, laid = grids[0], []
    for one, grid in zip(channels, grids, strict=True):
        if not grid.matches(first):
            voxels = resample(one.voxels, grid, first, "linear", outside=-one.intercept / one.slope)
            if not (one := one._replace(voxels=voxels)).nonzero().any():
                raise InputError(f"By their headers, {one.name} and {channels[0].name} do not overlap. Register them.")
        laid.append(one)
    return laid
