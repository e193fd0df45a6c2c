"""A run open for review: its page, and the routes that the page asks."""

import re
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import msgspec

from volgrid.errors import InputError
from volgrid.report.review.verdicts import ReviewRequest, VerdictLog
from volgrid.report.runs.details import details
from volgrid.report.runs.item_page import items_page
from volgrid.report.runs.items import RunItems
from volgrid.report.runs.listing import listings
from volgrid.report.runs.pictures import ServedPictures
from volgrid.report.runs.reasons import reason
from volgrid.report.runs.scene_builder import SceneBuilder
from volgrid.report.runs.scenes import Scene
from volgrid.report.runs.sources import Sources
from volgrid.report.shared.site import HttpReply, Site
from volgrid.runs.reviews import answer_mark, answer_marks

_NUMBER = "([0-9]{1,10})"
_OPEN_ITEMS = 8


class ReviewSite(Site):
    """`items` are those to list. `run_id` is the same at every start, and `viewer` gives what is under viewer/."""

    def __init__(
        self, run_id: str, items: RunItems, sources: Sources, log: VerdictLog, viewer: Callable[[], Site] | None
    ) -> None:
        self.log = log
        self._run_id = run_id
        self._items = items
        self._sources = sources
        self._viewer = viewer
        self._opened = lru_cache(_OPEN_ITEMS)(self._open)
        if items.boxes is not None and len(items.boxes):
            self.item(items.boxes["row"][0])  # loads the kernel that links boxes, so that no item waits for it

    def get(self, route: str, query: dict[str, str]) -> HttpReply | None:
        if route == "":
            return self._page
        if self._viewer and route.startswith("viewer/"):
            return self._viewer().get(route.removeprefix("viewer/"), query)
        if found := re.fullmatch(f"verdicts/{_NUMBER}", route):
            return HttpReply.json(self._news(int(found[1])))
        if found := re.fullmatch(f"items/{_NUMBER}", route):
            return HttpReply.json(self.item(int(found[1])))
        if found := re.fullmatch(f"items/{_NUMBER}/{_NUMBER}/{_NUMBER}", route):
            row, stack, frame = map(int, found.groups())
            _, pictures = self._opened(row)
            return pictures.picture(stack, frame)
        return None

    def post(self, route: str, body: bytes) -> HttpReply | None:
        if route != "verdicts":
            return None
        request = msgspec.json.decode(body, type=ReviewRequest)
        return HttpReply.json(self.log.record(request))

    def item(self, row: int) -> dict[str, Any]:
        scene, _ = self._opened(row)
        counts = self._items.suite.verdict_counts(self._items.table.row(row, named=True))
        return details(self._items, row, scene) | {"counts": counts}

    def _news(self, known_count: int) -> dict[str, Any]:
        """The verdicts on listed items that have changed, by the page's rows."""
        count, reviews = self.log.changes_since(known_count)
        listed = [review for review in reviews if review.item_id in self._items.rows]
        return {"next": count, "changes": [(self._items.rows[review.item_id], review) for review in listed]}

    @cached_property
    def _page(self) -> HttpReply:
        items = self._items
        (listing,) = listings([items])
        listing["examples"] = []
        if "output" in items.table:
            listing["marks"] = answer_marks(items.table["output"])
        else:
            listing["marks"] = [answer_mark(None)] * len(items)
        listing["reasons"] = {row: reason(items, row) for row in listing["worstByLabel"]}
        if self._viewer is None:
            listing["places"] = None
        text = items_page(
            "review/review.html",
            {"runs": [listing], "review": self._run_id},
            title=f"Review of {items.name}",
            error_types=list(items.suite.error_types),
            listed=len(items),
            total=items.summary["items"],
        )
        return HttpReply.text(text, "html")

    def _open(self, row: int) -> tuple[Scene, ServedPictures]:
        if not 0 <= row < len(self._items):
            raise InputError(f"The run has no row {row}. Load the page again.")
        pictures = ServedPictures(f"items/{row}")
        builder = SceneBuilder(self._sources, pictures)
        scene = builder.build(self._items, row)
        builder.add_companions(scene)
        return scene, pictures
