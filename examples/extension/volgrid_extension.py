"""Adds a scan format, a mask score, a suite and an intensity step to volgrid; see docs/extending.md.

pip install examples/extension
"""

import struct
from dataclasses import dataclass

import msgspec
import numpy as np
import polars as pl

from volgrid import Grid
from volgrid.formats import ScanFile, ScanFormat, Volume
from volgrid.metrics import MaskPair, MaskScore
from volgrid.suites import ItemSuite, Prompt, Turn, flag


def read_cube(file: ScanFile) -> Volume:
    """Three lengths and three spacings in mm, as (slice, row, column), and then 16-bit voxels."""
    with file.path.open("rb") as stream:
        shape = struct.unpack("<3I", stream.read(12))
        spacing = struct.unpack("<3f", stream.read(12))
        file.check_size(shape, "<i2")
        voxels = np.fromfile(stream, "<i2", count=np.prod(shape)).reshape(shape)
    return Volume(voxels, Grid.unoriented(shape, spacing))


def sensitivity(pair: MaskPair) -> float:
    return pair.shared_voxels / pair.truth_voxels


class DiameterItem(msgspec.Struct):
    """All that a prompt may use."""

    item_id: str
    image: str


@dataclass(frozen=True)
class DiameterOptions:
    slack_mm: float = flag(1.0, "How far a diameter may be off.", "MM", float)


class Diameters(ItemSuite):
    name = "diameters"
    fields = ("image", "diameter_mm")
    shown = DiameterItem
    options = DiameterOptions

    def show(self, item, inquiry):
        evidence = inquiry.image(item.image)
        yield Turn(Prompt("", (*evidence.pictures, "How many millimetres wide is the lesion?")), [evidence])

    def mark(self, items, request, counts):
        said = pl.col("text").str.extract(r"(\d+(?:\.\d+)?)").cast(pl.Float64)
        error = (said - pl.col("diameter_mm").cast(pl.Float64)).abs()
        return items.with_columns(
            correct=(error <= request.options.slack_mm).fill_null(False),
            status=pl.coalesce("status", pl.when(said.is_null()).then(pl.lit("unreadable"))),
        )


class Offset:
    """An intensity step needs no entry point: `Augment(steps=[Offset()])`."""

    name = "offset"

    def __call__(self, volume, rng):
        return volume + rng.uniform(-0.1, 0.1)


CUBE = ScanFormat("Cube", [".cube"], read_cube)
SENSITIVITY = MaskScore("sensitivity", "Sensitivity", sensitivity, worst=0.0)
DIAMETERS = Diameters()
