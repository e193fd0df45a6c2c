"""Chooses a `Recipe` from the training subjects, by nnU-Net's rules.

Scans without a spacing are never resampled: `Recipe.fit` leaves `spacing` open for them, and a recipe that has one
refuses them. The rule "foreground" weighs the sessions equally.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volgrid.background import overlapped
from volgrid.data.cohort import P, Selection, Visit, chosen_visits, completed, have_spacing
from volgrid.data.normalise import Rule, is_absolute
from volgrid.data.preparation import Normalising, unet_strides
from volgrid.errors import InputError
from volgrid.geometry import Grid
from volgrid.geometry.box_mapping import moved_boxes
from volgrid.geometry.grid import spacing_along
from volgrid.geometry.resampling import sample_nearest
from volgrid.geometry.warp import Warp, crop_matrix
from volgrid.store import Scan, Store
from volgrid.store.fast_reads import prefetch_voxels
from volgrid.store.listing import requests_at_once
from volgrid.store.subset import Subset
from volgrid.store.summaries import MAX_COMPONENTS
from volgrid.store.training_scans import telling_checksums

_CLIP_PERCENTILES = (0.5, 99.5)
_CT_WINDOW = (-1000.0, 1000.0)
_PATCH_VOXELS = 128**3
_LESION_SHARE = 1 / 3
_THICK = 3  # times the next spacing
_SAMPLES = 100_000  # of a session
_MOST_SAMPLES = 20_000_000  # of the cohort
_SLAB = 4  # slices read together
_MOST_READ = 1 << 24  # voxels of one scan
_MOST_SCANS_AT_ONCE = 8  # from slow storage

FIT = "fit"


class FieldsToFit(NamedTuple):
    """Which of these fields of a recipe the user has left to `fitted`."""

    orientation: bool
    spacing: bool
    size: bool
    lesion_share: bool


def fitted(
    stated: P,
    to_fit: FieldsToFit,
    normalise: Normalising,
    suv: Sequence[str] | None,
    store: Store,
    selection: Selection,
) -> P:
    """A sequence's rule is fitted where `normalise` has none for it, or has "fit" or "foreground"."""
    visits, _ = chosen_visits(store, selection, stated.sequences)
    recipe = _with_geometry(stated, to_fit, visits)
    recipe = _with_intensities(recipe, normalise, suv, visits, selection)
    recipe = completed(recipe, visits, selection)
    has_labels = selection.mask and any(visit.scans[selection.mask].stats.max for visit in visits)
    has_boxes = selection.boxes and recipe.box_labels
    if to_fit.lesion_share and (has_labels or has_boxes):
        recipe = replace(recipe, lesion_share=_LESION_SHARE)
    if recipe.seen and Subset(selection.subjects, selection.where):
        checksums = telling_checksums(scan for visit in visits for scan in visit.scans.values())
        recipe = replace(recipe, seen=replace(recipe.seen, checksums=checksums))
    return recipe


def _with_geometry(recipe: P, to_fit: FieldsToFit, visits: list[Visit]) -> P:
    if to_fit.orientation:
        codes = Counter(visit.grid.axis_codes for visit in visits if visit.grid.oriented)
        recipe = replace(recipe, orientation=max(codes, key=codes.__getitem__, default=None))
    if to_fit.spacing and have_spacing(visits):
        turned = None if recipe.orientation == "native" else recipe.orientation
        spacing = _spacing([visit.grid_to_cut(recipe) for visit in visits], turned)
        recipe = replace(recipe, spacing=spacing[-len(recipe.size) :])
    if to_fit.size:
        grids = [recipe.grid_for(visit.key, visit.grid_to_cut(recipe)) for visit in visits]
        recipe = replace(recipe, size=_size(grids))
    return recipe


def _with_intensities(
    recipe: P, normalise: Normalising, stated_suv: Sequence[str] | None, visits: list[Visit], selection: Selection
) -> P:
    rules, suv = {}, []
    at_once = min(requests_at_once(visits[0].store), _MOST_SCANS_AT_ONCE)
    for name in recipe.sequences:
        pairs = [(visit.scans[name], _foreground(visit, selection)) for visit in visits if name in visit.scans]
        in_suv = all(image.suv is not None for image, _ in pairs) if stated_suv is None else name in stated_suv
        rule = normalise.get(name, FIT) if isinstance(normalise, Mapping) else normalise
        if isinstance(rule, str) and rule in (FIT, "foreground"):
            rule = _rule(name, pairs, in_suv, rule, at_once)
        rules[name] = rule
        if in_suv and is_absolute(rule):
            suv.append(name)
    return replace(recipe, normalise=rules, suv=tuple(suv))


def _foreground(visit: Visit, selection: Selection) -> Scan | None:
    """The mask that is trained on, as it is or as boxes."""
    scan = visit.scans.get(selection.mask or selection.boxes or "")
    return scan if scan is not None and scan.kind == "mask" else None


def _spacing(grids: list[Grid], orientation: str | None) -> tuple[float, ...]:
    """The median. Across slices that are far thicker than wide it is the tenth percentile, so less is lost."""
    spacings = np.array([spacing_along(grid, orientation) for grid in grids])
    steps = np.median(spacings, axis=0)
    others = np.sort(steps)[1]
    if steps.max() > _THICK * others:
        steps[steps.argmax()] = max(np.percentile(spacings[:, steps.argmax()], 10), others)
    return tuple(steps.round(6).tolist())


def _size(grids: list[Grid]) -> tuple[int, ...]:
    """The median shape, cut along its longest side in mm until it fits, in multiples that a U-Net can halve."""
    steps = np.median([grid.spacing_mm for grid in grids], axis=0)
    sides = np.median([grid.shape for grid in grids], axis=0)
    while True:
        multiples = np.prod(unet_strides(np.ceil(sides).astype(int).tolist(), steps), axis=0)
        size = np.ceil(sides / multiples).astype(int) * multiples
        if size.prod() <= _PATCH_VOXELS:
            return tuple(size.tolist())
        lengths_mm = np.where(sides > 1, sides * steps, 0)
        sides[lengths_mm.argmax()] -= 1


def _rule(name: str, pairs: list[tuple[Scan, Scan | None]], in_suv: bool, asked: str, at_once: int) -> Rule:
    images = [image for image, _ in pairs]
    masked = [(image, mask) for image, mask in pairs if mask is not None]
    is_ct = all(image.modality == "CT" or image.background < 0 for image in images)
    if asked == "foreground" or is_ct or in_suv:
        rule = _foreground_rule(masked, in_suv, at_once)
        if rule is not None:
            return (0.0, *rule[1:]) if in_suv else rule
        if asked == "foreground":
            raise InputError(f'normalise="foreground" found no foreground for {name}. Name a mask= that has labels.')
        return None if in_suv else _CT_WINDOW
    shares = [(image.stats.nonzero or image.stats).count / max(image.stats.count, 1) for image in images]
    return "z-score-nonzero" if np.median(shares) < 0.5 else "z-score"


def _foreground_rule(pairs: list[tuple[Scan, Scan]], in_suv: bool, at_once: int) -> tuple[float, ...] | None:
    """(low, high, mean, deviation) under the masks. Each session weighs the same, by equally many quantiles."""
    count = max(1, min(_SAMPLES, _MOST_SAMPLES // max(len(pairs), 1)))

    def quantiles(pair: tuple[Scan, Scan]) -> NDArray[Any]:
        values = np.sort(np.concatenate([np.empty(0, np.float32), *_values(*pair, in_suv)]))
        return values[(2 * np.arange(count) + 1) * len(values) // (2 * count)] if len(values) else values

    samples = [sample for sample in overlapped(quantiles, pairs, at_once) if len(sample)]
    if not samples:
        return None
    pooled = np.concatenate(samples, dtype=np.float64)
    return *np.percentile(pooled, _CLIP_PERCENTILES).tolist(), float(pooled.mean()), float(pooled.std()) or 1.0


def _values(image: Scan, mask: Scan, in_suv: bool) -> Iterator[NDArray[Any]]:
    """Slab by slab through the box round the mask. Of a large box, slabs are taken at even steps."""
    shape = image.grid.shape
    to_mask = np.linalg.solve(mask.placed.affine, image.placed.affine)
    corners = moved_boxes(mask.components, np.linalg.inv(to_mask), shape).corners
    if not len(corners):
        return
    start = np.floor(corners[:, [2, 1, 0]].min(axis=0)).astype(int)
    end = np.ceil(corners[:, [5, 4, 3]].max(axis=0)).astype(int)
    if len(mask.components) >= MAX_COMPONENTS:  # smaller parts may lie anywhere
        start, end = np.zeros(3, int), np.array(shape)
    factors = np.broadcast_to(np.asarray(image.suv if in_suv else 1, np.float32), image.shape)
    thinning = math.ceil((end - start).prod() / _MOST_READ)
    firsts = range(start[0], end[0], _SLAB * thinning)
    slices = np.array([at for first in firsts for at in range(first, min(first + _SLAB, end[0]))], np.intp)
    downloads = prefetch_voxels(mask), prefetch_voxels(image, [slices, *map(range, start[1:], end[1:])])
    for first in firsts:
        region = np.s_[..., first : min(first + _SLAB, end[0]), start[1] : end[1], start[2] : end[2]]
        values = image[region] * factors[region]
        warp = Warp(to_mask @ crop_matrix([first, *start[1:]]), values.shape[-3:])
        near, far = warp.bounds(mask.grid.shape)
        labels = np.nan_to_num(mask[..., *map(slice, near, far)]).reshape(far - near)
        marked = (labels != 0) & (labels != (mask.label_set.ignore or 0))
        inside = np.empty(warp.shape, np.uint8)
        sample_nearest(marked.view(np.uint8), warp, inside, near)
        values = values[np.broadcast_to(inside.view(np.bool_), values.shape)]
        yield values[np.isfinite(values)]
    del downloads
