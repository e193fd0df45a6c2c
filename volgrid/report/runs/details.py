"""All that the page shows of one item."""

from typing import Any

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from volgrid.answers.status import MAX_ANSWER_BYTES
from volgrid.geometry import Boxes
from volgrid.geometry.tracking import track
from volgrid.metrics.scores import Score
from volgrid.report.runs.items import RunItems
from volgrid.report.runs.scenes import Scene
from volgrid.report.shared.captions import shortened
from volgrid.runs.display import figure

_TEXTS = {
    "question": "Question",
    "sentence": "Finding",
    "options": "Options",
    "reference": "Reference",
    "output": "Raw answer",
}
_TRACKS = {"reference": "Ref", "predicted": "Pred"}  # R and P alone would read as side markers
_MOST_FAINT = 300  # of an item's boxes below the threshold
_TITLES_FOR_ONE_ITEM = {"correct": "Correct"}
_FACTS = {
    "prediction": "Read as",
    "decided_by": "Decided by",
    "error_type": "Error type",
    "judge_correct": "Correct, by the judge",
    "person_correct": "Correct, by a person",
    "judge_error": "The judge failed",
    "label": "Label",
}


def details(items: RunItems, row: int, scene: Scene) -> dict[str, Any]:
    item = items.table.row(row, named=True)
    boxes = items.boxes_of(row) if scene.boxes is None else scene.boxes
    return {
        "texts": _texts(item),
        "facts": _facts(items, item),
        "boxes": _boxes(boxes, items.summary["settings"].get("gap") or 0),
        "threshold": item.get("threshold") or 0,
        "isImage": item.get("level") == "image",
        "panels": scene.panels,
        "notes": list(dict.fromkeys(scene.notes)),
    }


def _texts(item: dict[str, Any]) -> dict[str, str]:
    texts = {heading: _text(item[name]) for name, heading in _TEXTS.items() if item.get(name) is not None}
    if item.get("verdict"):
        texts["Judge's verdict"] = _verdict(str(item["verdict"]))
    return {heading: shortened(text, MAX_ANSWER_BYTES) for heading, text in texts.items()}


def _facts(items: RunItems, item: dict[str, Any]) -> dict[str, str]:
    """Its main scores, and how its answer was read and judged."""
    facts = {}
    for name in items.score_names:
        score = items.labels[name]
        if not score.minor and item[name] is not None:
            facts[_TITLES_FOR_ONE_ITEM.get(name, score.title)] = _measure(score, item[name])
    for name, heading in _FACTS.items():
        if item.get(name) is not None:
            facts[heading] = _text(item[name])
    return facts


def _measure(score: Score, value: float | bool) -> str:
    if isinstance(value, bool):
        return _text(value)
    if score.unit == "%":
        return f"{figure(score, value)}%"
    return f"{figure(score, value)} {score.unit}".strip()


def _text(value: object) -> str:
    if isinstance(value, list):
        return "\n".join(f"{chr(ord('A') + at)}. {one}" for at, one in enumerate(value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return str(value)


def _verdict(text: str) -> str:
    """A line for each field that the judge filled in, and for each entry of a list."""
    try:
        fields = msgspec.json.decode(text, type=dict[str, Any])
    except msgspec.DecodeError:
        return text
    lines = []
    for name, value in fields.items():
        entries = value if isinstance(value, list) else [value]
        lines += [_field(name, entry) for entry in entries if entry not in (None, "")]
    return "\n".join(lines)


def _field(name: str, value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(_field(key, entry) for key, entry in value.items() if entry not in (None, ""))
    return f"{name.replace('_', ' ')}: {_text(value)}"


def _boxes(boxes: pl.DataFrame, gap: int) -> list[dict[str, Any]]:
    """Each lies on frames `first` to `last`, and belongs to a `track` such as "Ref 1".

    A prediction that is below the run's threshold was not graded, and has no `cause`.
    """
    if boxes.is_empty():
        return []
    reference = boxes.filter(side="reference")
    predicted = boxes.filter(side="predicted")
    if "lesion" in boxes:  # a box set, which keeps its boxes below the threshold
        predicted = pl.concat([predicted, boxes.filter(side="faint").top_k(_MOST_FAINT, by="score")])
    return _boxes_of_side(reference, "reference", gap) + _boxes_of_side(predicted, "predicted", gap)


def _boxes_of_side(boxes: pl.DataFrame, side: str, gap: int) -> list[dict[str, Any]]:
    corners = np.nan_to_num(boxes.select("x1", "y1", "x2", "y2").to_numpy()).astype(np.float64)
    corners = np.sort(corners.reshape(-1, 2, 2), axis=1).reshape(-1, 4)  # a model may give them reversed
    first = pl.coalesce(pl.col("z1").floor() + 1, "frame")
    described = boxes.select(
        "cause",
        pl.col("label").str.head(200),
        pl.col("iou").cast(pl.Float64).round(4),
        score=pl.col("score") if side == "predicted" else pl.lit(None),
        first=first,
        last=pl.max_horizontal(first, pl.col("z2").ceil()),
    ).to_dicts()
    tracks = _tracks(boxes, corners, gap)
    for box, own_corners, number in zip(described, corners.round(2).tolist(), tracks, strict=True):
        box |= {"side": side, "corners": own_corners, "track": f"{_TRACKS[side]} {number + 1}"}
    return described


def _tracks(boxes: pl.DataFrame, corners: NDArray[np.float64], gap: int) -> list[int]:
    """A box set's own lesions, or else the tracks that are scored. They are numbered as they first appear."""
    if "lesion" in boxes:
        numbers = {lesion: at for at, lesion in enumerate(boxes["lesion"].unique(maintain_order=True))}
        return [numbers[lesion] for lesion in boxes["lesion"]]
    labels = boxes["label"].fill_null("").to_numpy()
    scores = boxes["score"].fill_null(1).to_numpy()
    return list(track(Boxes(corners, frame=boxes["frame"].to_numpy(), label=labels, score=scores), gap).tolist())
