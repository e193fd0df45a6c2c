"""One configuration of nnU-Net's plans, and the geometry that it gives a case."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager
from numpy.typing import NDArray

from volgrid.data.preparation import Seen
from volgrid.data.recipe import Recipe
from volgrid.errors import InputError
from volgrid.geometry.labels import Labels
from volgrid.geometry.warp import Floats, crop_matrix
from volgrid.ingest.layouts.words import modality_of
from volgrid.ingest.plan import key_part
from volgrid.store.nifti_arrays import Header

_THICK = 3
_READERS = {"SimpleITKIO": None, "NibabelIO": None, "SimpleITKIOWithReorient": "SAR", "NibabelIOWithReorient": "SAR"}
_SCHEMES = ("ZScoreNormalization", "CTNormalization", "NoNormalization", "RescaleTo01Normalization")


class Channel(NamedTuple):
    """How one is normalised. `masked` leaves what is 0 in all channels at 0, and out of the statistics."""

    scheme: str
    masked: bool
    cohort: Mapping[str, float]


class Frame(NamedTuple):
    """How a scan's array becomes nnU-Net's: its `axes` are taken in this order and `flipped`, then cut to `box`, and
    resampled to `shape`, edge to edge. That takes the nearest slice along `across`, and the scores' way back does along
    `back_across`."""

    native: tuple[int, ...]
    axes: list[int]
    flipped: list[bool]
    box: tuple[slice, ...]
    shape: tuple[int, ...]
    across: int | None
    back_across: int | None

    def cut(self, voxels: NDArray[Any]) -> NDArray[Any]:
        """A view of (…, slice, row, column) native voxels."""
        turned = np.moveaxis(voxels, np.subtract(self.axes, 3), (-3, -2, -1))
        part: Any = (..., *self.box)
        return np.flip(turned, tuple(np.flatnonzero(self.flipped) - 3))[part]

    @property
    def cut_shape(self) -> tuple[int, ...]:
        return tuple(side.stop - side.start for side in self.box)

    @property
    def to_cut(self) -> Floats:
        """From the indices of `shape` to those of the cut."""
        steps = np.divide(self.cut_shape, self.shape)
        return crop_matrix((steps - 1) / 2) @ np.diag([*steps, 1])

    @property
    def to_native(self) -> Floats:
        flips = crop_matrix(0, np.take(self.native, self.axes), self.flipped)
        return np.eye(4)[:, [*self.axes, 3]] @ flips @ crop_matrix([side.start for side in self.box]) @ self.to_cut


@dataclass(frozen=True)
class Plan:
    """`recipe` has the sequences, the patch and the labels. Its other fields are not used: nnU-Net's rules differ."""

    recipe: Recipe
    spacing: Sequence[float]
    transpose: Sequence[int]
    reader: str
    channels: Sequence[Channel]
    order: int
    separate: bool | None

    @classmethod
    def of(cls, plans: Mapping[str, Any], configuration: str, described: Mapping[str, Any]) -> "Plan":
        """`described` is the content of `dataset.json`."""
        manager = PlansManager(plans).get_configuration(configuration)
        own, reader = manager.configuration, plans["image_reader_writer"]
        if manager.previous_stage_name:
            raise InputError(f"{configuration} is a cascade, which volgrid does not run. Use 3d_fullres or 2d.")
        data, scores = own["resampling_fn_data_kwargs"], own["resampling_fn_probabilities_kwargs"]
        functions = {own["resampling_fn_data"], own["resampling_fn_probabilities"]}
        unknown = [
            *{reader} - _READERS.keys(),
            *{own["preprocessor_name"]} - {"DefaultPreprocessor"},
            *set(manager.normalization_schemes) - set(_SCHEMES),
            *functions - {"resample_data_or_seg_to_shape"},
        ]
        orders = (data.get("order_z", 0), scores.get("order"), scores.get("order_z", 0))
        if unknown or orders != (0, 1, 0) or data.get("force_separate_z") != scores.get("force_separate_z"):
            what = unknown[0] if unknown else "other orders of resampling than nnU-Net's defaults"
            raise InputError(f"The plans use {what}, which volgrid does not follow. Use nnU-Net's own commands.")
        given = list((described.get("channel_names") or described["modality"]).values())
        names = [key_part(f"{name}_{at:04}" if given.count(name) > 1 else name) for at, name in enumerate(given)]
        labels = Labels.from_dataset_json(described)
        labels = Labels(labels.names, regions=labels.regions, ignore=labels.ignore, painted=labels.painted, pairs=())
        cohort = plans["foreground_intensity_properties_per_channel"]
        rules = zip(manager.normalization_schemes, manager.use_mask_for_norm, strict=True)
        return cls(
            Recipe(
                names, manager.patch_size, labels=labels, seen=Seen([1] * len(names), list(map(modality_of, given)))
            ),
            manager.spacing,
            plans["transpose_forward"],
            reader,
            [Channel(name, masked and name == _SCHEMES[0], cohort[str(at)]) for at, (name, masked) in enumerate(rules)],
            data.get("order", 3),
            data.get("force_separate_z", False),
        )

    def frame(self, header: Header, box: Sequence[Sequence[int]]) -> Frame:
        """`box` has the start and the end of the voxels that are not 0, along each native axis."""
        grid, axes, flipped = header.grid, [0, 1, 2], [False] * 3
        if orientation := _READERS[self.reader]:
            if not (codes := grid.axis_codes):
                raise InputError(
                    f"The plans turn each scan to RAS, and one of {grid} cannot be turned. Give its file an affine."
                )
            axes = [codes.translate(str.maketrans("IPL", "SAR")).index(code) for code in orientation]
            flipped = [codes[axis] not in orientation for axis in axes]
        axes, flipped = [axes[at] for at in self.transpose], [flipped[at] for at in self.transpose]
        ends = np.array(box)[axes]
        ends[flipped] = (np.take(grid.shape, axes)[:, None] - ends[:, ::-1])[flipped]
        own = self._spacing(header)[axes].tolist()
        target = [own[0], *self.spacing][-3:]
        shape = tuple(np.rint(np.divide(own, target) * np.diff(ends)[:, 0]).clip(1).astype(int).tolist())
        cut = tuple(slice(*pair) for pair in ends.tolist())
        return Frame(grid.shape, axes, flipped, cut, shape, self._across(own, target), self._across(target, own))

    def _spacing(self, header: Header) -> NDArray[np.float32]:
        """As the plans' reader takes it from a header. Rounding can decide whether slices count as thick."""
        steps = header.grid.spacing_mm / (header.unit_mm if self.reader.startswith("Nibabel") else 1)
        short = np.array([float(f"{step:.5g}") for step in steps])
        oblique = np.count_nonzero(header.grid.affine[:3, :3], axis=0) > 1  # their lengths are off in the last bit
        return np.where(oblique & np.isclose(short, steps, rtol=3e-7, atol=0), short, steps).astype(np.float32)

    def _across(self, *spacings: Sequence[float]) -> int | None:
        """The one coarsest axis of the first spacing whose slices are thick."""
        for steps in spacings if self.separate is not False else ():
            if self.separate or max(steps) / min(steps) > _THICK:
                return int(np.argmax(steps)) if list(steps).count(max(steps)) == 1 else None
        return None
