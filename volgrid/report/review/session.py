"""A run open for review: its page, its items and the verdicts on them."""

import re
import threading
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from typing import Any

import msgspec

from volgrid.errors import InputError
from volgrid.formats.journal import Journal
from volgrid.report.runs.details import details
from volgrid.report.runs.item_page import items_page
from volgrid.report.runs.items import RunItems
from volgrid.report.runs.listing import listings
from volgrid.report.runs.panels import SceneBuilder
from volgrid.report.runs.pictures import ServedPictures
from volgrid.report.runs.reasons import reason
from volgrid.report.runs.scenes import Scene, Sources
from volgrid.report.shared.server import HttpReply, Site
from volgrid.runs.reviews import Review, answer_mark, answer_marks

_NUMBER = "([0-9]{1,10})"
_OPEN_ITEMS = 8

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


class ReviewSession(Site):
    """`run_id` is the same at every start, and `viewer` gives what is served under viewer/."""

    def __init__(
        self, run_id: str, items: RunItems, sources: Sources, journal: Journal, viewer: Callable[[], Site] | None
    ) -> None:
        self._run_id, self._viewer, self._taken = run_id, viewer, set[str | None]()
        self._items, self._sources, self._journal, self._lock = items, sources, journal, threading.Lock()
        self._error_types = list(items.suite.error_types)
        self._latest = items.standing(journal.records)
        self._changed = list(self._latest)  # rows in the order of their changes, so a page can ask what is new
        self._opened = lru_cache(_OPEN_ITEMS)(self._open)
        if items.boxes is not None and len(items.boxes):
            self.item(items.boxes["row"][0])  # loads the kernel that links boxes, so that no item waits for it

    def get(self, route: str, query: dict[str, str]) -> HttpReply | None:
        if route == "":
            return self._page
        if self._viewer and route.startswith("viewer/"):
            return self._viewer().get(route.removeprefix("viewer/"), query)
        if found := re.fullmatch(f"verdicts/{_NUMBER}", route):
            with self._lock:
                rows = dict.fromkeys(self._changed[int(found[1]) :])
                return HttpReply.json(
                    {"next": len(self._changed), "changes": [(row, self._latest[row]) for row in rows]}
                )
        if found := re.fullmatch(f"items/{_NUMBER}", route):
            return HttpReply.json(self.item(int(found[1])))
        if found := re.fullmatch(f"items/{_NUMBER}/{_NUMBER}/{_NUMBER}", route):
            return self._opened(int(found[1]))[1].picture(int(found[2]), int(found[3]))
        return None

    def post(self, route: str, body: bytes) -> HttpReply | None:
        return (
            HttpReply.json(self.record(msgspec.json.decode(body, type=ReviewRequest))) if route == "verdicts" else None
        )

    def verdicts(self) -> dict[int, Review]:
        """By row: those that the next scoring would apply."""
        with self._lock:
            return {row: review for row, review in self._latest.items() if review.correct is not None}

    def item(self, row: int) -> dict[str, Any]:
        return details(self._items, row, self._opened(row)[0]) | {
            "counts": self._items.suite.verdict_counts(self._items.table.row(row, named=True))
        }

    def record(self, verdict: ReviewRequest) -> Review:
        """What now stands, which is on the disk. A verdict does not replace one that its page had not seen."""
        if (row := self._items.rows.get(verdict.item_id)) is None:
            raise InputError(f"The run has no item {verdict.item_id!r}. Load the page again.")
        if verdict.error_type is not None and (
            verdict.correct is not False or verdict.error_type not in self._error_types
        ):
            raise InputError(f"{verdict.error_type!r} is not an error type for this verdict. Leave it out.")
        time, mark = datetime.now(UTC).isoformat(timespec="seconds"), self._items.mark(row)
        if verdict.answer_mark not in (None, mark):
            raise InputError("The run has been scored again with another answer. Judge that one.")
        review = Review(verdict.item_id, verdict.correct, mark, verdict.error_type, verdict.note or None, time)
        with self._lock:
            held = self._latest.get(row, Review(verdict.item_id, None))
            unseen = verdict.replaces not in (None, (held.correct, held.error_type, held.note or None))
            if unseen or (verdict.change and verdict.change in self._taken):
                return held
            self._journal.add(review)
            self._taken.add(verdict.change)
            self._latest[row] = review
            self._changed.append(row)
        return review

    @cached_property
    def _page(self) -> HttpReply:
        items, (run,) = self._items, listings([self._items])
        marks = answer_marks(items.table["output"]) if "output" in items.table else [answer_mark(None)] * len(items)
        run |= {"examples": [], "marks": marks, "reasons": {row: reason(items, row) for row in run["worstByLabel"]}}
        data = {"runs": [run if self._viewer else run | {"places": None}], "review": self._run_id}
        about: dict[str, Any] = {"title": f"Review of {self._items.name}", "error_types": self._error_types}
        return HttpReply.text(items_page("review/review.html", data, **about), "html")

    def _open(self, row: int) -> tuple[Scene, ServedPictures]:
        if not 0 <= row < len(self._items):
            raise InputError(f"The run has no row {row}. Load the page again.")
        builder = SceneBuilder(self._sources, pictures := ServedPictures(f"items/{row}"))
        builder.add_companions(scene := builder.build(self._items, row))
        return scene, pictures
