"""Frozen values that say where things are. Nothing here reads or writes a file."""

from volgrid.geometry.boxes import Boxes
from volgrid.geometry.grid import Grid
from volgrid.geometry.orders import from_monai, from_nndetection, to_monai, to_nndetection
from volgrid.geometry.view import View
from volgrid.geometry.window import Window

__all__ = ["Boxes", "Grid", "View", "Window", "from_monai", "from_nndetection", "to_monai", "to_nndetection"]
