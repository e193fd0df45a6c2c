"""The report's sections of tables and plots."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from volgrid.metrics.scores import Score
from volgrid.report.runs import charts
from volgrid.report.runs.curves import curves
from volgrid.report.runs.items import RunItems
from volgrid.runs import Run, display
from volgrid.runs.comparison import compare
from volgrid.runs.run import labels_of

Summaries = Mapping[str, Mapping[str, Any]]

_MOST_GROUPS = 50
_MOST_OPEN_ROWS = 12
_CAUSES = {
    "hit": "IoU of 0.5 or more",
    "wrong_label": "the right place, under another label",
    "wrong_size": "the right place, too large or small",
    "wrong_place": "the right frame, but off target",
    "wrong_frame": "the right place, on another frame",
    "wrong_side": "mirrored left to right about the scan's middle",
    "missed": "no prediction explains it",
    "invented": "a prediction with no reference",
}


class ReportTable(NamedTuple):
    """The first `labels` columns are words, and the rest are figures. A folded table opens on a click."""

    caption: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1
    folded: bool = False


class ReportSection(NamedTuple):
    """`charts` are images by their description."""

    heading: str
    lead: str
    tables: Sequence[ReportTable]
    charts: Mapping[str, str] = {}
    notes: Sequence[str] = ()


_EMPTY = ReportSection("", "", [])


def sections(runs: Mapping[str, Run], loaded: Sequence[RunItems]) -> dict[str, ReportSection]:
    """By anchor. Those with nothing to show are left out. The tables are from `runs`, and the curves from `loaded`."""
    summaries = {name: run.summary for name, run in runs.items()}
    shows_masks = loaded[0].suite.shows_masks
    shown_with_masks = ["label"] if shows_masks else []
    found = {
        "leaderboard": _leaderboard(runs, summaries),
        "controls": _controls(summaries),
        "masks": _masks(summaries) if shows_masks else _EMPTY,
        "curves": _curves(loaded),
        "tasks": ReportSection("Tasks", "The benchmark's own tables.", _own_tables(summaries)),
        "failures": _failures(summaries),
        "attrition": _attrition(summaries),
        "subgroups": _subgroups(summaries, skipped=shown_with_masks),
        "statuses": _statuses(summaries),
    }
    return {anchor: one for anchor, one in found.items() if one.charts or any(table.rows for table in one.tables)}


def _union(lists: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(name for names in lists for name in names))


def _words(name: str) -> str:
    return name.replace("_", " ")


def _estimate(score: Score, one: Mapping[str, Any] | None) -> str:
    return display.estimate(score, **one) if one else "–"


def _of_all_runs(tables: Mapping[str, display.Rows], labels: int) -> ReportTable:
    """Each run's rows under the headings that they share, with the run's name first."""
    headings, _ = next(iter(tables.values()))
    rows = [[name, *row] for name, (_, own_rows) in tables.items() for row in own_rows]
    return ReportTable("", ["Run", *headings], rows, labels)


def _leaderboard(runs: Mapping[str, Run], summaries: Summaries) -> ReportSection:
    labels = labels_of(*summaries.values())
    every = [
        [score.heading, *(_estimate(score, one["scores"].get(name)) for one in summaries.values())]
        for name, score in labels.items()
    ]
    all_scores = ReportTable("All scores", ["Score", *runs], every, folded=True)
    if not any(one["headline"] for one in summaries.values()):
        return ReportSection("Leaderboard", "These runs have no headline score.", [all_scores])
    compared = compare(list(runs.values()))
    tables = [
        _scores_first(*display.leaderboard_rows(compared)),
        ReportTable("Differences on shared items", *display.difference_rows(compared), labels=3, folded=True),
        all_scores,
    ]
    plots = {
        f"{labels[score].title} of each run, with its interval": charts.intervals(
            labels[score], {name: one["scores"].get(score) for name, one in summaries.items()}
        )
        for score in compared.scores
    }
    units = " or ".join(_union([one["resampled_by"]] for one in summaries.values()))
    return ReportSection(
        "Leaderboard",
        f"{display.basis(labels)} Brackets and bars are 95% intervals, resampled by {units}.",
        tables,
        plots,
        compared.notes,
    )


def _controls(summaries: Summaries) -> ReportSection:
    controls = display.control_names(summaries.values())
    table = _of_all_runs({name: display.control_rows(one, controls) for name, one in summaries.items()}, labels=2)
    notes = []
    for name, summary in summaries.items():
        labels = labels_of(summary)
        margins = summary.get("margins", {})
        doubted = [labels[score] for score, margin in margins.items() if (margin["low"] or 0) <= 0]
        if titles := [score.title for score in doubted if not score.minor]:
            notes.append(f"{name} is not shown to be better than a blind model by {', '.join(titles)}.")
    return ReportSection("Controls", display.about_controls(controls), [table], notes=notes)


def _scores_first(headings: list[str], rows: list[list[str]]) -> ReportTable:
    """Before the protocol and the count, so that a narrow screen shows them."""

    def reordered(row: list[str]) -> list[str]:
        rank, run, protocol, count, *scores = row
        return [rank, run, *scores, protocol, count]

    return ReportTable("", reordered(headings), [reordered(row) for row in rows], labels=2)


def _masks(summaries: Summaries) -> ReportSection:
    """The page's script adds each label's worst case."""
    parts = {name: one["breakdowns"].get("label", {}) for name, one in summaries.items()}
    scores = {name: score for name, score in labels_of(*summaries.values()).items() if not score.minor}
    headline = _union(one["headline"] for one in summaries.values())
    labels = _union(parts.values())

    def table(caption: str, names: Sequence[str]) -> ReportTable:
        rows = [
            [label, run, f"{max(one['count'] for one in part[label].values()):,}"]
            + [_estimate(scores[name], part[label].get(name)) for name in names]
            for label in labels
            for run, part in parts.items()
            if part.get(label)
        ]
        headings = ["Label", "Run", "Cases", *(scores[name].heading for name in names)]
        return ReportTable(caption, headings, rows, labels=2, folded=bool(caption))

    if not labels:
        return _EMPTY
    first = headline[0]
    means = {run: [part.get(label, {}).get(first) for label in labels] for run, part in parts.items()}
    return ReportSection(
        "Masks by label",
        "Each score is a mean over cases, with its 95% interval.",
        [table("", headline), table("The other scores", [name for name in scores if name not in headline])],
        {f"{scores[first].title} of each label": charts.by_group(scores[first], labels, means)},
    )


def _curves(runs: Sequence[RunItems]) -> ReportSection:
    found = {items.name: curves(items) for items in runs}
    plots = {}
    for hit in _union(found.values()):
        lines = {name: one[hit] for name, one in found.items() if hit in one}
        plots[f"Precision against recall {hit}".strip()] = charts.precision_recall(lines, hit)
        plots[f"FROC {hit}".strip()] = charts.froc(lines, hit)
    table = _of_all_runs({items.name: display.ranking_rows(items.summary) for items in runs}, labels=3)
    return ReportSection(
        "Precision-recall and FROC",
        "The findings of all items are pooled, and each curve follows the threshold of confidence as it falls.",
        [table],
        plots,
    )


def _own_tables(summaries: Summaries) -> list[ReportTable]:
    """The runs' like tables as one, without the columns that no run has a value for."""
    merged: dict[tuple[str, ...], list[list[str]]] = {}
    for name, summary in summaries.items():
        for caption, table in summary["tables"].items():
            merged.setdefault((caption, *table["headings"]), []).extend([name, *row] for row in table["rows"])
    tables = []
    for (caption, *headings), rows in merged.items():
        columns = [column for column in zip(["Run", *headings], *rows, strict=True) if set(column[1:]) != {"–"}]
        kept, *cells = zip(*columns, strict=True)
        tables.append(ReportTable(caption, kept, cells))
    return tables


def _failures(summaries: Summaries) -> ReportSection:
    found = {name: one["failures"] for name, one in summaries.items() if "failures" in one}
    causes = [
        cause
        for cause in _union(one["all"] for one in found.values())
        if any(one["all"].get(cause) for one in found.values())
    ]
    counts = {name: [one["all"].get(cause, 0) for cause in causes] for name, one in found.items()}
    rows = [
        [_words(cause), _CAUSES.get(cause, ""), *(f"{one[at]:,}" for one in counts.values())]
        for at, cause in enumerate(causes)
    ]
    tables = [ReportTable("", ["Cause", "Meaning", *found], rows, labels=2)]
    for part, heading in (("by_size", "Size"), ("by_label", "Label")):
        rows = [
            [group, name, *(f"{one[part][group].get(cause, 0):,}" for cause in causes)]
            for group in _union(one[part] for one in found.values())
            for name, one in found.items()
            if any(one[part].get(group, {}).values())
        ]
        tables.append(
            ReportTable(f"By {heading.lower()}", [heading, "Run", *map(_words, causes)], rows, 2, folded=True)
        )
    plots = {}
    if causes:
        plots["The share of boxes with each cause"] = charts.shares(list(map(_words, causes)), counts, "boxes")
    return ReportSection(
        "Failures by cause",
        "Counts are pooled over boxes. Every reference box counts once, and so does every invented one.",
        tables,
        plots,
    )


def _attrition(summaries: Summaries) -> ReportSection:
    standing = {}
    for name, summary in summaries.items():
        chain = summary.get("chain", {})
        if chain.get("graded_cases"):
            after_steps = {step["step_id"]: step["cases_standing"] for step in chain["attrition"]}
            standing[name] = {"start": chain["graded_cases"]} | after_steps
    rows = [[step, *(str(one.get(step, "–")) for one in standing.values())] for step in _union(standing.values())]
    plots = {"Cases still standing after each step": charts.attrition(standing)} if standing else {}
    return ReportSection(
        "Case attrition",
        "A case stands while it has passed every step so far.",
        [ReportTable("", ["After", *standing], rows)],
        plots,
    )


def _subgroups(summaries: Summaries, skipped: Sequence[str]) -> ReportSection:
    labels = labels_of(*summaries.values())
    headline = {name: labels[name] for name in _union(one["headline"] for one in summaries.values())}
    tables = []
    notes = []
    for column in _union(one["breakdowns"] for one in summaries.values()):
        if column in skipped:
            continue
        breakdowns = [one["breakdowns"].get(column, {}) for one in summaries.values()]
        groups = _union(breakdowns)
        rows = [row for group in groups[:_MOST_GROUPS] for row in _group_rows(group, headline, breakdowns)]
        headings = ["Group", "Score", "Items", *summaries]
        tables.append(ReportTable(f"By {_words(column)}", headings, rows, labels=2, folded=len(rows) > _MOST_OPEN_ROWS))
        if len(groups) > _MOST_GROUPS:
            notes.append(f"{len(groups) - _MOST_GROUPS:,} more groups by {column} are in each run's summary.json.")
    return ReportSection(
        "Subgroups", f"The headline scores within each group of items. {display.basis(labels)}", tables, notes=notes
    )


def _group_rows(group: str, scores: Mapping[str, Score], breakdowns: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    """A row for each score that some run has in the group, with a cell for each run."""
    rows = []
    for name, score in scores.items():
        estimates = [breakdown.get(group, {}).get(name) for breakdown in breakdowns]
        if any(estimates):
            sizes = dict.fromkeys(f"{one['count']:,}" for one in estimates if one)
            rows.append(
                [_words(group), score.heading, " / ".join(sizes), *(_estimate(score, one) for one in estimates)]
            )
    return rows


def _statuses(summaries: Summaries) -> ReportSection:
    def table(caption: str, heading: str, part: str) -> ReportTable:
        parts = [one[part] for one in summaries.values()]
        rows = [[_words(name), *(f"{one.get(name, 0):,}" for one in parts)] for name in _union(parts)]
        return ReportTable(caption, [heading, *summaries], rows, folded=bool(caption))

    notes = []
    for note in _union(one["notes"] for one in summaries.values()):
        runs = [name for name, one in summaries.items() if note in one["notes"]]
        notes.append(f"{', '.join(runs)}: {note}")
    tables = [table("", "Status", "statuses"), table("Also counted", "What", "counts")]
    return ReportSection("Answer statuses", "What became of every answer.", tables, notes=notes)
