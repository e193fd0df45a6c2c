"""One case's detection map, matched to its lesions as picai_eval does it.

The suite also takes a network's probabilities, such as those that `predict` stores: any map that is mostly above 0, or
that has a volume for each class. It draws up to five candidates from them. It starts at the highest peak. A candidate
is the connected region round a peak whose values are above 0.4 of the peak's. One of 10 voxels or fewer, or one that
touches an earlier one, is dropped.

The scores:
- `ap`: average precision over lesions. Candidates are matched to lesions one to one, at an IoU of 0.1 or more. A spare
  candidate with that overlap is ignored.
- `auroc`: over cases, by each map's highest confidence.
- `picai_score`: the mean of the two.
- `tpr@0.125` to `tpr@8`: the best sensitivity at no more than that many false positives a case. As in picai_eval, the
  lowest confidence is left out when every lesion is found.

A missing or unreadable map finds nothing, and gets the worst possible rank in the AUROC.
"""

from typing import Any

import numpy as np
import polars as pl

from volgrid.answers import Status
from volgrid.errors import InputError, VolgridError
from volgrid.metrics.detection import COLUMNS
from volgrid.metrics.masks.lesions import lesion_candidates, match_candidates
from volgrid.metrics.masks.scores import label_array
from volgrid.scoring.suite import Batch
from volgrid.scoring.volume_pairs import ABOUT, Loaded, Pair

MAP_COLUMNS: dict[str, Any] = ABOUT | COLUMNS


def score_map(pair: Pair, may_resample: bool) -> Batch:
    return Batch(pl.DataFrame([_row(pair, may_resample)], MAP_COLUMNS))


def _row(pair: Pair, may_resample: bool) -> dict[str, Any]:
    try:
        truth = pair.load(pair.truth)
        lesions = label_array(truth.voxels, pair.truth)
    except VolgridError as error:
        return pair.about(None, error)

    def matched(confidences: Any, read: bool = True) -> dict[str, Any]:
        found = match_candidates(lesions, confidences)
        return dict(zip(COLUMNS, (*found, float(confidences.max()) if read else None), strict=True))

    def failed(status: Status, error: VolgridError | None = None) -> dict[str, Any]:
        return pair.about(status, error) | matched(np.zeros_like(lesions), read=False)

    if pair.predicted is None:
        return failed(Status.NO_ANSWER)
    try:
        given = _confidences(pair, pair.predicted)
        confidences = pair.onto_reference(given, truth, may_resample)
    except VolgridError as error:
        return failed(Status.UNREADABLE, error)
    try:
        return pair.about(Status.READ, notes=truth.notes + given.notes) | matched(confidences)
    except InputError as error:
        return failed(Status.UNREADABLE, InputError(f"{pair.predicted}: {error}"))


def _confidences(pair: Pair, source: str) -> Loaded:
    loaded = pair.load(source, mask=False)
    values = loaded.voxels.reshape(-1, *loaded.grid.shape).astype(np.float32, copy=False)
    if bad := np.count_nonzero(~((values >= 0) & (values < np.inf))):
        raise InputError(f"{source} has {bad:,} voxels that are NaN, infinite or negative. A confidence is 0 or more.")
    if len(values) == 1 and np.count_nonzero(values) <= values.size / 2:
        return loaded._replace(voxels=values[0])
    if values.max() > 1.001:
        raise InputError(f"{source} has values above 1 and few zeros. Give a detection map, or probabilities.")
    classes = len(values) > 1 and np.allclose(values.sum(axis=0), 1, atol=0.01)
    return loaded._replace(voxels=lesion_candidates(values[1:].sum(axis=0) if classes else values.max(axis=0)))
