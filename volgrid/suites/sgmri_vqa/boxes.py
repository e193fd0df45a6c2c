"""Reference boxes under both protocols, and predicted boxes under the published one."""

from collections.abc import Callable, Sequence
from itertools import chain
from struct import Struct
from sys import intern

import numpy as np
import polars as pl
from numpy.typing import NDArray

from volgrid.answers import DIALECTS, Status
from volgrid.answers.status import MAX_ANSWER_BOXES, MAX_ANSWER_BYTES
from volgrid.asking.questions.records import as_text, solid_boxes
from volgrid.errors import InputError
from volgrid.geometry import Boxes
from volgrid.geometry.boxes import first_bad_box
from volgrid.suites.sgmri_vqa import published_boxes
from volgrid.suites.sgmri_vqa.records import Result

_PACK = Struct("5d").pack


def reference_boxes(results: Sequence[Result], published: bool, place: Callable[[int], str]) -> Boxes:
    """Each result's `bboxes`, or without any the `<bbx>` tags of its reference answer."""
    lists = [result.bboxes or () for result in results]
    boxes = list(chain.from_iterable(lists))
    item = np.repeat(np.arange(len(lists)), np.fromiter(map(len, lists), np.int64, len(lists)))
    packed = [_PACK(box.x, box.y, box.width, box.height, box.frame or box.slice_num or 0) for box in boxes]
    numbers = np.frombuffer(b"".join(packed)).reshape(-1, 5)
    labels = np.fromiter([intern(box.label or "") for box in boxes], object, len(boxes))  # quicker to count later
    listed = _checked(numbers[:, :4], item, numbers[:, 4], place).replace(label=labels)
    answers = {at: as_text(result.gt_answer) or "" for at, result in enumerate(results) if not result.bboxes}
    tagged = np.array([at for at, answer in answers.items() if "<bbx>" in answer], np.int64)
    if not len(tagged):
        return listed
    texts = [answers[at] for at in tagged]
    if published:
        rows = published_boxes.read_tags(pl.Series(texts, dtype=pl.String))
        values, at = rows.select("a", "b", "c", "d").to_numpy(), tagged[rows["item"].to_numpy()]
        return Boxes.concatenate([listed, _checked(values, at, rows["frame"].to_numpy(), place).replace(label="")])
    reading = DIALECTS["tags"].read_many(texts)
    at = tagged[np.asarray(reading.boxes.item)]
    if reading.invalid.any():
        raise InputError(
            f"{place(at[reading.invalid.argmax()])}: a box in gt_answer is reversed or not finite. Correct it."
        )
    label = "" if reading.boxes.label is None else reading.boxes.label
    return Boxes.concatenate([listed, reading.boxes.replace(item=at, label=label)])


def reference_solids(results: Sequence[Result], place: Callable[[int], str]) -> Boxes:
    """Each result's 3D `bboxes`."""
    for at, result in enumerate(results):
        if any(box.z is None or not min(box.width, box.height, box.depth or -1) >= 0 for box in result.bboxes or ()):
            raise InputError(f"{place(at)}: a 3D reference box needs a z, and a size that is positive. Correct it.")
    item = [at for at, result in enumerate(results) for _ in result.bboxes or ()]
    return solid_boxes([box for result in results for box in result.bboxes or ()], item=np.array(item, np.int64))


def _checked(
    xywh: NDArray[np.float64], item: NDArray[np.int64], frames: NDArray[np.float64], place: Callable[[int], str]
) -> Boxes:
    corners = np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]])
    if (row := first_bad_box(corners)) >= 0:
        raise InputError(
            f"{place(item[row])}: the reference box {xywh[row].tolist()} (x, y, width, height) has a negative size "
            "or is not finite. Correct it or remove it."
        )
    if (bad := (frames < 0) | (frames > 2**53)).any():
        raise InputError(
            f"{place(item[bad.argmax()])}: a reference box is on frame {frames[bad.argmax()]:g}. Count from 1."
        )
    return Boxes(corners, item, frames.astype(np.int64))


def assumed_sides(datasets: pl.Series) -> NDArray[np.float64]:
    return datasets.replace_strict(published_boxes.ASSUMED_SIDES, default=None, return_dtype=pl.Float64).to_numpy()


def published_predictions(outputs: pl.Series, datasets: pl.Series) -> tuple[Boxes, list[Status]]:
    """The boxes, on frame 0 where the scorer sees no frame, and each answer's status."""
    too_long = (outputs.str.len_bytes() > MAX_ANSWER_BYTES).fill_null(False)
    rows = published_boxes.read_boxes(
        published_boxes.without_thinking(outputs.set(too_long, "")), assumed_sides(datasets)
    )
    item, frame = rows["item"].to_numpy().astype(np.int64), rows["frame"].to_numpy()
    with np.errstate(all="ignore"):
        corners = rows.select("a", "b", pl.col("c") + pl.col("a"), pl.col("d") + pl.col("b")).to_numpy(
            order="c", writable=True
        )
        finite = np.isfinite(corners[:, 2] - corners[:, 0]) & np.isfinite(corners[:, 3] - corners[:, 1])
    corners[~finite | (corners[:, 2] < corners[:, 0]) | (corners[:, 3] < corners[:, 1])] = (
        0  # counts, and overlaps nothing
    )
    counts = np.bincount(item, minlength=len(outputs))
    statuses = [Status.READ] * len(outputs)
    for at in np.unique(item[~finite]):
        statuses[at] = Status.UNREADABLE
    for at in np.flatnonzero(counts > MAX_ANSWER_BOXES):
        statuses[at] = Status.OVER_LIMIT
    # Why an answer gave no box is not the protocol's concern, so the corrected reader says.
    empty = np.flatnonzero(counts == 0)
    reading = DIALECTS["tags"].read_many(outputs.gather(empty).to_list())
    has_boxes = np.bincount(np.asarray(reading.boxes.item), minlength=len(empty)) > 0
    for at, status, missed in zip(empty, reading.statuses, has_boxes, strict=True):
        statuses[at] = Status.UNREADABLE if missed and status is Status.READ else status
    boxes = Boxes(corners, item, frame)
    return boxes[counts[item] <= MAX_ANSWER_BOXES] if counts.max(initial=0) > MAX_ANSWER_BOXES else boxes, statuses
