"""Why an item scored low, in a sentence."""

from typing import Any

import polars as pl

from volgrid.report.runs.items import RunItems
from volgrid.report.shared.captions import shortened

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
    item = items.table.row(row, named=True)
    boxes = items.boxes_of(row)
    sentences = [_STATUSES.get(item["status"])]
    if len(boxes):
        sentences += _of_boxes(boxes)
    if item["status"] == "read":
        explanation = items.suite.explain(item)
        if not explanation and boxes.is_empty():
            explanation = _of_words(item)
        sentences.append(explanation)
    score_name = items.scored_by[row]
    if score_name and not any(sentences):
        lowest = "the lowest of the listed items" if items.is_partial else "the run's lowest"
        return f"Its {items.labels[score_name].title} is among {lowest}."
    return " ".join(sentence for sentence in sentences if sentence)


def _of_boxes(boxes: pl.DataFrame) -> list[str]:
    """As the failures are counted: each reference box once, and each invented one."""
    sentences = []
    wanted = boxes.filter(side="reference")
    if len(wanted):
        causes = wanted["cause"].cast(pl.String).value_counts().sort("count", "cause", descending=[True, False])
        found = ", ".join(f"{count:,} {cause.replace('_', ' ')}" for cause, count in causes.rows())
        mean_iou = wanted.select(pl.col("iou").mean()).item()
        overlap = f" (mean IoU {mean_iou:.2f})" if mean_iou else ""
        sentences.append(f"Reference boxes: {found}{overlap}.")
    invented = len(boxes.filter(cause="invented"))
    if invented:
        sentences.append(f"Invented boxes: {invented:,}.")
    return sentences


def _of_words(item: dict[str, Any]) -> str | None:
    if not any(item.get(name) == 0 for name in ("correct", "a_score", "item_pass", "step_pass")):
        return None
    kind = f" ({item['error_type'].replace('_', ' ')})" if item.get("error_type") else ""
    if item.get("person_correct") is False:
        return f"A person found it wrong{kind}."
    if item.get("judge_correct") is False:
        return f"The judge found it wrong{kind}."
    said = _short(item.get("prediction") or item.get("output"))
    wanted = _short(item.get("correct_answer") or item.get("reference"))
    return f"It answers “{said}”, and the reference is “{wanted}”{kind}."


def _short(text: object) -> str:
    beginning = str(text or "")[: 4 * _LONGEST]
    return shortened(" ".join(beginning.split()), _LONGEST)
