"""One question's boxes against the annotated ones."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from volgrid.answers import DIALECTS
from volgrid.geometry import Boxes
from volgrid.supervision.cases import ShownFindings
from volgrid.supervision.claims import BOX_TAG, ClaimReader
from volgrid.supervision.entries import QuestionEntry
from volgrid.supervision.names import is_within, name_of
from volgrid.supervision.text_checks import ClaimCheck

_EDGE_PIXELS = 1.0  # generated questions copy their boxes, so only rounding is allowed for


def box_checks(entry: QuestionEntry, whole: ShownFindings, frame: int, reader: ClaimReader) -> Iterator[ClaimCheck]:
    """`whole` is the volume's case. `frame` is the one shown of it at image level, and otherwise 0."""
    if entry.record.sentence is not None:
        whole = whole.where(whole.sentences(or_labels=True) == entry.record.sentence)
    if entry.record.ndim == 3:
        yield from _solid_checks(entry, whole.solids)
        return
    whole = whole.where(whole.about["outlined"])
    listed, answered = entry.listed_boxes(), _tagged(entry.answer)
    sound = True
    for where, boxes in (
        ("ground_truth", listed),
        ("the answer", answered),
        ("the reasoning", _tagged(entry.reasoning)),
    ):
        boxes = boxes.replace(frame=frame or boxes.frame)
        names = [""] * len(boxes) if where != "ground_truth" else np.asarray(boxes.label).tolist()
        for corners, on, name, fits in zip(
            boxes.corners, boxes.frame.tolist(), names, _fits(boxes, whole), strict=True
        ):
            if (corners[2:] > corners[:2]).all():
                check = _placed(f"The box {_xywh(corners)} in {where}", on, name, whole.boxes, fits)
                sound &= not check.fault
                yield check
    if entry.record.task == "localization" and sound:
        asked, rows = reader.subject(entry.stem), whole.boxes.frame == frame if frame else slice(None)
        truth = entry.record.ground_truth
        labels = [] if entry.record.sentence else asked.names or list(map(name_of, (truth and truth.labels) or ()))
        for where, boxes in (("ground_truth", listed), ("The answer", answered)):
            if len(boxes) or not (len(listed) or len(answered)):
                yield _complete(where, boxes, whole.where(rows), labels, frame)


def _solid_checks(entry: QuestionEntry, annotated: Boxes) -> Iterator[ClaimCheck]:
    listed, names = entry.listed_boxes(), np.asarray(annotated.label)
    fits = np.abs(listed.corners[:, None] - annotated.corners).max(axis=2) <= _EDGE_PIXELS
    for corners, label, row in zip(listed.corners.tolist(), np.asarray(listed.label), fits, strict=True):
        yield _placed(f"The 3D box {corners} in ground_truth", 0, label, annotated, row)
    left_out = ~fits.any(axis=0) & (np.isin(names, np.asarray(listed.label)) | (not len(listed)))
    if entry.record.task == "localization" and fits.any(axis=1).all():
        faults = [
            f"ground_truth leaves out {names[at]} at {annotated.corners[at].tolist()}."
            for at in np.flatnonzero(left_out)
        ]
        yield ClaimCheck("box", "".join(faults[:1]))


def _tagged(text: str) -> Boxes:
    return DIALECTS["tags"].read(text).boxes if BOX_TAG.search(text) else Boxes([])


def _fits(boxes: Boxes, case: ShownFindings) -> NDArray[np.bool_]:
    """Which of the case's boxes, on whatever frame, each box repeats."""
    clipped = boxes.clip(case.view.size).corners
    fits = [np.abs(case.boxes.corners - corners).max(axis=1) <= _EDGE_PIXELS for corners in clipped]
    return np.array(fits, bool).reshape(len(boxes), len(case.boxes))


def _placed(box: str, frame: int, label: str, annotated: Boxes, fits: NDArray[np.bool_]) -> ClaimCheck:
    frames = annotated.frame[fits]
    if not len(frames):
        return ClaimCheck("box", f"{box} is not an annotated one.")
    names = np.asarray(annotated.label)[fits][(frames == frame) | (frame == 0)].tolist()
    if not names:
        nearest = int(frames[np.abs(frames - frame).argmin()])
        return ClaimCheck("frame", f"{box} is on frame {frame}, but is annotated on frame {nearest}.", nearest - frame)
    if label and not is_within(name_of(label), names):
        return ClaimCheck("label", f"{box} is called {label}, but is annotated as {names[0]}.")
    return ClaimCheck("box")


def _complete(where: str, boxes: Boxes, case: ShownFindings, labels: list[str], frame: int) -> ClaimCheck:
    """An answer that marks a kind of finding at all must mark all of it."""
    on_frame = (boxes.frame[:, None] == case.boxes.frame) | (boxes.frame[:, None] == 0) | (frame > 0)
    given = (_fits(boxes, case) & on_frame).any(axis=0)
    names = np.asarray(case.boxes.label)
    due = set(names[given]) | {name for name in case.box_names if not labels or name in labels}
    for row in np.flatnonzero(~given):
        if names[row] in due:
            box = f"{names[row]} at {_xywh(case.boxes.corners[row])} on frame {case.boxes.frame[row]}"
            return ClaimCheck("box", f"{where} leaves out {box}.")
    return ClaimCheck("box")


def _xywh(corners: NDArray[np.float64]) -> str:
    return f"[{', '.join(f'{value:.6g}' for value in (*corners[:2], *(corners[2:] - corners[:2])))}]"
