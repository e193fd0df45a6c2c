"""BraTS 2023 and KiTS23: each is its regions, its scores, and how it measures one region.

In BraTS, dilation is with 18 neighbours. A lesion's prediction is every 26-connected part that touches the dilated
lesion, and a predicted part that touches none is a false part. `lesion_dice` and `lesion_hd95` are means over lesions
and false parts, and `dice` and `hd95` are of the whole region. Both challenges weight surfaces by area. References may
stay in their case folders.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from volgrid.answers import Status
from volgrid.asking.protocols import PUBLISHED
from volgrid.errors import VolgridError
from volgrid.geometry import Grid
from volgrid.geometry.labels import Labels
from volgrid.metrics.masks.declarations import BUILT_IN, VOLUMES_ML, VOXEL_COUNTS
from volgrid.metrics.scores import Score
from volgrid.scoring.masks import MaskSuite
from volgrid.scoring.masks.columns import LABEL, with_ids
from volgrid.scoring.suite import Batch, Grading, Request
from volgrid.scoring.volume_pairs import ABOUT, Pair, PairOptions, as_published, find_pairs, without_failures

Mask = NDArray[np.uint8]


class Leaderboard(MaskSuite):
    """Every case has an item for each region, which scores its best where both masks lack it.

    `miss_mm` is the distance of a region that only one mask has.
    """

    options = PairOptions
    scores: Mapping[str, Score]
    regions: Labels
    miss_mm = 0.0

    def measured(self, truth: Mask, predicted: Mask, grid: Grid, region: str) -> dict[str, Any]:
        """Of one region's binary masks."""
        raise NotImplementedError

    def grade(self, request: Request, scratch: Path) -> Grading:
        protocol = request.protocol or PUBLISHED
        counts = Counter[str]()
        notes: list[str] = []
        pairs = find_pairs(request, counts, notes, case_folders=True)
        if protocol == PUBLISHED:
            pairs = as_published(pairs, counts, notes)
        return Grading(
            protocol,
            request.file_model,
            (pair.job(partial(self._score_case, pair, request.options.resample)) for pair in pairs),
            resample_by="subject" if request.store else "case",
            notes=notes,
            gather=partial(_gather, counts=counts, notes=notes),
        )

    def _whole_region_scores(
        self, truth: Mask, predicted: Mask, grid: Grid, tolerance_mm: float = 1.0
    ) -> dict[str, Any]:
        """The volumes, and those of the leaderboard's scores that volgrid has too."""
        from volgrid.metrics.masks.scores import Method, binary_scores

        declared = [score for score in BUILT_IN if score.name in self.scores]
        found = binary_scores(truth, predicted, grid, Method(tolerance_mm, "area"), declared)
        present = [found[name] > 0 for name in VOLUMES_ML]
        if not any(present):
            found |= self._best_scores()
        elif not all(present):
            found |= self._worst_scores()
        return {name: found[name] for name in (*VOLUMES_ML, *VOXEL_COUNTS, *self.scores) if name in found}

    def _best_scores(self) -> dict[str, float]:
        return {name: 0.0 if score.lower_is_better else 1.0 for name, score in self.scores.items()}

    def _worst_scores(self) -> dict[str, float]:
        return {name: self.miss_mm if score.lower_is_better else 0.0 for name, score in self.scores.items()}

    def _score_case(self, pair: Pair, may_resample: bool) -> Batch:
        from volgrid.metrics.masks.scores import region_pairs

        try:
            truth = pair.labelled(pair.truth, self.regions.values)
            truth.grid.require_spacing(pair.truth, f"the {self.name} suite")
        except VolgridError as error:
            return Batch(pl.DataFrame([pair.about(None, error)], ABOUT))
        about, predicted = pair.prediction(truth, may_resample, self.regions.values)
        rows = []
        for name, masks in region_pairs(truth.voxels, predicted, self.regions):
            own = {"label": name, "value": None, "values": list(self.regions.regions[name]), "ignored": None}
            scores = self.measured(*masks, truth.grid, name)
            if about["status"] != Status.READ:
                scores |= self._worst_scores()
            rows.append(about | own | scores)
        return Batch(pl.DataFrame(rows, schema_overrides=ABOUT | LABEL))


def _gather(batches: Iterable[Batch], counts: Counter[str], notes: list[str]) -> Iterator[Batch]:
    rows = pl.concat([batch.items for batch in batches], how="diagonal_relaxed", rechunk=True)
    yield Batch(with_ids(without_failures(rows, counts, notes)), counts)


class Brats(Leaderboard):
    """Lesions that touch after so many `dilations` are one, and those of `least_mm3` or less are not counted."""

    regions = Labels(regions={"whole tumour": [1, 2, 3], "tumour core": [1, 3], "enhancing": [3]})
    scores = {  # noqa: RUF012
        "lesion_dice": Score("Lesion-wise Dice"),
        "lesion_hd95": Score("Lesion-wise HD95", "mm", lower_is_better=True),
        "dice": Score("Dice"),
        "hd95": Score("HD95", "mm", lower_is_better=True),
    }
    headline = ("lesion_dice", "lesion_hd95")
    miss_mm = 374.0

    def __init__(self, task: str, *, dilations: int, least_mm3: float) -> None:
        self.name = f"brats-{task}"
        self._dilations = dilations
        self._least_mm3 = least_mm3

    def measured(self, truth: Mask, predicted: Mask, grid: Grid, region: str) -> dict[str, Any]:
        from volgrid.metrics.masks.leaderboards import brats_lesions

        whole = self._whole_region_scores(truth, predicted, grid)
        return whole | brats_lesions(truth, predicted, grid, self._dilations, self._least_mm3, self.miss_mm)


_KITS_TOLERANCES_MM = {
    "kidney and masses": 1.0330772532390826,
    "masses": 1.1328796488598762,
    "tumour": 1.1498198361434828,
}


class Kits(Leaderboard):
    name = "kits23"
    regions = Labels(regions={"kidney and masses": [1, 2, 3], "masses": [2, 3], "tumour": [2]})
    scores = {"dice": Score("Dice"), "nsd": Score("Surface Dice")}  # noqa: RUF012
    headline = ("dice", "nsd")

    def measured(self, truth: Mask, predicted: Mask, grid: Grid, region: str) -> dict[str, Any]:
        return self._whole_region_scores(truth, predicted, grid, _KITS_TOLERANCES_MM[region])


LEADERBOARDS = (
    Brats("gli", dilations=3, least_mm3=50),
    Brats("ssa", dilations=3, least_mm3=50),
    Brats("ped", dilations=3, least_mm3=50),
    Brats("men", dilations=1, least_mm3=50),
    Brats("met", dilations=1, least_mm3=2),
    Kits(),
)
