"""BraTS 2023 and KiTS23: each is its regions, its scores, and how it measures one region."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from volgrid.answers import Status
from volgrid.asking.protocols import PUBLISHED
from volgrid.errors import VolgridError
from volgrid.geometry import Grid
from volgrid.geometry.labels import Labels
from volgrid.metrics.scores import Score
from volgrid.scoring.masks import MaskSuite
from volgrid.scoring.suite import Batch, Grading, Request
from volgrid.scoring.volume_pairs import ABOUT, Pair, PairOptions, as_published, find_pairs, without_failures

_VOLUMES = ("truth_ml", "predicted_ml", "truth_voxels", "predicted_voxels")


class Leaderboard(MaskSuite):
    """Every case has an item for each region, which scores its best where both masks lack it."""

    options = PairOptions
    scores: Mapping[str, Score]
    regions: Labels
    miss_mm = 0.0

    def measured(self, truth: Any, predicted: Any, grid: Grid, region: str) -> dict[str, Any]:
        """Of one region's binary masks."""
        raise NotImplementedError

    def grade(self, request: Request, scratch: Path) -> Grading:
        from volgrid.scoring.masks.grading import with_ids

        def gather(batches: Iterable[Batch]) -> Iterator[Batch]:
            rows = pl.concat([batch.items for batch in batches], how="diagonal_relaxed", rechunk=True)
            yield Batch(with_ids(without_failures(rows, counts, notes)), counts)

        counts, notes, protocol = Counter[str](), list[str](), request.protocol or PUBLISHED
        pairs = find_pairs(request, counts, notes, case_folders=True)
        pairs = as_published(pairs, counts, notes) if protocol == PUBLISHED else pairs
        jobs = (partial(self._score, pair, request.options.resample) for pair in pairs)
        cluster = "subject" if request.store else "case"
        return Grading(protocol, request.file_model, jobs, cluster, notes=notes, gather=gather)

    def _overlap(self, truth: Any, predicted: Any, grid: Grid, tolerance_mm: float = 1.0) -> dict[str, Any]:
        from volgrid.metrics.masks.scores import Method, label_scores

        found = label_scores(truth, predicted, grid, Method(tolerance_mm, "area"), [1])[1]
        present = [found[name] > 0 for name in ("truth_ml", "predicted_ml")]
        found |= {} if all(present) else self._extreme(right=not any(present))
        return {name: found[name] for name in (*_VOLUMES, *self.scores) if name in found}

    def _extreme(self, *, right: bool) -> dict[str, float]:
        distance = 0.0 if right else self.miss_mm
        return {name: distance if score.lower_is_better else float(right) for name, score in self.scores.items()}

    def _score(self, pair: Pair, may_resample: bool) -> Batch:
        from volgrid.metrics.masks.scores import region_pairs
        from volgrid.scoring.masks.grading import LABEL

        try:
            truth = pair.labelled(pair.truth, self.regions.values)
            truth.grid.require_spacing(pair.truth, f"the {self.name} suite")
        except VolgridError as error:
            return Batch(pl.DataFrame([pair.about(None, error)], ABOUT))
        rows, (about, predicted) = [], pair.prediction(truth, may_resample, self.regions.values)
        for name, masks in region_pairs(truth.voxels, predicted, self.regions):
            own = {"label": name, "value": None, "values": list(self.regions.regions[name]), "ignored": None}
            scores = self.measured(*masks, truth.grid, name)
            rows.append(about | own | scores | ({} if about["status"] == Status.READ else self._extreme(right=False)))
        return Batch(pl.DataFrame(rows, schema_overrides=ABOUT | LABEL))


class Brats(Leaderboard):
    regions = Labels(regions={"whole tumour": [1, 2, 3], "tumour core": [1, 3], "enhancing": [3]})
    scores = {  # noqa: RUF012
        "lesion_dice": Score("Lesion-wise Dice"),
        "lesion_hd95": Score("Lesion-wise HD95", "mm", lower_is_better=True),
        "dice": Score("Dice"),
        "hd95": Score("HD95", "mm", lower_is_better=True),
    }
    headline = ("lesion_dice", "lesion_hd95")
    miss_mm = 374.0

    def __init__(self, task: str, dilations: int, least_mm3: float) -> None:
        self.name, self._rule = f"brats-{task}", (dilations, least_mm3, self.miss_mm)

    def measured(self, truth: Any, predicted: Any, grid: Grid, region: str) -> dict[str, Any]:
        from volgrid.metrics.masks.leaderboards import brats_lesions

        return self._overlap(truth, predicted, grid) | brats_lesions(truth, predicted, grid, *self._rule)


class Kits(Leaderboard):
    name = "kits23"
    regions = Labels(regions={"kidney and masses": [1, 2, 3], "masses": [2, 3], "tumour": [2]})
    scores = {"dice": Score("Dice"), "nsd": Score("Surface Dice")}  # noqa: RUF012
    headline = ("dice", "nsd")
    _tolerances_mm = (1.0330772532390826, 1.1328796488598762, 1.1498198361434828)

    def measured(self, truth: Any, predicted: Any, grid: Grid, region: str) -> dict[str, Any]:
        return self._overlap(truth, predicted, grid, self._tolerances_mm[list(self.regions.regions).index(region)])


_BRATS_TASKS = (("gli", 3, 50), ("ssa", 3, 50), ("ped", 3, 50), ("men", 1, 50), ("met", 1, 2))
LEADERBOARDS = (*(Brats(*task) for task in _BRATS_TASKS), Kits())
