"""Lets one bad case fail alone, where a command takes many."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar, cast

from volgrid.disk import is_out_of_room
from volgrid.errors import MissingExtraError, VolgridError

_MOST_LISTED = 10
_Result = TypeVar("_Result")


class FailedCasesError(VolgridError):
    """Some cases failed, and the others are done. `failures` has a message for each, which begins with its name.

    `result` is what the function would have returned, and tells of the cases that were done.
    """

    def __init__(self, failures: Sequence[str], result: object = None) -> None:
        super().__init__(failures, result)
        self.failures, self.result = list(failures), result

    def __str__(self) -> str:
        return "\n".join(["Some cases failed, and any others are done.", *self.failures[:_MOST_LISTED]])


class Failures:
    """The error of each case that has failed, by the case's name."""

    def __init__(self) -> None:
        self.errors: dict[str, Exception] = {}

    @contextmanager
    def case(self, name: str) -> Iterator[None]:
        """An error in the block is noted, and ends only the block. One that every case would meet ends them all."""
        try:
            yield
        except (VolgridError, OSError) as error:
            if isinstance(error, MissingExtraError) or is_out_of_room(error):
                raise
            self.errors.setdefault(name, error.with_traceback(None))  # its frames may hold a whole scan

    @property
    def messages(self) -> list[str]:
        """Each begins with its case's name."""
        return [f"{name}: {str(error).removeprefix(f'{name}: ')}" for name, error in self.errors.items()]

    def raise_first(self) -> None:
        """For when no case is left to go on with."""
        for error in self.errors.values():
            raise error

    def raise_all(self, result: object = None) -> None:
        """For when the other cases are done."""
        if self.errors:
            raise FailedCasesError(self.messages, result)


def finishing(work: Callable[[], _Result]) -> tuple[_Result, FailedCasesError | None]:
    """Its result, whether or not some cases failed, and the error to raise once that has been shown."""
    try:
        return work(), None
    except FailedCasesError as error:
        return cast(_Result, error.result), error
