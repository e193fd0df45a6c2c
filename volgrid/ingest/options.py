"""Arguments that `ingest` and `predict` share."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from volgrid.errors import InputError
from volgrid.formats.scans.volume import ReadOptions, Trust

Location = str | os.PathLike[str]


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
        are_names = not isinstance(names, str) and all(isinstance(name, str) and name for name in names)
        if not are_names or len(set(names)) < len(names):
            raise InputError(f"channels gives each colour channel its own name, such as T1,FLAIR,T1c; not {names!r}.")


def absolute_paths(given: Location | Iterable[Location] | None) -> list[Path]:
    if given is None:
        return []
    if isinstance(given, str | os.PathLike):
        given = [given]
    return [Path(os.path.abspath(Path(path).expanduser())) for path in given]  # noqa: PTH100 - links keep their names
