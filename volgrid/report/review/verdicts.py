"""The verdicts on a run's items, and when a new one is taken."""

import threading
from datetime import UTC, datetime

import msgspec

from volgrid.errors import InputError
from volgrid.formats.journal import Journal
from volgrid.report.runs.items import RunItems
from volgrid.runs.reviews import Review

Standing = tuple[bool | None, str | None, str | None]
"""An item's `correct`, `error_type` and `note`."""


class ReviewRequest(msgspec.Struct, forbid_unknown_fields=True):
    """`correct` is None to take a verdict back. `replaces` is what the page took the item's standing to be.

    `answer_mark` is of the answer that the person saw, and `change` is an id that a request keeps when it is repeated.
    """

    item_id: str
    correct: bool | None
    error_type: str | None = None
    note: str | None = None
    replaces: Standing | None = None
    answer_mark: str | None = None
    change: str | None = None


class VerdictLog:
    """It covers all of a run's items, listed or not, since a browser may hold unsaved verdicts on any of them."""

    def __init__(self, items: RunItems, journal: Journal) -> None:
        self._items = items
        self._journal = journal
        self._lock = threading.Lock()
        self._latest = items.standing(journal.records)
        self._changed_rows = list(self._latest)  # in the order of their changes, so that a page can ask what is new
        self._taken_changes: set[str] = set()

    def verdicts(self) -> dict[int, Review]:
        """By row: those that the next scoring would apply."""
        with self._lock:
            return {row: review for row, review in self._latest.items() if review.correct is not None}

    def changes_since(self, count: int) -> tuple[int, list[Review]]:
        """The number of changes so far, and what stands on each item that changed after the first `count`."""
        with self._lock:
            rows = dict.fromkeys(self._changed_rows[count:])
            return len(self._changed_rows), [self._latest[row] for row in rows]

    def record(self, request: ReviewRequest) -> Review:
        """What now stands, which is on the disk. A verdict does not replace one that its page had not seen."""
        row = self._items.rows.get(request.item_id)
        if row is None:
            raise InputError(f"The run has no item {request.item_id!r}. Load the page again.")
        review = self._checked_review(request, row)
        with self._lock:
            held = self._latest.get(row, Review(request.item_id, None))
            standing = (held.correct, held.error_type, held.note or None)
            unseen = request.replaces is not None and request.replaces != standing
            repeated = request.change in self._taken_changes
            if unseen or repeated:
                return held
            self._journal.add(review)
            if request.change:
                self._taken_changes.add(request.change)
            self._latest[row] = review
            self._changed_rows.append(row)
        return review

    def _checked_review(self, request: ReviewRequest, row: int) -> Review:
        error_types = self._items.suite.error_types if request.correct is False else ()
        if request.error_type is not None and request.error_type not in error_types:
            raise InputError(f"{request.error_type!r} is not an error type for this verdict. Leave it out.")
        mark = self._items.mark(row)
        if request.answer_mark not in (None, mark):
            raise InputError("The run has been scored again with another answer. Judge that one.")
        time = datetime.now(UTC).isoformat(timespec="seconds")
        return Review(request.item_id, request.correct, mark, request.error_type, request.note or None, time)
