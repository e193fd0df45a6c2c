"""Datasets over a store, and prediction; see docs/training.md. Each name loads on first use."""

from pkgutil import resolve_name
from typing import Any

from volgrid.errors import needing_extra

_NAMES = {
    "data.augment": ["Augment", "IntensityStep"],
    "data.cohort": ["Selection"],
    "data.device": ["warp_batch"],
    "data.findings": ["FindingDataset"],
    "data.frames": ["FrameDataset", "PresetDataset"],
    "data.patches": ["PatchDataset"],
    "data.recipe": ["Recipe"],
    "data.samplers": ["GridSampler", "RandomSampler", "SampledSession", "Sampler"],
    "data.splits": ["split_subjects"],
    "data.targets": ["detection_targets"],
    "data.volumes": ["SeriesDataset", "VolumeDataset"],
    "data.workers.batching": ["collate"],
    "data.workers.epochs": ["EpochSampler"],
    "interop.monai": ["FollowBoxesd", "StoreReader"],
    "lesions.thresholds": ["pick_thresholds"],
    "predict.folders": ["load_model", "save_model"],
    "predict.outcomes": ["PredictionError"],
    "predict.run": ["predict"],
    "store.box_sets": ["Thresholds"],
}
_HOME = {name: f"volgrid.{module}:{name}" for module, names in _NAMES.items() for name in names}

__all__ = sorted(_HOME)


def __getattr__(name: str) -> Any:
    """lazy_loader cannot serve here: it finds names only below their package, and names no missing extra."""
    if name not in _HOME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with needing_extra("torch"):
        return resolve_name(_HOME[name])


def __dir__() -> list[str]:
    return __all__
