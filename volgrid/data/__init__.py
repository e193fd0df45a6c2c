"""Datasets over a store, for a stock `DataLoader`; see docs/training.md. Each name loads on first use."""

from importlib import import_module
from typing import Any

from volgrid.errors import require

_NAMES = {
    "augment": ["Augment"],
    "batching": ["collate"],
    "deferred": ["warp_batch"],
    "frames": ["FrameDataset"],
    "monai_boxes": ["FollowBoxesd"],
    "monai_reader": ["StoreReader"],
    "order": ["EpochSampler"],
    "patches": ["PatchDataset"],
    "prediction": ["predict"],
    "splits": ["split_subjects"],
    "volumes": ["SeriesDataset", "VolumeDataset"],
}
_HOME = {name: module for module, names in _NAMES.items() for name in names}

__all__ = sorted(_HOME)


def __getattr__(name: str) -> Any:
    if name not in _HOME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if _HOME[name] not in ("augment", "splits"):
        require("monai" if _HOME[name].startswith("monai") else "torch", "torch")
    return getattr(import_module(f"{__name__}.{_HOME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
