"""Datasets over a store, and prediction; see docs/training.md. Each name loads on first use."""

from importlib import import_module
from typing import Any

from volgrid.errors import require

_NAMES = {
    "data.augment": ["Augment"],
    "data.device": ["warp_batch"],
    "data.findings": ["FindingDataset"],
    "data.frames": ["FrameDataset", "PresetDataset"],
    "data.patches": ["PatchDataset"],
    "data.recipe": ["Recipe"],
    "data.splits": ["split_subjects"],
    "data.volumes": ["SeriesDataset", "VolumeDataset"],
    "data.workers.batching": ["collate"],
    "data.workers.epochs": ["EpochSampler"],
    "interop.monai": ["FollowBoxesd", "StoreReader"],
    "predict.saved": ["load_model", "save_model"],
    "predict.sessions": ["predict"],
}
_HOME = {name: module for module, names in _NAMES.items() for name in names}

__all__ = sorted(_HOME)


def __getattr__(name: str) -> Any:
    if name not in _HOME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name not in ("Augment", "Recipe", "split_subjects"):
        require("monai" if _HOME[name] == "interop.monai" else "torch", "torch")
    return getattr(import_module(f"volgrid.{_HOME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
