"""Why an item scored low, in a sentence."""

from typing import Any

import polars as pl

from volgrid.report.runs.items import RunItems

_LONGEST = 80
_STATUSES = {
    "no_answer": "There is no answer.",
    "unreadable": "The answer could not be read.",
    "cut_off": "The answer was cut off.",
    "refused": "The model refused to answer.",
    "request_failed": "The request to the model failed.",
    "over_limit": "The answer is over a limit.",
}


def reason(items: RunItems, row: int) -> str:
    item, boxes = items.table.row(row, named=True), items.boxes_of(row)
    parts = [_STATUSES.get(item["status"]), _of_boxes(boxes) if len(boxes) else None]
    if item["status"] == "read":
        parts += [items.suite.explain(item) or (None if len(boxes) else _of_words(item))]
    if not any(parts) and (name := items.scored_by[row]):
        return f"Its {items.labels[name].title} is among the run's lowest."
    return " ".join(filter(None, parts))


def _of_boxes(boxes: pl.DataFrame) -> str:
    """As the failures are counted: each reference box once, and each invented one."""
    wanted, invented = boxes.filter(side="reference"), len(boxes.filter(cause="invented"))
    causes = wanted["cause"].cast(pl.String).value_counts().sort("count", "cause", descending=[True, False]).rows()
    found = ", ".join(f"{count:,} {cause.replace('_', ' ')}" for cause, count in causes)
    overlap = f" (mean IoU {wanted['iou'].mean():.2f})" if len(wanted) and wanted["iou"].sum() else ""  # type: ignore[str-bytes-safe]
    sentences = [f"Reference boxes: {found}{overlap}." * bool(found), f"Invented boxes: {invented:,}." * bool(invented)]
    return " ".join(filter(None, sentences))


def _of_words(item: dict[str, Any]) -> str | None:
    if not any(item.get(name) in (False, 0) for name in ("correct", "a_score", "item_pass", "step_pass")):
        return None
    kind = f" ({item['error_type'].replace('_', ' ')})" if item.get("error_type") else ""
    if item.get("person_correct") is False or item.get("judge_correct") is False:
        return f"{'A person' if item.get('person_correct') is False else 'The judge'} found it wrong{kind}."
    said = _short(item.get("prediction") or item.get("output"))
    wanted = _short(item.get("correct_answer") or item.get("reference"))
    return f"It answers “{said}”, and the reference is “{wanted}”{kind}."


def _short(text: object) -> str:
    line = " ".join(str(text or "")[: 4 * _LONGEST].split())
    return line[:_LONGEST] + "…" * (len(line) > _LONGEST)
