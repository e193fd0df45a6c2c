"""Scores and statistics. Names load on first use, so that a reward function does not import what a report needs."""

from importlib import import_module
from typing import Any

_NAMES = {
    "boxes.accumulator": ["Accumulator"],
    "masks.change": ["Change", "lesion_changes"],
    "boxes.evaluation": ["Evaluation", "evaluate"],
    "masks.boxes": ["mask_boxes", "mask_tracks"],
    "boxes.overlap": ["box_diou", "box_giou", "box_iou", "nms"],
    "masks.scores": ["mask_scores"],
    "boxes.tracking": ["frame_boxes", "frame_ranges", "sizes_mm", "track", "track_boxes"],
    "boxes.vscore": ["v_f1", "v_score"],
}
_HOME = {name: module for module, names in _NAMES.items() for name in names}

__all__ = sorted(_HOME)


def __getattr__(name: str) -> Any:
    if name not in _HOME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
