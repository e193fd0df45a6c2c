"""Store, render and score 3D medical scans. The public names load on first use, so importing costs nothing."""

import lazy_loader

__version__ = "0.1.0"

_NAMES = {
    "errors": ["DamageError", "InputError", "VolgridError"],
    "failures": ["FailedCasesError"],
    "geometry": ["Boxes", "Grid", "View"],
    "geometry.labels": ["Labels"],
    "geometry.resampling": ["resample"],
    "store": ["create", "open"],
    "survey": ["describe"],
    "answers": ["Dialect", "parse_boxes"],
    "metrics.boxes.overlap": ["box_diou", "box_giou", "box_iou", "nms"],
    "geometry.tracking": ["track"],
    "metrics.boxes.vscore": ["v_score"],
    "runs": ["open_run"],
    "runs.comparison": ["compare"],
    "suites.asking": ["ask"],
    "suites.scoring": ["score"],
    "chat": ["LocalModel", "Server"],
}
_PACKAGES = (
    "answers", "data", "geometry", "ingest", "metrics", "render", "report", "rewards", "runs", "store", "suites",
    "supervision",
)  # fmt: skip

__getattr__, __dir__, _ = lazy_loader.attach(__name__, _PACKAGES, _NAMES)
__all__ = sorted(name for names in _NAMES.values() for name in names)
