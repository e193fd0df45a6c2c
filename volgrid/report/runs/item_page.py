"""The report or the review page, from its template and its data."""

from typing import Any

from volgrid.report.shared.page import page

_STYLES = ("sections.css", "items.css")
_SCRIPTS = ("source", "csv", "list", "frames", "tracks", "links", "item", "gallery", "outbox", "verdicts", "main")


def items_page(template: str, data: dict[str, Any], **values: Any) -> str:
    assets = [f"runs/{name}" for name in (*_STYLES, *(f"{script}.js" for script in _SCRIPTS))]
    return page(template, assets, data, served="review" in data, **values)
