"""What became of each case."""

from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from volgrid.errors import VolgridError

_MOST_LISTED = 10


class CaseStatus(StrEnum):
    WRITTEN = "written"
    UNCHANGED = "unchanged"
    KEPT = "kept, as a person has corrected it"
    FAILED = "failed"


class CaseOutcome(NamedTuple):
    """`name` is a key of the store, or a case's name among files. `message` says why it failed.

    `network_seconds` is the model's time since the outcome before, and `total` the number of cases in the run.
    `notes` are what ingest would say of the case's files, and what the model's preprocessing says of the case.
    """

    name: str
    status: CaseStatus
    message: str = ""
    network_seconds: float = 0.0
    total: int = 0
    notes: tuple[str, ...] = ()


ReportOutcome = Callable[[CaseOutcome], None]


class PredictionError(VolgridError):
    """Some cases failed, and the others are done. `failures` has a message for each, by name."""

    def __init__(self, failures: Mapping[str, str], total: int) -> None:
        super().__init__(failures, total)
        self.failures, self.total = dict(failures), total

    def __str__(self) -> str:
        lines = [f"{name}: {message}" for name, message in self.failures.items()]
        heading = f"{len(lines):,} of {self.total:,} results were not made."
        return "\n".join([heading, *lines[:_MOST_LISTED]])


def require_no_failure(outcomes: Sequence[CaseOutcome]) -> None:
    """Of a run that has ended."""
    if failures := {one.name: one.message for one in outcomes if one.status is CaseStatus.FAILED}:
        raise PredictionError(failures, len(outcomes))


def failure_message(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return "memory ran out. Use a larger machine, or leave out the probabilities."
    return str(error) if isinstance(error, VolgridError | OSError) else repr(error)
