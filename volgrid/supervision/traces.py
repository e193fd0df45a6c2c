"""Sentences about a case, each of which states only what its annotations do."""

from itertools import islice

import numpy as np

from volgrid.geometry import View
from volgrid.supervision.cases import SIDES, ShownFindings

NOTHING = "No abnormal finding"
_MOST_DESCRIBED = 12


def describe(case: ShownFindings, unplaced: tuple[str, ...] = ()) -> str:
    """One sentence for each lesion, largest first, and one for each finding that has no box."""
    lesions = case.lesions()
    sentences = [_lesion(lesion) for lesion in islice(lesions, _MOST_DESCRIBED)]
    if rest := dict.fromkeys(lesion.box_names[0] for lesion in lesions):
        sentences.append(f"Smaller findings include {', '.join(rest)}.")
    sentences += [f"The scan as a whole shows {name}." for name in unplaced]
    return " ".join(sentences) or f"{NOTHING} is seen."


def _lesion(lesion: ShownFindings) -> str:
    frames, view, parts = lesion.boxes.frame, lesion.view, []
    if (first := frames.min()) and not view.array:
        parts.append(f"on frame {first}" if first == frames.max() else f"on frames {first} to {frames.max()}")
    if lesion.side in SIDES:
        parts.append(f"on the patient's {lesion.side}")
    elif view.array:
        parts.append("in the volume")
    else:
        parts.append(f"in the {_region(lesion)} of the image")
    if view.grid.oriented:  # without an orientation the spacing is often not known either
        parts.append(f"up to {(lesion.boxes.extents * _pixel_mm(view)).max():.1f} mm across")
    return f"A finding ({lesion.box_names[0]}) lies {', '.join(parts)}."


def _region(lesion: ShownFindings) -> str:
    """A half of the image is named only if all the boxes lie in it."""
    (x1, y1), (x2, y2) = lesion.boxes.corners[:, :2].min(axis=0), lesion.boxes.corners[:, 2:].max(axis=0)
    x, y = np.divide(lesion.view.size, 2)
    down = "upper" if y2 <= y else "lower" if y1 >= y else ""
    across = "left" if x2 <= x else "right" if x1 >= x else ""
    return f"{down} {across} part".lstrip().replace("  ", " ") if down or across else "middle"


def _pixel_mm(view: View) -> np.ndarray:
    spacing = (view.resliced or view.grid).spacing_mm[[view.axes[2], view.axes[1]]]
    return spacing * np.subtract(view.crop[2:], view.crop[:2]) / view.resized
