"""All that the page shows of one item."""

from contextlib import suppress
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
_ONE_ITEM = {"correct": "Correct"}
_FINDINGS = {
    "prediction": "Read as",
    "decided_by": "Decided by",
    "error_type": "Error type",
    "judge_correct": "Correct, by the judge",
    "person_correct": "Correct, by a person",
    "judge_error": "The judge failed",
    "label": "Label",
}


def details(items: RunItems, row: int, scene: Scene) -> dict[str, Any]:
    item, longest = items.table.row(row, named=True), MAX_ANSWER_BYTES
    texts = {heading: _text(item[name]) for name, heading in _TEXTS.items() if item.get(name) is not None}
    if item.get("verdict"):
        texts["Judge's verdict"] = _verdict(str(item["verdict"]))
    scores = [name for name in items.score_names if not items.labels[name].minor and item[name] is not None]
    return {
        "texts": {heading: text[:longest] + "…" * (len(text) > longest) for heading, text in texts.items()},
        "facts": {
            _ONE_ITEM.get(name) or items.labels[name].title: _text(item[name])
            if isinstance(item[name], bool)
            else _measure(items.labels[name], item[name])
            for name in scores
        }
        | {heading: _text(item[name]) for name, heading in _FINDINGS.items() if item.get(name) is not None},
        "boxes": _boxes(
            items.boxes_of(row) if scene.boxes is None else scene.boxes, items.summary["settings"].get("gap") or 0
        ),
        "threshold": item.get("threshold") or 0,
        "isImage": item.get("level") == "image",
        "panels": scene.panels,
        "notes": list(dict.fromkeys(scene.notes)),
    }


def _measure(score: Score, value: float) -> str:
    return f"{figure(score, value)}{' ' * (score.unit != '%')}{score.unit}".strip()


def _text(value: Any) -> str:
    if isinstance(value, list):
        return "\n".join(f"{chr(ord('A') + at)}. {one}" for at, one in enumerate(value))
    return ("yes" if value else "no") if isinstance(value, bool) else str(value)


def _verdict(text: str) -> str:
    """A line for each field that the judge filled in, and for each entry of a list."""
    with suppress(msgspec.DecodeError):
        fields = msgspec.json.decode(text, type=dict[str, Any]).items()
        entries = ((name, one) for name, value in fields for one in (value if isinstance(value, list) else [value]))
        return "\n".join(_field(name, one) for name, one in entries if one not in (None, ""))
    return text


def _field(name: str, value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(_field(*pair) for pair in value.items() if pair[1] not in (None, ""))
    return f"{name.replace('_', ' ')}: {_text(value)}"


def _boxes(boxes: pl.DataFrame, gap: int) -> list[dict[str, Any]]:
    """Each lies on frames `first` to `last`, and belongs to a `track` such as "Ref 1".

    A prediction that is below the run's threshold was not graded, and has no `cause`.
    """
    rows = []
    for side, prefix in _TRACKS.items() if len(boxes) else ():
        part = boxes.filter(side=side)
        if side == "predicted" and "lesion" in boxes:
            part = pl.concat([part, boxes.filter(side="faint").top_k(_MOST_FAINT, by="score")])
        corners = np.nan_to_num(part.select("x1", "y1", "x2", "y2").to_numpy()).astype(np.float64)
        corners = np.sort(corners.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
        first = pl.coalesce(pl.col("z1").floor() + 1, "frame")
        about = part.select(
            "cause",
            pl.col("label").str.head(200),
            pl.col("iou").cast(pl.Float64).round(4),
            "score" if side == "predicted" else pl.lit(None).alias("score"),
            first=first,
            last=pl.max_horizontal(first, pl.col("z2").ceil()),
        )
        numbered = zip(about.to_dicts(), corners.round(2).tolist(), _tracks(part, corners, gap), strict=True)
        rows += [one | {"side": side, "corners": box, "track": f"{prefix} {at + 1}"} for one, box, at in numbered]
    return rows


def _tracks(boxes: pl.DataFrame, corners: NDArray[np.float64], gap: int) -> list[int]:
    """A box set's own lesions, or else the tracks that are scored. They are numbered as they first appear."""
    if "lesion" in boxes:
        numbers = {lesion: at for at, lesion in enumerate(boxes["lesion"].unique(maintain_order=True))}
        return [numbers[lesion] for lesion in boxes["lesion"]]
    labels, scores = boxes["label"].fill_null("").to_numpy(), boxes["score"].fill_null(1).to_numpy()
    return list(track(Boxes(corners, frame=boxes["frame"].to_numpy(), label=labels, score=scores), gap).tolist())
