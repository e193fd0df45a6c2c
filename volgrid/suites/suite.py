"""What a benchmark must provide."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from volgrid.answers import Dialect

if TYPE_CHECKING:
    from volgrid.metrics.evaluation import Tally

PUBLISHED, CORRECTED = "published", "corrected"


@dataclass(frozen=True, slots=True)
class Request:
    """What to score and how: the arguments of `volgrid.score`."""

    answers: Path
    truth: Path | None = None
    protocol: str | None = None
    dialect: Dialect | None = None
    image_size: tuple[float, float] | None = None
    store: str | None = None
    model: str | None = None
    by_label: bool = False
    volume: bool = False
    gap: int = 0
    by: tuple[str, ...] = ()
    resample_by: str | None = None

    @property
    def file_model(self) -> str:
        """The model's name, if the file's content gives none."""
        name = self.answers.name.removesuffix(".gz")
        return Path(name).stem.removesuffix("_inference") or name


@dataclass(slots=True)
class Batch:
    """Graded items: `item_id`, `status`, a column per score, and whatever describes them.

    Every batch of a run has the same columns. `counts` are of things worth telling, such as clipped boxes.
    """

    items: pl.DataFrame
    counts: Counter[str] = field(default_factory=Counter)
    boxes: pl.DataFrame | None = None
    tally: "Tally | None" = None


@dataclass(slots=True)
class Grading:
    """How a file is graded. `jobs` may run on threads or, pickled, on a cluster.

    `scores` and `breakdowns` name columns of the items, and `headline` the scores that rank runs. Intervals
    resample the values of `resample_by`. `settings` and `notes` record what was decided for the user.
    """

    protocol: str
    model: str
    jobs: Iterable[Callable[[], Batch]]
    scores: Sequence[str]
    headline: Sequence[str]
    breakdowns: Sequence[str] = ()
    resample_by: str = "item_id"
    settings: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class Suite(ABC):
    name: str

    @abstractmethod
    def recognises(self, fields: frozenset[str]) -> bool:
        """Whether a file of answers or items with these columns or keys is this benchmark's."""

    @abstractmethod
    def grade(self, request: Request, scratch: Path) -> Grading:
        """Check the request and plan the work. `scratch` is a folder that lasts until the run is written."""

    def summarise(self, request: Request, items: pl.LazyFrame, summary: dict[str, Any]) -> None:  # noqa: B027
        """Add the benchmark's own figures and notes to a summary that already has the common ones."""
