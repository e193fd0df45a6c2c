"""What a benchmark must provide."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from volgrid.asking.askable import Askable
from volgrid.asking.item_subset import NAMING_COLUMNS
from volgrid.asking.scan_finder import ScanFinder
from volgrid.asking.turns import Evidence, Inquiry
from volgrid.asking.wording import Wording
from volgrid.errors import InputError
from volgrid.geometry import View
from volgrid.metrics.scores import Score
from volgrid.scoring.options import Flag, NoOptions, flag_text, flags_of
from volgrid.store import Store
from volgrid.store import open as open_store
from volgrid.store.listing import preloaded
from volgrid.store.subset import Subset

if TYPE_CHECKING:
    from volgrid.asking.judge import Judge
    from volgrid.metrics.boxes.evaluation import Tally


@dataclass(frozen=True)
class Request:
    """What to score and how: the arguments of `volgrid.score` that mean the same for every suite.

    `options` is a value of the suite's own `options` type. `asked` is the settings that `ask` recorded, if any.
    """

    answers: Path
    truth: Path | None = None
    protocol: str | None = None
    store: str | None = None
    subset: Subset = field(default_factory=Subset)
    model: str | None = None
    by: tuple[str, ...] = ()
    resample_by: str | None = None
    judge: "Judge | None" = None
    wording: Wording = field(default_factory=Wording)
    asked: Mapping[str, Any] = field(default_factory=dict)
    options: Any = field(default_factory=NoOptions)

    @cached_property
    def opened_store(self) -> Store:
        """The `store`, for reading. On slow storage its records are in memory."""
        return preloaded(open_store(str(self.store)))

    @property
    def grouped_by(self) -> list[str]:
        return [*self.by, self.resample_by] if self.resample_by else [*self.by]

    @property
    def columns_wanted(self) -> list[str]:
        """Those of the items that a suite must read if they are there: to group by, and to select by."""
        return [*self.grouped_by, *NAMING_COLUMNS] if self.subset else self.grouped_by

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

    `counts` are of things worth telling, such as clipped boxes.
    """

    items: pl.DataFrame
    counts: Counter[str] = field(default_factory=Counter)
    boxes: pl.DataFrame | None = None
    tally: "Tally | None" = None

    def extend(self, graded: "Batch") -> None:
        """Takes in the same items, after more of them were graded."""
        self.items = graded.items
        self.counts.update(graded.counts)
        if graded.boxes is not None:
            self.boxes = graded.boxes if self.boxes is None else pl.concat([self.boxes, graded.boxes])
        self.tally = added_tally(self.tally, graded.tally)


def added_tally(total: "Tally | None", more: "Tally | None") -> "Tally | None":
    """`total` is changed in place, if there is one."""
    if total and more:
        total.add(more)
    return total or more


@dataclass(slots=True)
class Grading:
    """How a file is graded. `jobs` may run on threads or, pickled, on a cluster.

    `finish` then gets each batch's items and counts in this process, with people's verdicts joined, for the work
    that needs the judge or a model. Intervals resample the values of the column `resample_by`. `settings` and `notes`
    record what was decided. `gather` turns the jobs' batches into the run's, where one depends on the others.
    """

    protocol: str
    model: str
    jobs: Iterable[Callable[[], Batch]]
    resample_by: str = "item_id"
    settings: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    finish: Callable[[pl.DataFrame, Counter[str]], pl.DataFrame] | None = None
    gather: Callable[[Iterable[Batch]], Iterable[Batch]] = iter
    figures: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Entries that `gather` adds to the summary's parts, such as "scores", where no column of the items has them."""


class Suite(Askable):
    """A benchmark: what it declares, and `grade`. One whose items are a table is quicker to write as an `ItemSuite`."""

    options: type = NoOptions
    """A frozen dataclass of the arguments of `volgrid.score` that are its own. A field made by `flag` is a flag."""
    takes: Sequence[str] = ()
    """Which of `judge`, `store`, `subset` (--subjects and --where) and `volumes` it uses."""
    scores: Mapping[str, Score] | Sequence[str] = ()
    """The columns of its items that are scores, with how each is shown or by name alone."""
    headline: Sequence[str] = ()
    """The scores that rank runs."""
    closed_score = "correct"
    """The score of its closed questions, whose control is the commonest of their `right_answers`."""
    listed_by: Sequence[str] = ()
    """A report lists an item by the first of these, and then of the headline scores, that the item has."""
    breakdowns: Sequence[str] = ()
    """The columns that the scores are always broken down by."""
    reads_tables = True
    """Its inputs are tables or JSON files, which tell their suite and are hashed. If not, they are left to `grade`."""
    error_types: Sequence[str] = ()
    """What a reviewer may call a wrong answer."""
    shows_scan = False
    """Each item is about the frames of one scan, which a report finds with `view`."""
    shows_masks = False
    """Each item has a `reference_volume` and a `predicted_volume`, and perhaps the `label` and `value` it is about."""

    @property
    def flags(self) -> dict[str, Flag]:
        return flags_of(self.options)

    def recognises(self, columns: frozenset[str]) -> bool:
        """Whether a file of answers or items with these columns or keys is this benchmark's."""
        return False

    def grade(self, request: Request, scratch: Path) -> Grading:
        """Check the request and plan the work. `scratch` is a folder that lasts until the run is written."""
        raise NotImplementedError

    def labels(self, columns: Collection[str]) -> dict[str, Score]:
        """The scores among the items' columns. Override it where they depend on the data, as with one per organ."""
        declared = self.scores
        if not isinstance(declared, Mapping):
            declared = {name: Score.named(name) for name in declared}
        return {name: score for name, score in declared.items() if name in columns or score.pooled}

    def right_answers(self, columns: Collection[str]) -> list[pl.Expr]:
        """A scored item's right answer as a list of choices, in each form that a blind model could repeat, such as
        an option's text and its letter. The first is null for a question that is not closed.
        """
        for name in ("correct_answer", "reference"):
            if name in columns:
                return [pl.concat_list(pl.col(name).cast(pl.String).str.to_lowercase())]
        return []

    def view(self, item: Mapping[str, Any], key: str, scans: ScanFinder) -> View:
        """How the scan `key` was shown for a scored item that has no saved view."""
        return scans.view(key)

    def evidence(self, item: Mapping[str, Any], inquiry: Inquiry) -> Sequence[Evidence]:
        """Where a scored item's pictures are, if `ask` did not record that. They need not be read."""
        return ()

    def explain(self, item: Mapping[str, Any]) -> str | None:
        """A sentence on why a scored item lost marks, where its status, boxes and answer do not say."""
        return None

    def verdict_counts(self, item: Mapping[str, Any]) -> bool:
        """Whether a person's verdict on a scored item changes a score."""
        return "correct" in item

    def summarise(self, request: Request, items: pl.LazyFrame, summary: dict[str, Any]) -> None:
        """Add the benchmark's own figures, `tables` and `notes` to a summary that already has the common ones."""

    def worksheets(self, items: pl.LazyFrame) -> dict[str, pl.DataFrame]:
        """Tables for people to fill in, by the name of the CSV file that each becomes in the run."""
        return {}


def refuse_unused(suite: Suite, **arguments: object) -> None:
    """An argument that would change nothing is a mistake worth hearing of."""
    used = {*suite.takes, *(one.name for one in fields(suite.options))}
    for name, value in arguments.items():
        if value and name not in used:
            text = "--subjects and --where" if name == "subset" else flag_text(name)
            own = ", ".join(flag.text for flag in suite.flags.values())
            advice = f" Its own options are {own}." if own else ""
            raise InputError(f"The {suite.name} suite has no use for {text}. Leave it out.{advice}")


def refuse_other_protocol(request: Request, only: str) -> None:
    if request.protocol not in (None, only):
        raise InputError(f"This suite has only the {only} protocol. Leave --protocol out.")
