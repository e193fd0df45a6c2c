"""The report's plots, as SVG images. A run has a colour, and also a name, a marker or a hatching of its own."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from volgrid.metrics.detection import FROC_RATES
from volgrid.metrics.scores import Score
from volgrid.report.runs.curves import CurvePoints
from volgrid.report.shared.templating import data_url

_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#555555")  # Okabe and Ito's
_MARKERS = "osD^v<>Ph"
_HATCHES = ("", "////", "....", "xxxx", "\\\\\\\\", "||||")
_LINES = ("-", "--", "-.", ":")
_STYLE: Any = {
    "savefig.transparent": True,  # the dark theme inverts the rest
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "volgrid",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a939e",
    "axes.axisbelow": True,
    "grid.color": "#d5dae0",
    "legend.frameon": False,
}
_LONGEST_NAME = 26

Line = tuple[NDArray[np.float64], NDArray[np.float64]]
"""The x and the y of each point."""


@contextmanager
def _axes(height: float) -> Iterator[Axes]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, with its own fonts
        yield Figure((5, height), layout="constrained").subplots()


def _image(axes: Axes) -> str:
    buffer = io.BytesIO()
    axes.get_figure(root=True).savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})  # type: ignore[union-attr]
    return data_url(buffer.getvalue(), "image/svg+xml")


def _short(name: str) -> str:
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= _LONGEST_NAME else f"{name[:10]}…{name[11 - _LONGEST_NAME :]}"


def _legend(axes: Axes, handles: Sequence[Any], names: Sequence[str]) -> None:
    axes.figure.legend(handles, list(map(_short, names)), loc="outside upper center", ncols=2)


def intervals(score: Score, estimates: Mapping[str, Mapping[str, Any] | None]) -> str:
    """Each run's mean and interval."""
    with _axes(0.75 + 0.3 * len(estimates)) as axes:
        for at, (one, colour, marker) in enumerate(zip(estimates.values(), cycle(_COLOURS), cycle(_MARKERS))):
            _estimate(axes, score, one, at, colour, marker)
        _name_rows(axes, score, list(estimates))
        return _image(axes)


def by_group(score: Score, groups: Sequence[str], estimates: Mapping[str, Sequence[Mapping[str, Any] | None]]) -> str:
    """Each run's mean and interval in each group."""
    with _axes(1.1 + len(groups) * (0.12 + 0.12 * len(estimates))) as axes:
        step = 0.7 / len(estimates)
        marks = []
        for run, (values, colour, marker) in enumerate(zip(estimates.values(), cycle(_COLOURS), cycle(_MARKERS))):
            marks += axes.plot([], [], marker, color=colour)
            for at, one in enumerate(values):
                _estimate(axes, score, one, at - 0.35 + step * (run + 0.5), colour, marker)
        _name_rows(axes, score, groups)
        _legend(axes, marks, list(estimates))
        return _image(axes)


def _estimate(axes: Axes, score: Score, one: Mapping[str, Any] | None, at: float, colour: str, marker: str) -> None:
    scale = 100 if score.unit == "%" else 1
    if one and one["low"] is not None:
        axes.hlines(at, scale * one["low"], scale * one["high"], colour, linewidth=2.5)
    if one and one["mean"] is not None:
        axes.plot(scale * one["mean"], at, marker, color=colour, markersize=7, clip_on=False)


def _name_rows(axes: Axes, score: Score, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), list(map(_short, names)))
    axes.set(xlim=(0, 100) if score.unit == "%" else (None, None), ylim=(len(names) - 0.4, -0.6), xlabel=score.heading)
    axes.grid(axis="x")


def precision_recall(curves: Mapping[str, CurvePoints], hit: str) -> str:
    """Each precision holds from the recall before it, so the area under the steps is the average precision."""
    with _axes(3.4) as axes:
        steps = [_precision_steps(curve) for curve in curves.values()]
        axes.set(xlim=(0, 100), xlabel="Recall %", ylabel="Precision %")
        return _curves(axes, list(curves), steps, hit, "steps-pre")


def _precision_steps(curve: CurvePoints) -> Line:
    """In percent, from a recall of 0. A run that finds nothing has no line."""
    recall = curve.recall[curve.recall > 0]
    precision = curve.precision[curve.recall > 0]
    if not len(recall):
        return recall, precision
    return 100 * np.r_[0, recall], 100 * np.r_[precision[0], precision]


def froc(curves: Mapping[str, CurvePoints], hit: str) -> str:
    """A curve stays level after its last prediction, as it does in the scores."""
    with _axes(3.4) as axes:
        rates = np.geomspace(FROC_RATES[0], FROC_RATES[-1], 241)
        lines = []
        for curve in curves.values():
            sensitivity = np.interp(rates, np.r_[0, curve.false_per_item], np.r_[0, curve.recall])
            lines.append((rates, 100 * sensitivity))
        axes.set_xscale("log", base=2)
        axes.set_xticks(FROC_RATES, [f"{rate:g}" for rate in FROC_RATES])
        axes.set(xlim=rates[[0, -1]], xlabel="False positives per item", ylabel="Sensitivity %")
        return _curves(axes, list(curves), lines, hit, "default")


def _curves(axes: Axes, names: Sequence[str], points: Sequence[Line], title: str, drawn: str) -> str:
    lines = [
        axes.plot(*one, color=colour, linestyle=style, linewidth=2, drawstyle=drawn)[0]
        for one, colour, style in zip(points, cycle(_COLOURS), cycle(_LINES))
    ]
    axes.set(ylim=(0, 101))
    axes.set_title(title, loc="left", fontsize=10)
    axes.grid()
    _legend(axes, lines, names)
    return _image(axes)


def shares(names: Sequence[str], counts: Mapping[str, Sequence[int]], unit: str) -> str:
    """Each run's counts, as bars of their share of its total."""
    with _axes(1.1 + len(names) * (0.14 + 0.12 * len(counts)) + 0.1 * len(counts)) as axes:
        step = 0.8 / len(counts)
        bars = []
        for at, (values, colour, hatch) in enumerate(zip(counts.values(), cycle(_COLOURS), cycle(_HATCHES))):
            places = np.arange(len(names)) - 0.4 + step * (at + 0.5)
            widths = 100 * np.array(values) / max(sum(values), 1)
            bars.append(axes.barh(places, widths, step, color=colour, hatch=hatch, edgecolor="white"))
        axes.set_yticks(range(len(names)), names)
        axes.set(ylim=(len(names) - 0.5, -0.5), xlabel=f"% of {unit}")
        axes.grid(axis="x")
        _legend(axes, bars, list(counts))
        return _image(axes)


def attrition(standing: Mapping[str, Mapping[str, int]]) -> str:
    """How many of each run's cases have passed every step so far."""
    with _axes(3) as axes:
        lines = [
            axes.plot(list(map(_short, cases)), list(cases.values()), marker=marker, color=colour, clip_on=False)[0]
            for cases, colour, marker in zip(standing.values(), cycle(_COLOURS), cycle(_MARKERS))
        ]
        axes.set(ylim=(0, None), ylabel="Cases still standing")
        axes.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
        axes.tick_params(axis="x", labelrotation=30)
        axes.grid(axis="y")
        _legend(axes, lines, list(standing))
        return _image(axes)
