"""One configuration of nnU-Net's plans, and the geometry that it gives a case."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volgrid.data.preparation import TrainingScans
from volgrid.data.recipe import Recipe
from volgrid.errors import InputError, require
from volgrid.geometry.labels import Labels
from volgrid.geometry.warp import Floats, crop_matrix
from volgrid.ingest.layouts.words import modality_of
from volgrid.ingest.plan import key_part
from volgrid.store.nifti_arrays import NiftiHeader

_THICK = 3
_NO_SLICES = 999  # the spacing that nnU-Net gives to the axis that a 2D image lacks
_PICTURES = "NaturalImage2DIO"
_READERS = ("SimpleITKIO", "NibabelIO", "SimpleITKIOWithReorient", "NibabelIOWithReorient", _PICTURES)
_SCHEMES = (
    "ZScoreNormalization",
    "CTNormalization",
    "NoNormalization",
    "RescaleTo01Normalization",
    "RGBTo01Normalization",
)
_COLOURS = (["r", "g", "b"], ["red", "green", "blue"], ["rgb_to_0_1"] * 3)
_ONE_WAY = str.maketrans("IPL", "SAR")


class PlanChannel(NamedTuple):
    """How one is normalised. `masked` leaves what is 0 in all channels at 0, and out of the statistics."""

    scheme: str
    masked: bool
    cohort: Mapping[str, float]


class PlanFrame(NamedTuple):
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


class Resampling(NamedTuple):
    """By a spline of that `order`. Across slices it takes the nearest one: always or never if `separate` says so, and
    else where they are over `thick` times the finest spacing."""

    order: int
    separate: bool | None
    thick: float

    @classmethod
    def of(cls, function: str, options: Mapping[str, Any]) -> "Resampling":
        thick = options.get("separate_z_anisotropy_threshold", _THICK)
        if function == "resample_data_or_seg_to_shape" and options.get("order_z", 0) == 0:
            return cls(options.get("order", 3), options.get("force_separate_z", False), thick)
        modes = (options.get("mode", "linear"), options.get("aniso_axis_mode", "nearest-exact"))
        if function == "resample_torch_fornnunet" and modes == ("linear", "nearest-exact"):
            return cls(1, options.get("force_separate_z"), thick)
        raise _not_followed(f"{function} with {dict(options)}")

    def across(self, *spacings: Sequence[float]) -> int | None:
        """The one coarsest axis of the first spacing whose slices are thick."""
        if self.separate is False:
            return None
        for steps in spacings:
            if self.separate or max(steps) / min(steps) > self.thick:
                return int(np.argmax(steps)) if list(steps).count(max(steps)) == 1 else None
        return None


@dataclass(frozen=True)
class Plan:
    """`recipe` has the sequences, the patch and the labels. Its other fields are not used: nnU-Net's rules differ.

    `forth` takes an image to the plan's `spacing`, and `back` takes scores to the scan's.
    """

    recipe: Recipe
    spacing: Sequence[float]
    transpose: Sequence[int]
    reader: str
    channels: Sequence[PlanChannel]
    forth: Resampling
    back: Resampling

    @classmethod
    def of(cls, plans: Mapping[str, Any], configuration: str, described: Mapping[str, Any]) -> "Plan":
        """`described` is the content of `dataset.json`."""
        own, reader = configuration_of(plans, configuration), plans["image_reader_writer"]
        if own.get("previous_stage"):
            raise InputError(f"{configuration} is a cascade, which volgrid does not run. Use 3d_fullres or 2d.")
        schemes = own["normalization_schemes"]
        unknown = [
            *{reader} - set(_READERS),
            *{own["preprocessor_name"]} - {"DefaultPreprocessor"},
            *set(schemes) - set(_SCHEMES),
        ]
        if unknown:
            raise _not_followed(unknown[0])
        forth = Resampling.of(own["resampling_fn_data"], own["resampling_fn_data_kwargs"])
        back = Resampling.of(own["resampling_fn_probabilities"], own["resampling_fn_probabilities_kwargs"])
        if back.order != 1:
            raise _not_followed(f"a spline of order {back.order} for the scores")
        cohort = plans["foreground_intensity_properties_per_channel"]
        channels = [
            PlanChannel(scheme, masked and scheme == "ZScoreNormalization", cohort[str(at)])
            for at, (scheme, masked) in enumerate(zip(schemes, own["use_mask_for_norm"], strict=True))
        ]
        recipe = _recipe(described, own["patch_size"], pictures=reader == _PICTURES)
        return cls(recipe, own["spacing"], plans["transpose_forward"], reader, channels, forth, back)

    @property
    def reorients(self) -> bool:
        """Whether its reader turns each scan to RAS. The others take a file as it lies."""
        return self.reader.endswith("WithReorient")

    @property
    def takes_pictures(self) -> bool:
        return self.reader == _PICTURES

    def volume_axes(self, axes: Sequence[int] | None) -> list[int]:
        """nnU-Net counts a 2D network's axes from its rows. These count from the slices."""
        return [axis + 3 - len(self.recipe.size) for axis in axes or ()]

    def frame(self, header: NiftiHeader, box: Sequence[Sequence[int]], orientation: str | None = None) -> PlanFrame:
        """`box` has the start and the end of the voxels that are not 0, along each native axis.

        The scan is first turned to the `orientation` of the training files, if it has one of its own.
        """
        grid, axes, flipped = header.grid, [0, 1, 2], [False] * 3
        codes, orientation = grid.axis_codes, "SAR" if self.reorients else orientation
        if self.reorients and not codes:
            raise InputError(
                f"The plans turn each scan to RAS, and one of {grid} cannot be turned. Give its file an affine."
            )
        if orientation and codes:
            axes = [codes.translate(_ONE_WAY).index(code) for code in orientation.translate(_ONE_WAY)]
            flipped = [codes[axis] not in orientation for axis in axes]
        axes, flipped = [axes[at] for at in self.transpose], [flipped[at] for at in self.transpose]
        ends = np.array(box)[axes]
        ends[flipped] = (np.take(grid.shape, axes)[:, None] - ends[:, ::-1])[flipped]
        own = self._spacing(header)[axes].tolist()
        target = [own[0], *self.spacing][-3:]
        shape = tuple(np.rint(np.divide(own, target) * np.diff(ends)[:, 0]).clip(1).astype(int).tolist())
        cut = tuple(slice(*pair) for pair in ends.tolist())
        return PlanFrame(
            grid.shape, axes, flipped, cut, shape, self.forth.across(own, target), self.back.across(target, own)
        )

    def _spacing(self, header: NiftiHeader) -> NDArray[np.float32]:
        """As the plans' reader takes it from a header. Rounding can decide whether slices count as thick."""
        if self.takes_pictures:
            return np.array([_NO_SLICES, 1, 1], np.float32)
        steps = header.grid.spacing_mm / (header.unit_mm if self.reader.startswith("Nibabel") else 1)
        short = np.array([float(f"{step:.5g}") for step in steps])
        oblique = np.count_nonzero(header.grid.affine[:3, :3], axis=0) > 1  # their lengths are off in the last bit
        steps = np.where(oblique & np.isclose(short, steps, rtol=3e-7, atol=0), short, steps)
        if len(header.shape) == 2:
            steps[0] = _NO_SLICES * steps[1:].max()
        return steps.astype(np.float32)


def configuration_of(plans: Mapping[str, Any], name: str) -> dict[str, Any]:
    """With what it inherits. Importing nnU-Net takes seconds, so only plans of before its 2.3 are left to it."""
    lineage = [name]
    while (parent := plans["configurations"][lineage[-1]].get("inherits_from")) and parent not in lineage:
        lineage.append(parent)
    own = dict(ChainMap(*(plans["configurations"][one] for one in lineage)))
    if "architecture" in own:
        return own
    handler = require("nnunetv2.utilities.plans_handling.plans_handler", "nnunet")
    return dict(handler.PlansManager(plans).get_configuration(name).configuration)


def _recipe(described: Mapping[str, Any], size: Sequence[int], *, pictures: bool) -> Recipe:
    given = list((described.get("channel_names") or described["modality"]).values())
    if pictures and [name.lower() for name in given] in _COLOURS:  # these three are one file
        names, seen = ["RGB"], TrainingScans((3,), (None,))
    else:
        names = [key_part(f"{name}_{at:04}" if given.count(name) > 1 else name) for at, name in enumerate(given)]
        seen = TrainingScans((1,) * len(names), tuple(map(modality_of, given)))
    labels = replace(Labels.from_dataset_json(described), pairs=())
    return Recipe(names, size, labels=labels, seen=seen)


def _not_followed(what: str) -> InputError:
    return InputError(f"The plans use {what}, which volgrid does not follow. Use nnU-Net's own commands.")
