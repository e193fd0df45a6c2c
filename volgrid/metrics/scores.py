"""How a score is named and shown, and the box scores, apart from the kernels that compute them."""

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
    """Not a mean over items: one of `volgrid.metrics.detection`'s, taken over all the items' findings."""

    @classmethod
    def named(cls, name: str) -> "Score":
        """For a score that is declared by its name alone."""
        return COMMON_SCORES.get(name) or cls(name.replace("_", " ").capitalize(), right_or_wrong=True)

    @property
    def heading(self) -> str:
        return f"{self.title} {self.unit}".strip()


THRESHOLDS = (0.1, 0.25, 0.5)
VOLUME_SCORES = ("v_score_track", "v_score_3d", "frame_range_iou")
BOX_SCORES = {
    "v_score": Score("V-Score"),
    "v_f1": Score("V-F1"),
    **dict(zip(VOLUME_SCORES, map(Score, ("V-Score by track", "V-Score by 3D box", "Frame-range IoU")), strict=True)),
    **{
        f"{name.lower()}@{level}": Score(f"{name}@{level}", minor=True)
        for level in THRESHOLDS
        for name in ("Precision", "Recall", "F1")
    },
}
COMMON_SCORES = BOX_SCORES | {"correct": Score("Accuracy")}


def box_scores(volume: bool) -> list[str]:
    return [name for name in BOX_SCORES if volume or name not in VOLUME_SCORES]
