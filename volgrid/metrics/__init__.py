"""Scores and statistics. Names load on first use, so that a reward function does not import what a report needs."""

import lazy_loader

_NAMES = {
    "boxes.accumulator": ["Accumulator"],
    "masks.change": ["Change", "lesion_changes"],
    "boxes.evaluation": ["Evaluation", "evaluate"],
    "masks.boxes": ["mask_boxes", "mask_tracks"],
    "boxes.overlap": ["box_diou", "box_giou", "box_iou", "nms"],
    "masks.declarations": ["MaskBasis", "MaskScore"],
    "masks.pairs": ["MaskPair"],
    "masks.surfaces": ["Distances", "SurfaceDistances"],
    "masks.scores": ["mask_scores"],
    "boxes.tracks": ["frame_boxes", "frame_ranges", "sizes_mm", "track", "track_boxes"],
    "boxes.vscore": ["v_f1", "v_score"],
}

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submod_attrs=_NAMES)
