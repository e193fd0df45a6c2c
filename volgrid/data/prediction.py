"""Runs a network over a dataset's sessions by sliding window, and stores its labels on each scan's own voxels."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, combinations, islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import track
from torch import Tensor, nn

from volgrid.data.augment import checked_flips
from volgrid.data.blending import Blend, Finished
from volgrid.data.grids import Placed
from volgrid.data.order import EpochSampler
from volgrid.data.patches import PatchDataset
from volgrid.data.visits import Visit
from volgrid.errors import InputError, VolgridError
from volgrid.geometry.sampling import best_classes, label_dtype, sample_argmax
from volgrid.geometry.warp import Warp, crop_matrix
from volgrid.store import Scan
from volgrid.store.keys import checked_key

_STAMP = "predicted_by"
_SEAM = 1e-6  # neighbouring parts both take the points on their border, so that rounding leaves none out


def predict(
    model: nn.Module,
    patches: PatchDataset,
    name: str,
    *,
    flip: bool | Sequence[int] = False,
    batch_size: int = 1,
    names: Mapping[int, str] | None = None,
    rank: int | None = None,
    ranks: int | None = None,
    progress: bool = True,
) -> list[str]:
    """Give each session of `patches` a mask called `name`, on the native grid of its first sequence. Lists their keys.

    Windows have the dataset's size, overlap, spacing, orientation and normalising, and are not augmented. `flip`
    averages over mirrored copies. A session that has this model's result already is skipped. See docs/prediction.md.
    """
    if not isinstance(patches, PatchDataset) or patches._transform:
        raise InputError(
            "predict takes a PatchDataset with no transform, since it cannot tell whether a transform moves voxels. "
            "Build one without, and put any change of values in the model."
        )
    if not (isinstance(batch_size, int) and batch_size >= 1):
        raise InputError(f"batch_size is how many windows the model gets at once, 1 or more; not {batch_size!r}.")
    model = model.module if isinstance(model, nn.parallel.DistributedDataParallel) else model  # ranks need not wait
    axes, store = (np.flatnonzero(checked_flips(flip)) + 2).tolist(), patches._store
    mirrors = [some for count in range(4) for some in combinations(axes, count)]
    visits = [patches._visits[at] for at in EpochSampler(patches._visits, shuffle=False, rank=rank, ranks=ranks)]
    keys = [f"{visit.key}/{name}" for visit in visits]
    for key in keys:
        if checked_key(key, store.url) in store and _STAMP not in store[key].meta:
            raise InputError(f"{key} exists, and is not a prediction. Choose another name, or remove it first.")
    method = repr((_digest(model), mirrors, patches._size, patches._overlap, names))
    failures, console = [], Console(stderr=True)
    shown = {"console": console, "transient": True, "disable": not (progress and console.is_terminal)}
    with _evaluating(model):
        for visit, key in track(list(zip(visits, keys, strict=True)), "Predicting", **shown):  # type: ignore[arg-type]
            stamp = hashlib.sha256(repr((method, visit.grid, visit.images)).encode()).hexdigest()[:16]
            if key in store and store[key].meta[_STAMP] == stamp:
                continue
            try:
                scan = store[next(filter(None, visit.images)).key]
                labels = _labels(_blended(model, patches, visit, mirrors, batch_size), visit, scan)
                known = store[visit.mask.key].names if names is None and visit.mask else names
                store.write(key, labels, like=scan, kind="mask", names=known, meta={_STAMP: stamp})
            except VolgridError as error:
                failures.append(f"{visit.key}: {error}")
    if failures:
        told = "\n".join(failures[:10])
        raise VolgridError(
            f"{len(failures):,} of {len(keys):,} sessions have no {name}; the others are stored.\n{told}"
        )
    return keys


def _blended(
    model: nn.Module, patches: PatchDataset, visit: Visit, mirrors: list[tuple[int, ...]], batch_size: int
) -> Iterator[Finished]:
    blend = Blend(visit.grid.shape, patches._size, patches._tiles(visit))
    like = next((one for one in chain(model.parameters(), model.buffers()) if one.is_floating_point()), torch.empty(0))
    windows = blend.windows()
    while starts := list(islice(windows, batch_size)):
        batch = patches._windows(visit, starts).to(like)
        scores = _scores(model, batch)
        for axes in mirrors[1:]:
            scores = scores + _scores(model, batch.flip(axes)).flip(axes)
        yield from map(blend.add, starts, scores)


def _scores(model: nn.Module, batch: Tensor) -> Tensor:
    """Of several outputs, as deep supervision gives, the first. One channel is a logit against the background."""
    scores = model(batch)
    scores = scores[0] if isinstance(scores, list | tuple) else scores
    if not isinstance(scores, Tensor) or (len(scores), *scores.shape[2:]) != (len(batch), *batch.shape[2:]):
        raise InputError(
            f"The model gave {getattr(scores, 'shape', type(scores).__name__)} for windows of {batch.shape}. It must "
            "give a score for each class at each voxel, as (batch, class, slice, row, column)."
        )
    scores = scores.as_subclass(Tensor).float()
    return torch.cat([torch.zeros_like(scores), scores], 1) if scores.shape[1] == 1 else scores


def _labels(parts: Iterator[Finished], visit: Visit, scan: Scan) -> NDArray[Any]:
    grid, first = visit.grid.build(), next(parts)
    to_scan = Placed.native(scan).from_grid(grid)
    labels: NDArray[Any] = np.zeros(scan.grid.shape, label_dtype(len(first.scores)))
    for start, scores in chain([first], parts):
        if to_scan is None:
            labels[*map(slice, start, start + scores.shape[1:])] = best_classes(scores.numpy(force=True))
            continue
        part, final = np.array(to_scan) @ crop_matrix(start), np.subtract(scores.shape[1:], 1)
        near, far = Warp(part @ crop_matrix(-1), tuple(final + 3)).bounds(labels.shape)
        limits = [np.where(start, -_SEAM, -np.inf), np.where(start + final + 1 < grid.shape, final + _SEAM, np.inf)]
        warp = Warp(np.linalg.solve(part, crop_matrix(near)), tuple(far - near))
        sample_argmax(scores.numpy(force=True), warp, labels[*map(slice, near, far)], limits)
    return labels


def _digest(model: nn.Module) -> str:
    """Of its kinds of layer and its weights."""
    digest = hashlib.sha256(str([type(module).__qualname__ for module in model.modules()]).encode())
    for value in model.state_dict().values():
        if isinstance(value, Tensor):
            digest.update(value.reshape(-1).contiguous().view(torch.uint8).numpy(force=True).data)
    return digest.hexdigest()


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    try:
        model.eval()
        with torch.no_grad():
            yield
    finally:
        for module, mode in modes.items():
            module.training = mode
