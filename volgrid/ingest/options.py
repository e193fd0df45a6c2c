"""The keywords of `ingest` that belong together."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

Location = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Labelling:
    """What the files are, and where the scans' findings come from."""

    kind: str | None = None
    mask_of: str | None = None
    names: Mapping[int, str] | None = None
    annotations: Location | Sequence[Location] | None = None
    coordinates: str | None = None
    boxes_from: str | Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Placing:
    """How scans get their grids, and are aligned."""

    register: bool = False
    reference: str | None = None
    transforms: Mapping[str, Location] | None = None
    resample: bool = False
    copy_grid: bool = False
