"""Which frames show enough of the body for "no finding" to be worth asking."""

import numpy as np
from numpy.typing import NDArray

from volgrid.geometry import View
from volgrid.render import frames
from volgrid.store import Scan

_THUMBNAIL = (32, 32)
_LEAST_SHARE = 1 / 3  # of the tissue in the scan's fullest frame


def shows_tissue(scan: Scan, view: View) -> NDArray[np.bool_]:
    """For each frame. Tissue is what is brighter than the scan's mean, whatever the view's own window."""
    whole = view.replace(slices=range(view.shape[0]), resized=_THUMBNAIL, padding=(0, 0, 0, 0), windows=["volume"])
    pixels = frames(scan, whole)
    areas = (pixels > pixels.mean()).reshape(len(whole), -1).sum(axis=1)
    return areas[list(view.slices)] >= _LEAST_SHARE * areas.max()
