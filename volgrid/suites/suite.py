"""What a benchmark must provide."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from volgrid.answers import Dialect
from volgrid.errors import InputError
from volgrid.suites.showing import Inquiry, Turn
from volgrid.suites.wording import Wording

if TYPE_CHECKING:
    from volgrid.chat.judge import Judge
    from volgrid.metrics.evaluation import Tally

PUBLISHED, CORRECTED = "published", "corrected"


def checked_protocol(name: str | None) -> str | None:
    if name is not None and (name := name.strip().casefold()) not in (PUBLISHED, CORRECTED):
        raise InputError(f"There is no protocol {name!r}. Choose {PUBLISHED} or {CORRECTED}.")
    return name


@dataclass(frozen=True, slots=True)
class Request:
    """What to score and how: the arguments of `volgrid.score`. `asked` is the settings that `ask` recorded, if any."""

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
    judge: "Judge | None" = None
    wording: Wording = field(default_factory=Wording)
    text: bool = False
    bert_model: str | None = None
    step_labels: Path | None = None
    asked: Mapping[str, Any] = field(default_factory=dict)

    @property
    def grouped_by(self) -> list[str]:
        return [*self.by, self.resample_by] if self.resample_by else [*self.by]

    def replace(self, **changes: Any) -> "Request":
        return replace(self, **changes)

    @property
    def file_model(self) -> str:
        """The model's name, if the file's content gives none."""
        name = self.answers.name.removesuffix(".gz")
        return Path(name).stem.removesuffix("_inference") or name


@dataclass(slots=True)
class Batch:
    """Items: `item_id`, `status`, a column per score, and whatever describes them.

    Every batch of a run has the same columns. `counts` are of things worth telling, such as clipped boxes.
    """

    items: pl.DataFrame
    counts: Counter[str] = field(default_factory=Counter)
    boxes: pl.DataFrame | None = None
    tally: "Tally | None" = None


@dataclass(slots=True)
class Grading:
    """How a file is graded. `jobs` may run on threads or, pickled, on a cluster.

    `finish` then gets each batch's items and counts in this process, with people's verdicts joined, for the work
    that needs the judge or a model. `scores` and `breakdowns` name columns of the items, and `headline` the scores
    that rank runs. Intervals resample the values of `resample_by`. `settings` and `notes` record what was decided.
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
    finish: Callable[[pl.DataFrame, Counter[str]], pl.DataFrame] | None = None


class Suite(ABC):
    """A benchmark. One whose items are a table is quicker to write as an `ItemSuite`."""

    name: str
    prompts: Mapping[str, str] = {}
    """Its texts for the model and the judge by name, with `$placeholders`. Users may replace them."""
    ablations: Sequence[str] = ()
    takes: Sequence[str] = ()
    """The arguments of `score` and `ask` that it uses, of those that only some suites do."""

    @abstractmethod
    def recognises(self, fields: frozenset[str]) -> bool:
        """Whether a file of answers or items with these columns or keys is this benchmark's."""

    @abstractmethod
    def grade(self, request: Request, scratch: Path) -> Grading:
        """Check the request and plan the work. `scratch` is a folder that lasts until the run is written."""

    def summarise(self, request: Request, items: pl.LazyFrame, summary: dict[str, Any]) -> None:  # noqa: B027
        """Add the benchmark's own figures, `tables` and `notes` to a summary that already has the common ones."""

    def worksheets(self, items: pl.LazyFrame) -> dict[str, pl.DataFrame]:
        """Tables for people to fill in, by the name of the CSV file that each becomes in the run."""
        return {}

    def questions(self, inquiry: Inquiry) -> Sequence[Any]:
        """The items as values of a type with an `item_id` and no field that a model must not see."""
        raise InputError(f"{inquiry.items} is not the item file of a suite that can be asked. Name one with --suite.")

    def show(self, item: Any, inquiry: Inquiry) -> Iterable[Turn]:
        """What the model is sent for one of `questions`: a turn, or one for each step."""
        raise NotImplementedError

    def export(self, item: Any, inquiry: Inquiry, out: Path) -> Counter[str]:
        """Write an item's evidence under `out`, and count what was written."""
        from volgrid.suites.exporting import export_turns

        return export_turns(item.item_id, self.show(item, inquiry), out)
