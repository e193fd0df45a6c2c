"""The names of the box scores, apart from the kernels that compute them."""

THRESHOLDS = (0.1, 0.25, 0.5)
VOLUME_SCORES = ("v_score_track", "v_score_3d", "frame_range_iou")


def box_scores(volume: bool) -> tuple[str, ...]:
    detection = (f"{name}@{level}" for level in THRESHOLDS for name in ("precision", "recall", "f1"))
    return "v_score", "v_f1", *(VOLUME_SCORES if volume else ()), *detection
