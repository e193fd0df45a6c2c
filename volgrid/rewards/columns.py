"""Completions and reference boxes, in the shapes that trainers hand them over.

The columns of a dataset:
- `boxes`: the reference boxes, as in a question's `ground_truth.bboxes`: a list, or JSON. Empty or null means healthy.
  If the boxes have no `frame` or `slice_num`, the completion's frames are ignored.
- `size`, optional: (width, height), in place of the constructor's. A third number, the depth, means 3D boxes, which
  also have a `z` and a `depth`.
- `dialect`, optional: the dialect, in place of the constructor's.
- `change`, optional: true for a question about change, where "Nothing has changed" says that there is nothing.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from volgrid.errors import InputError
from volgrid.geometry import Boxes


def completion_text(completion: Any) -> str:
    """Of a string, a message or a conversation, whose last assistant turn counts. Anything else says nothing."""
    turns = completion if isinstance(completion, list | tuple) else [completion]
    said = [
        turn for turn in turns if not isinstance(turn, Mapping) or str(turn.get("role", "assistant")) == "assistant"
    ]
    content = said[-1] if said else None
    content = content.get("content") if isinstance(content, Mapping) else content
    parts = content if isinstance(content, list | tuple) else [content]
    texts = (part.get("text") if isinstance(part, Mapping) else part for part in parts)
    return "".join(text for text in texts if isinstance(text, str))


def reference_boxes(column: Sequence[Any], rows: Sequence[int], ndim: int) -> Boxes:
    """The 2D or 3D boxes of some `rows`, with the position among those as `item`."""
    numbers, labels = [], []
    for at, row in enumerate(rows):
        try:
            for box in _listed(column[row]):
                x, y, width, height = (float(box[name]) for name in ("x", "y", "width", "height"))
                frame = float(box.get("frame") or box.get("slice_num") or 0)
                if not (np.isfinite([x, y, width, height]).all() and min(width, height, frame) >= 0 == frame % 1):
                    raise ValueError(f"the box {dict(box)}")
                z, depth = (np.nan, np.nan) if box.get("z") is None else (float(box["z"]), float(box["depth"]))
                if box.get("z") is not None and not (np.isfinite(z + depth) and depth >= 0):
                    raise ValueError(f"the box {dict(box)}")
                numbers.append((x, y, z, width, height, depth, at, frame))
                labels.append(str(box.get("label") or ""))
        except (KeyError, TypeError, ValueError, IndexError) as error:
            raise InputError(
                f"Row {row} of the reference boxes is not usable ({error!r:.200}). Give a list of objects with finite "
                "x and y, a width and a height from 0 and, in a volume, a frame from 1; or [] for a healthy scan."
            ) from None
    table = np.array(numbers).reshape(-1, 8)
    if (odd := np.isnan(table[:, 2]) == (ndim == 3)).any():
        raise InputError(
            f"Row {rows[int(table[odd.argmax(), 6])]} of the reference boxes is {5 - ndim}D, and its size or dialect "
            f"is {ndim}D. A 3D box has a z and a depth, and its size is (width, height, depth)."
        )
    corners = table[:, :6].reshape(-1, 2, 3).cumsum(axis=1)[..., :ndim].reshape(-1, 2 * ndim)
    return Boxes(corners, table[:, 6].astype(np.int64), table[:, 7], np.array(labels, object))


def _listed(value: Any) -> Any:
    """A list of boxes may come as JSON, under `bboxes`, or from Arrow as an object of lists."""
    value = json.loads(value) if isinstance(value, str) else value
    if isinstance(value, Mapping):
        if "bboxes" in value:
            return _listed(value["bboxes"])
        return [{name: values[row] for name, values in value.items()} for row in range(len(value["x"]))]
    return () if value is None else value
