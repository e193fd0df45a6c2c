"""Frames from scans. Importing this needs only NumPy and numba; torch and Pillow load where they are used."""

from volgrid.render.batches import resident, stream, tensors
from volgrid.render.files import png, write
from volgrid.render.overlay import draw_boxes
from volgrid.render.pictures import frames
from volgrid.render.presets import PRESETS, preset

__all__ = ["PRESETS", "draw_boxes", "frames", "png", "preset", "resident", "stream", "tensors", "write"]
