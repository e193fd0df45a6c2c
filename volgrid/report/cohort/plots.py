"""A cohort's spreads, as SVG images with a row for each sequence or label."""

import io
import warnings
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from volgrid.report.cohort.sequences import SequenceScans
from volgrid.report.shared.templating import data_url

_MOST_ROWS = 20
_MOST_DOTS = 150
_LONGEST_NAME = 24
_LOG_RATIO = 30  # values that differ by more get a logarithmic axis
_STYLE: Any = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "volgrid", "savefig.transparent": True}


def plots(groups: Sequence[SequenceScans]) -> dict[str, str]:
    """Each image's address by its caption."""
    images = [group for group in groups if group.kind == "image"][:_MOST_ROWS]
    grids = images or groups[:_MOST_ROWS]  # masks would only repeat their images' grids
    labels = {f"{group.name} {value}": label for group in groups for value, label in group.labels.items()}
    spreads = {
        "Slice spacing, mm": {group.name: group.spacings_mm[:, 0] for group in grids},
        "Pixel spacing, mm": {group.name: group.spacings_mm[:, 1:].max(axis=1) for group in grids},
        "Slices": {group.name: group.shapes[:, 0] for group in grids},
        "Span of the middle 99% of values": {
            group.name: group.intensities.high - group.intensities.low for group in images
        },
        "Volume of each label, ml": {name: label.ml for name, label in labels.items()},
        "Voxels of each label, where there is no spacing": {
            name: label.voxels[np.isnan(label.ml)] for name, label in labels.items()
        },
    }
    known = {caption: _known(rows) for caption, rows in spreads.items()}
    return {caption: _strips(caption, rows) for caption, rows in known.items() if rows}


def _known(rows: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """The first rows that have a value, without their NaN."""
    finite = ((name, values[np.isfinite(values)]) for name, values in rows.items())
    filled = ((name, values) for name, values in finite if len(values))
    return dict(islice(filled, _MOST_ROWS))


def _strips(caption: str, rows: Mapping[str, NDArray[Any]]) -> str:
    """Dots at evenly spaced ranks, the extremes among them, and a bar at the median."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):  # the browser has the fonts
        figure = Figure((5.5, 0.9 + 0.34 * len(rows)), layout="constrained")
        axes = figure.subplots()
        jitter = np.random.default_rng(0)
        for at, values in enumerate(rows.values()):
            dots = np.quantile(values, np.linspace(0, 1, min(len(values), _MOST_DOTS)), method="nearest")
            axes.plot(dots, at + jitter.uniform(-0.25, 0.25, len(dots)), ".", color="#0072b2", alpha=0.6)
            axes.vlines(np.median(values), at - 0.4, at + 0.4, "#d55e00")
        every = np.concatenate(list(rows.values()))
        if every.min() > 0 and every.max() > _LOG_RATIO * every.min():
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
        else:
            axes.set_xlim(0, 1.05 * every.max() or 1)
        axes.set_yticks(range(len(rows)), [name[-_LONGEST_NAME:] for name in rows])
        axes.set(xlabel=caption, ylim=(len(rows) - 0.5, -0.5))
        axes.spines[["top", "right"]].set_visible(False)
        buffer = io.BytesIO()
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return data_url(buffer.getvalue(), "image/svg+xml")
