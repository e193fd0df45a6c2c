"""Frames and arrays from scans. This needs only NumPy and numba; torch and Pillow load where they are used."""

from volgrid.render.arrays import volume
from volgrid.render.batches import resident, stream, tensors
from volgrid.render.frame_files import png, write
from volgrid.render.overlay import draw_boxes
from volgrid.render.pictures import frames
from volgrid.render.presets import PRESETS, preset
from volgrid.render.volume_presets import VOLUME_PRESETS, VolumePreset

__all__ = [
    "PRESETS", "VOLUME_PRESETS", "VolumePreset", "draw_boxes", "frames", "png", "preset", "resident", "stream",
    "tensors", "volume", "write",
]  # fmt: skip
