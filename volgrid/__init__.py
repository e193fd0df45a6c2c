"""Store, render and score 3D medical scans. The public names load on first use, so importing costs nothing."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_NAMES = {
    "errors": ["DamageError", "InputError", "VolgridError"],
    "geometry": ["Boxes", "Grid", "View"],
    "geometry.labels": ["Labels"],
    "geometry.resampling": ["resample"],
    "store": ["create", "open"],
    "survey": ["describe"],
    "answers": ["Dialect", "parse_boxes"],
    "metrics.boxes.overlap": ["box_diou", "box_giou", "box_iou", "nms"],
    "metrics.boxes.tracking": ["track"],
    "metrics.boxes.vscore": ["v_score"],
    "runs": ["open_run"],
    "runs.comparison": ["compare"],
    "suites.asking": ["ask"],
    "suites.scoring": ["score"],
    "chat": ["LocalModel", "Server"],
}
_HOME = {name: module for module, names in _NAMES.items() for name in names}
_PACKAGES = (
    "answers", "data", "geometry", "ingest", "metrics", "render", "report", "rewards", "runs", "store", "suites",
    "supervision",
)  # fmt: skip

__all__ = sorted(_HOME)


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f"volgrid.{name}")
    if name not in _HOME:
        raise AttributeError(f"module 'volgrid' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"volgrid.{_HOME[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, *_PACKAGES]
