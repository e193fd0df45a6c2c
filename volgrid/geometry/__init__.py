"""Frozen values that say where things are. Nothing here reads or writes a file."""

from volgrid.geometry.boxes import Boxes
from volgrid.geometry.grid import Grid

__all__ = ["Boxes", "Grid"]
