"""The keywords of `ingest` that belong together."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from volgrid.errors import InputError
from volgrid.formats.scans.volume import ReadOptions, Trust

Location = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Labelling:
    """What the files are, and where the scans' findings come from."""

    kind: str | None = None
    mask_of: str | None = None
    names: Mapping[int, str] | None = None
    annotations: Location | Sequence[Location] | None = None
    coordinates: str | None = None
    box_set: str | None = None
    coco: Location | None = None
    boxes_from: str | Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Placing:
    """How scans get their grids, and are aligned."""

    register: bool = False
    reference: str | None = None
    transforms: Mapping[str, Location] | None = None
    even_slices: bool = False
    copy_grid: bool = False


@dataclass(frozen=True, kw_only=True)
class ReadingKeywords:
    """What files cannot say themselves. `spacing` is in mm, as (slice, row, column)."""

    spacing: tuple[float, ...] | None = None
    trust: Trust | None = None
    channels: Sequence[str] = ()
    separate_pictures: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "spacing", ReadOptions.of(self.spacing, self.trust).spacing)
        names = self.channels
        if (
            isinstance(names, str)
            or not all(isinstance(name, str) and name for name in names)
            or len(set(names)) < len(names)
        ):
            raise InputError(f"channels gives each colour channel its own name, such as T1,FLAIR,T1c; not {names!r}.")
