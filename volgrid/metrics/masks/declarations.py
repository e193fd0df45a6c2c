"""Every mask score, declared once. `mask_scores`, the masks suite, its summary and its report follow from this list.

To add a score, add it to `BUILT_IN`, and to the table in docs/mask-scores.md. This file imports no kernel.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING

import numpy as np

from volgrid import extensions
from volgrid.errors import InputError, VolgridError
from volgrid.geometry import Grid
from volgrid.metrics.scores import Score

if TYPE_CHECKING:
    from volgrid.metrics.masks.pairs import MaskPair

GROUP = "volgrid.mask_scores"
VOXEL_COUNTS = ("truth_voxels", "predicted_voxels")
VOLUMES_ML = ("truth_ml", "predicted_ml")
LESION_COUNTS = ("lesions", "lesions_found", "false_lesions")
BY_SIZE = ("lesions_by_size", "found_by_size", "dice_by_size", "false_by_size")
DISTANCE_UNIT = "distance_unit"


class MaskBasis(Enum):
    """What a score is made from. `mask_scores` gives those of SURFACES and LESIONS only if it is asked for them."""

    OVERLAP = auto()
    SURFACES = auto()
    VOLUMES = auto()
    LESIONS = auto()


@dataclass(frozen=True)
class MaskScore:
    """A score of one label of two masks, which `function` computes from their `MaskPair`.

    `worst` is a number, or a function of the grid. It is the score of a label that only one mask has, and of a missing
    prediction. If it is None, `function` is called for those too, with an empty mask. A label that both masks lack has
    no score. With the `unit` "%", the score is a fraction. docs/extending.md describes the other fields.
    The leaderboards' suites keep to their own scores.
    """

    name: str
    title: str
    function: "Callable[[MaskPair], float]"
    _: KW_ONLY
    worst: float | Callable[[Grid], float] | None
    unit: str = "%"
    lower_is_better: bool = False
    needs_spacing: bool = False
    basis: MaskBasis = MaskBasis.OVERLAP
    minor: bool = False
    applies_to: Callable[[Grid], bool] | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name.isidentifier()):
            raise InputError(f'A mask score\'s name is a word such as "sensitivity", not {self.name!r}.')
        if self.unit in ("mm", "ml") and not self.needs_spacing:
            raise InputError(f"The mask score {self.name} is in {self.unit}, so give it needs_spacing=True.")

    @property
    def shown(self) -> Score:
        """How a run's tables show it."""
        return Score(self.title, self.unit, self.lower_is_better, minor=self.minor)


def _dice(pair: "MaskPair") -> float:
    return 2 * pair.shared_voxels / (pair.truth_voxels + pair.predicted_voxels)


def _iou(pair: "MaskPair") -> float:
    return pair.shared_voxels / (pair.truth_voxels + pair.predicted_voxels - pair.shared_voxels)


def _voxel_error(pair: "MaskPair") -> float:
    return abs(pair.predicted_voxels - pair.truth_voxels)


def _diagonal(grid: Grid) -> float:
    return float(np.linalg.norm(grid.spacing_mm * grid.shape))


BUILT_IN = (
    MaskScore("dice", "Dice", _dice, worst=0.0),
    MaskScore("iou", "IoU", _iou, worst=0.0),
    MaskScore(
        "nsd",
        "Surface Dice",
        lambda pair: pair.distances.both.share_within(pair.tolerance_mm),
        worst=0.0,
        needs_spacing=True,
        basis=MaskBasis.SURFACES,
    ),
    MaskScore(
        "hd95",
        "HD95",
        lambda pair: pair.distances.hausdorff(95),
        worst=_diagonal,
        unit="mm",
        lower_is_better=True,
        needs_spacing=True,
        basis=MaskBasis.SURFACES,
    ),
    MaskScore(
        "asd",
        "Surface distance, one way",
        lambda pair: pair.distances.from_predicted.mean(),
        worst=_diagonal,
        unit="mm",
        lower_is_better=True,
        needs_spacing=True,
        basis=MaskBasis.SURFACES,
        minor=True,
    ),
    MaskScore(
        "assd",
        "Mean surface distance",
        lambda pair: pair.distances.both.mean(),
        worst=_diagonal,
        unit="mm",
        lower_is_better=True,
        needs_spacing=True,
        basis=MaskBasis.SURFACES,
    ),
    MaskScore(
        "volume_error_ml",
        "Volume error",
        lambda pair: _voxel_error(pair) * pair.voxel_ml,
        worst=None,
        unit="ml",
        lower_is_better=True,
        needs_spacing=True,
        basis=MaskBasis.VOLUMES,
    ),
    MaskScore(
        "volume_error_voxels",
        "Volume error",
        _voxel_error,
        worst=None,
        unit="voxels",
        lower_is_better=True,
        basis=MaskBasis.VOLUMES,
        applies_to=lambda grid: not grid.has_volume,
    ),
    MaskScore("lesion_f1", "Lesion F1", lambda pair: pair.lesions.f1, worst=0.0, basis=MaskBasis.LESIONS),
    MaskScore("lesion_dice", "Lesion Dice", lambda pair: pair.lesions.dice, worst=0.0, basis=MaskBasis.LESIONS),
    MaskScore("pq", "Panoptic quality", lambda pair: pair.lesions.panoptic_quality, worst=0.0, basis=MaskBasis.LESIONS),
)


def all_mask_scores() -> tuple[MaskScore, ...]:
    """The built-in scores, and then those that other packages add."""
    added = extensions.installed(GROUP, MaskScore)
    taken = {*(score.name for score in BUILT_IN), *VOXEL_COUNTS, *VOLUMES_ML, *LESION_COUNTS, *BY_SIZE, DISTANCE_UNIT}
    for score in added:
        if score.name in taken:
            raise name_taken(score.name)
        taken.add(score.name)
    return BUILT_IN + added


def name_taken(name: str) -> VolgridError:
    return VolgridError(
        f"A package adds the mask score {name!r} to {GROUP}, and that name is taken. "
        "Rename it, or uninstall the package."
    )
