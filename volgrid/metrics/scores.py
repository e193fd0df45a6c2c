"""How a score is named and shown, and the box scores, apart from the kernels that compute them."""

from itertools import product
from typing import NamedTuple


class Score(NamedTuple):
    """With the unit "%", a score is a fraction in files and a percentage on screen. Other units are shown as stored."""

    title: str
    unit: str = "%"
    lower_is_better: bool = False
    right_or_wrong: bool = False
    """Runs are compared by McNemar's test where every value is 0 or 1. A Boolean column always is."""
    minor: bool = False
    """Left out of the short tables."""
    pooled: bool = False
    """Not a mean over items, but taken over all the items' findings, as AP and FROC are."""

    @classmethod
    def named(cls, name: str) -> "Score":
        """For a score that is declared by its name alone."""
        return COMMON_SCORES.get(name) or cls(name.replace("_", " ").capitalize(), right_or_wrong=True)

    @property
    def heading(self) -> str:
        return f"{self.title} {self.unit}".strip()


THRESHOLDS = (0.1, 0.25, 0.5)
COCO_RANGE = "0.5:0.95"
FROC_RATES = (0.125, 0.25, 0.5, 1, 2, 4, 8)  # false positives per scan, as in LUNA16
TRACK_SCORES = ("v_score_track", "v_score_3d", "frame_range_iou")
BOX_SCORES = {
    "v_score": Score("V-Score"),
    "v_f1": Score("V-F1"),
    **dict(zip(TRACK_SCORES, map(Score, ("V-Score by track", "V-Score by 3D box", "Frame-range IoU")), strict=True)),
    **{
        f"{name.lower()}@{level}": Score(f"{name}@{level}", minor=True)
        for level in THRESHOLDS
        for name in ("Precision", "Recall", "F1")
    },
}
LESION_NAMES = {"v_score": "v_score_3d", "v_f1": "v_f1_3d"} | {
    name: f"lesion_{name}" for name, score in BOX_SCORES.items() if score.minor
}
"""What the scores of boxes are called when those are whole lesions, in a run that may have slices' too."""
LESION_SCORES = {"v_f1_3d": Score("V-F1 by 3D box")} | {
    f"lesion_{name}": Score(f"{score.title} by lesion", minor=True) for name, score in BOX_SCORES.items() if score.minor
}
COMMON_SCORES = BOX_SCORES | {"correct": Score("Accuracy")}


def box_scores(track_scores: bool) -> list[str]:
    return [name for name in BOX_SCORES if track_scores or name not in TRACK_SCORES]


def ranking_scores(*, by_lesion: bool) -> dict[str, Score]:
    """AP and FROC at each IoU. Papers quote 2D boxes at 0.5, and 3D lesions at 0.1 too."""
    prefix, suffix = ("lesion_", " by lesion") if by_lesion else ("", "")
    quoted = (0.1, 0.5) if by_lesion else (0.5, COCO_RANGE)
    titles = {f"ap@{least}": (f"AP@{least}", least in quoted) for least in (*THRESHOLDS, COCO_RANGE)}
    titles |= {f"froc@{least}": (f"FROC@{least}", least in quoted) for least in THRESHOLDS}
    for least, rate in product(THRESHOLDS, FROC_RATES):
        titles[f"sensitivity@{least}/{rate}"] = (f"Sensitivity@{least} at {rate} FP/scan", False)
    return {
        prefix + name: Score(title + suffix, minor=not is_quoted, pooled=True)
        for name, (title, is_quoted) in titles.items()
    }
