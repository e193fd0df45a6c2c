"""Scores that treat a lesion as one thing across frames."""

import numpy as np
from numpy.typing import NDArray

from volgrid.geometry.boxes import Boxes
from volgrid.geometry.tracking import track, track_boxes
from volgrid.metrics.boxes.pairing import PairedSide, Pairing, label_numbers
from volgrid.metrics.boxes.vscore import v_score
from volgrid.metrics.scores import TRACK_SCORES
from volgrid_kernels.arrays import Ragged
from volgrid_kernels.tubes import match_tracks


def volume_scores(pairing: Pairing, by_label: bool, gap: int) -> dict[str, NDArray[np.float64]]:
    """Per item, for 2D boxes whose `item` is their item's position. NaN where the reference has no frames."""
    sides = pairing.truth, pairing.predicted
    labels = label_numbers(*(side.boxes for side in sides))[1] if by_label else (None, None)
    flat = [
        Boxes(side.boxes.corners, side.boxes.item, side.boxes.frame, label, score)
        for side, label, score in zip(sides, labels, (None, pairing.predicted.boxes.score), strict=True)
    ]
    tracks = [track(boxes, gap) for boxes in flat]
    (truth, truth_tracks), (predicted, predicted_tracks) = map(_sorted, sides, tracks)
    scores = np.empty((len(pairing.items), 2))

    def score_block(truth_part: Ragged, predicted_part: Ragged, part: slice) -> None:
        truth_part = truth_part._replace(corners=truth.corners, key=truth.key)
        predicted_part = predicted_part._replace(corners=predicted.corners, key=predicted.key)
        match_tracks(truth_part, truth_tracks, predicted_part, predicted_tracks, scores[part])

    pairing.in_blocks(score_block)
    truth_3d, predicted_3d = map(track_boxes, flat, tracks)
    by_box = v_score(truth_3d, predicted_3d, np.arange(len(pairing.items)), by_label=by_label)
    framed = np.bincount(np.asarray(flat[0].item), flat[0].frame > 0, len(pairing.items)) > 0
    columns = scores[:, 0], by_box, scores[:, 1]
    return {name: np.where(framed, column, np.nan) for name, column in zip(TRACK_SCORES, columns, strict=True)}


def _sorted(side: PairedSide, tracks: NDArray[np.int64]) -> tuple[Ragged, NDArray[np.int64]]:
    order = np.lexsort((tracks, side.ragged.key, np.asarray(side.boxes.item)))
    return side.ragged._replace(corners=side.ragged.corners[order], key=side.ragged.key[order]), tracks[order]
