"""A run open for review: its page, its items and the verdicts on them."""

import threading
from datetime import UTC, datetime
from typing import Any

import msgspec

from volgrid.answers.status import MAX_ANSWER_BYTES
from volgrid.errors import InputError
from volgrid.formats.journal import Journal
from volgrid.harness.scans import ScanFinder
from volgrid.report.details import details, scene_of
from volgrid.report.items import Items
from volgrid.report.listing import listings
from volgrid.report.page import page
from volgrid.report.panels import SceneBuilder
from volgrid.report.pictures import PictureCache
from volgrid.runs.reviews import Review, answer_mark

_SIDE, _QUALITY = 2048, 92


class ReviewRequest(msgspec.Struct, forbid_unknown_fields=True):
    """`correct` is None to take a verdict back."""

    item_id: str
    correct: bool | None
    error_type: str | None = None
    note: str | None = None


class ReviewSession:
    def __init__(self, items: Items, finder: ScanFinder | None, journal: Journal) -> None:
        self._items, self._finder, self._journal, self._lock = items, finder, journal, threading.Lock()
        self._rows = {item: row for row, item in enumerate(items.table["item_id"].to_list())}
        self._listings = listings([items])
        self._error_types = list(items.suite.error_types)
        self._latest: dict[str, Review] = {review.item_id: review for review in journal.records}

    def verdicts(self) -> dict[int, Review]:
        """By row: those that the next scoring would apply."""
        with self._lock:
            known = {self._rows[item]: review for item, review in self._latest.items() if item in self._rows}
        return {
            row: review
            for row, review in known.items()
            if review.correct is not None and review.answer_mark in (None, self._mark(row))
        }

    def page(self) -> str:
        review = {"errorTypes": self._error_types, "verdicts": list(self.verdicts().items())}
        data = {"runs": [one | {"examples": []} for one in self._listings], "review": review}
        return page("review.html", data, {}, title=f"Review of {self._items.name}", error_types=self._error_types)

    def item(self, row: int) -> dict[str, Any]:
        if not 0 <= row < len(self._items):
            raise InputError(f"The run has no row {row}. Load the page again.")
        builder = SceneBuilder(self._finder, cache := PictureCache(_SIDE, _QUALITY))
        builder.add_companions(scene := scene_of(self._items, row, builder))
        return details(self._items, row, scene, MAX_ANSWER_BYTES) | {
            "pictures": cache.pictures,
            "counts": self._items.suite.verdict_counts(self._items.table.row(row, named=True)),
        }

    def record(self, verdict: ReviewRequest) -> Review:
        """On the disk when this returns."""
        if (row := self._rows.get(verdict.item_id)) is None:
            raise InputError(f"The run has no item {verdict.item_id!r}. Load the page again.")
        if verdict.error_type is not None and (
            verdict.correct is not False or verdict.error_type not in self._error_types
        ):
            raise InputError(f"{verdict.error_type!r} is not an error type for this verdict. Leave it out.")
        time = datetime.now(UTC).isoformat(timespec="seconds")
        review = Review(
            verdict.item_id, verdict.correct, self._mark(row), verdict.error_type, verdict.note or None, time
        )
        with self._lock:
            self._journal.add(review)
            self._latest[review.item_id] = review
        return review

    def _mark(self, row: int) -> str:
        return answer_mark(self._items.table["output"][row] if "output" in self._items.table else None)
