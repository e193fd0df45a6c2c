"""Store, render and score 3D medical scans. The public names load on first use, so importing costs nothing."""

import lazy_loader

from volgrid import page_makers

__version__ = "0.2.0"

_NAMES = {
    "errors": ["DamageError", "InputError", "VolgridError"],
    "failures": ["FailedCasesError"],
    "geometry": ["Boxes", "Grid", "View"],
    "geometry.labels": ["Labels"],
    "geometry.resampling": ["resample"],
    "store": ["create", "open"],
    "report.cohort": ["describe"],
    "answers": ["Dialect", "parse_boxes"],
    "metrics.boxes.overlap": ["box_diou", "box_giou", "box_iou", "nms"],
    "geometry.tracking": ["track"],
    "metrics.boxes.vscore": ["v_score"],
    "runs": ["open_run"],
    "runs.comparison": ["compare"],
    "ask_and_score": ["ask", "score"],
    "asking": ["LocalModel", "Server"],
}
_PACKAGES = (
    "answers", "data", "geometry", "ingest", "metrics", "render", "report", "rewards", "runs", "store", "suites",
    "supervision",
)  # fmt: skip

__getattr__, __dir__, _ = lazy_loader.attach(__name__, _PACKAGES, _NAMES)
__all__ = sorted(name for names in _NAMES.values() for name in names)

page_makers.provide(
    cohort="volgrid.report.cohort:describe",
    store="volgrid.report.previews:store_html",
    scan="volgrid.report.previews:scan_html",
    run="volgrid.report.previews:run_html",
)
