"""Several runs side by side: a leaderboard, and differences on the items that two runs share."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Any

import polars as pl

from volgrid.errors import InputError
from volgrid.metrics.detection import COLUMNS
from volgrid.metrics.intervals import (
    bootstrap_p,
    cluster_totals,
    clustered,
    estimates,
    pooled_estimate,
    resampled_means,
    resampled_pools,
)
from volgrid.metrics.scores import Score
from volgrid.metrics.statistics import chi_square, holm, mcnemar, sign_flip
from volgrid.runs.run import Run, labels_of, open_run

_DIFFERENCES = (
    dict.fromkeys(("first", "second", "score", "test"), pl.String)
    | {"items": pl.Int64}
    | dict.fromkeys(("difference", "low", "high", "p", "p_holm"), pl.Float64)
)


@dataclass(frozen=True, slots=True)
class Comparison:
    """`leaderboard` has a row per run, best first, with each score and its `_low` and `_high`. `differences` has a
    row per pair of runs and score: `first` minus `second`, over the `items` that both have a score for. The
    `test` of a right-or-wrong score is McNemar's, or a sign-flip test of whole patients where one has several items.
    Other scores take the bootstrap. Where independent items differ between the runs, a chi-square row compares all of
    each run's. `p_holm` is corrected for all the rows.
    """

    scores: list[str]
    leaderboard: pl.DataFrame
    differences: pl.DataFrame
    notes: list[str]
    labels: dict[str, Score] = field(default_factory=dict)


def run_names(runs: Sequence[Run]) -> list[str]:
    """The models' names, or the folders' where those repeat."""
    options = [[run.summary["model"] for run in runs], [run.path.resolve().name for run in runs]]
    options.append([str(run.path) for run in runs])
    if (names := next((names for names in options if len(set(names)) == len(runs)), None)) is None:
        raise InputError("The same run is given twice. Give each run once.")
    return names


def compare(runs: Sequence[Run | Path | str], scores: Sequence[str] = ()) -> Comparison:
    """Compare runs of one suite on `scores` (by default the headline ones), ranked by the first."""
    opened = [run if isinstance(run, Run) else open_run(run) for run in runs]
    if len(suites := {run.summary["suite"]: run.path for run in opened}) != 1:
        found = ", ".join(f"{path} is {suite}" for suite, path in suites.items())
        raise InputError(f"Give runs of one suite to compare ({found or 'there are none'}).")
    if len({run.summary["settings"].get("absent_labels") for run in opened}) > 1:
        old = next(run.path for run in opened if "absent_labels" not in run.summary["settings"])
        raise InputError(f"{old} counts labels that both masks lack as right, and newer runs do not. Score it again.")
    known = list(dict.fromkeys(name for run in opened for name in run.summary["scores"]))
    scores = list(dict.fromkeys(scores or (name for run in opened for name in run.summary["headline"])))
    if unknown := [name for name in scores if name not in known]:
        raise InputError(f"No run has the score {unknown[0]!r}. Choose from: {', '.join(known)}.")
    if not scores:
        raise InputError("These runs have no scores to compare. Score files that have references.")
    for name in scores:
        units = {own[name].unit for own in (labels_of(run.summary) for run in opened) if name in own}
        if len(units) > 1:
            raise InputError(
                f"These runs have {name} in {' and in '.join(sorted(units))}. Score all with one --spacing."
            )
    named = dict(zip(run_names(opened), opened, strict=True))
    board = pl.DataFrame([_entry(name, run, scores) for name, run in named.items()], infer_schema_length=None)
    labels = labels_of(*(run.summary for run in opened))
    descending = not labels[scores[0]].lower_is_better
    board = board.sort(scores[0], descending=descending, nulls_last=True, maintain_order=True)
    pairs = [
        {"first": first, "second": second, **row}
        for first, second in combinations(board["run"], 2)
        for row in _differences(named[first], named[second], scores)
    ]
    for pair, corrected in zip(pairs, holm([pair["p"] for pair in pairs]), strict=True):
        pair["p_holm"] = corrected
    ranks = board[scores[0]].cast(pl.Float64).rank("min", descending=descending).alias("rank")
    differences = pl.DataFrame(pairs, _DIFFERENCES)
    return Comparison(scores, board.insert_column(0, ranks), differences, _notes(named, pairs, scores), labels)


def _entry(name: str, run: Run, scores: Sequence[str]) -> dict[str, Any]:
    entry = {"run": name, "protocol": run.summary["protocol"], "items": run.summary["items"]}
    for score in scores:
        estimate = run.summary["scores"].get(score, {})
        entry |= {
            score: estimate.get("mean"),
            f"{score}_low": estimate.get("low"),
            f"{score}_high": estimate.get("high"),
        }
    return entry


def _differences(first: Run, second: Run, scores: Sequence[str]) -> list[dict[str, Any]]:
    """Both runs get the same resamples, so an item that is hard for both adds nothing to the interval."""
    scores = [name for name in scores if name in first.summary["scores"] and name in second.summary["scores"]]
    pooled = [name for name in scores if labels_of(first.summary)[name].pooled]
    means = [name for name in scores if name not in pooled]
    if not set(COLUMNS) <= set(first.scan().collect_schema()):  # AP and FROC of boxes are not kept by item
        pooled = []
    return _mean_differences(first, second, means) + (_pooled_differences(first, second, pooled) if pooled else [])


def _pooled_differences(first: Run, second: Run, scores: Sequence[str]) -> list[dict[str, Any]]:
    groups = first.scan().select("item_id", group_id=first.summary["resampled_by"])
    groups, clusters = clustered(groups.join(second.scan(), on="item_id", how="semi"), "group_id")
    if not clusters:
        return []
    tables = [groups.join(run.scan().select("item_id", *COLUMNS), on="item_id").collect() for run in (first, second)]
    ahead, behind = (resampled_pools(table, clusters, scores) for table in tables)
    return [
        _difference(name, pooled_estimate(drawn, tables[0]), drawn[1:])
        for name in ahead
        if name in behind
        for drawn in [ahead[name] - behind[name]]
    ]


def _difference(score: str, estimate: dict[str, Any], resampled: Any) -> dict[str, Any]:
    row = {"score": score, "test": "bootstrap", "items": estimate["count"], "difference": estimate["mean"]}
    p = None if estimate["low"] is None else bootstrap_p(resampled)
    return row | {"low": estimate["low"], "high": estimate["high"], "p": p}


def _mean_differences(first: Run, second: Run, scores: Sequence[str]) -> list[dict[str, Any]]:
    cluster = first.summary["resampled_by"]
    values = [pl.col(name).cast(pl.Float64) for name in scores]
    binary = [name for name in scores if _is_binary(first, name) and _is_binary(second, name)]
    paired = (
        first.scan()
        .select("item_id", pl.col(cluster).alias("group_id"), *values)
        .join(second.scan().select("item_id", *values), on="item_id")
        .with_columns(pl.col(name) - pl.col(f"{name}_right") for name in scores)
    )
    paired, clusters = clustered(paired, "group_id")
    totals = cluster_totals(paired, clusters, scores, pl.col("item_id").is_not_null()) if scores and clusters else {}
    rows: list[dict[str, Any]] = []
    for sums, counts in totals.values():
        means = resampled_means(sums, counts)
        for name, estimate in estimates(sums, counts, scores).items():
            rows.append(_difference(name, estimate, means[:, scores.index(name)]))
            if name in binary:
                rows[-1] |= _paired_test(sums[:, scores.index(name)], paired, name)
    shared = {row["score"]: row["items"] for row in rows}
    for name in binary:
        both = [run.summary["scores"][name] for run in (first, second)]
        if (sizes := [one["count"] for one in both]) != [shared.get(name)] * 2 and all(
            map(_independent, (first, second))
        ):
            p = chi_square([round(one["mean"] * one["count"]) for one in both], sizes)
            difference = both[0]["mean"] - both[1]["mean"]
            rows.append({"score": name, "test": "chi-square", "items": sum(sizes), "difference": difference, "p": p})
    return rows


def _independent(run: Run) -> bool:
    groups = pl.col(run.summary["resampled_by"]).drop_nulls()
    return not run.scan().select(groups.is_duplicated().any()).collect().item()


def _paired_test(sums: Any, paired: pl.LazyFrame, score: str) -> dict[str, Any]:
    """McNemar's test holds for independent items. Where a patient has several, whole patients change sides."""
    counts = {"ahead": (pl.col(score) > 0).sum(), "behind": (pl.col(score) < 0).sum()}
    *differing, repeated = (
        paired.select(**counts, some=pl.col("group_id").drop_nulls().is_duplicated().any()).collect().row(0)
    )
    return {"test": "sign-flip", "p": sign_flip(sums)} if repeated else {"test": "McNemar", "p": mcnemar(*differing)}


def _is_binary(run: Run, score: str) -> bool:
    if run.scan().collect_schema()[score] == pl.Boolean:
        return True
    declared = labels_of(run.summary)[score].right_or_wrong
    return declared and run.scan().select(pl.col(score).is_in([0.0, 1.0]).all()).collect().item()


def _notes(named: dict[str, Run], pairs: list[dict[str, Any]], scores: Sequence[str]) -> list[str]:
    notes = []
    if len({run.summary["protocol"] for run in named.values()}) > 1:
        notes.append("The runs were scored under different protocols, which explains part of any difference.")
    if len({bool(run.summary["settings"].get("by_label")) for run in named.values()}) > 1:
        notes.append("Only some of the runs were scored by label, which explains part of any difference.")
    counts = {(name, score): e["count"] for name, run in named.items() for score, e in run.summary["scores"].items()}
    pairs = [pair for pair in pairs if pair["test"] != "chi-square"]
    if any(pair["items"] < counts[pair[side], pair["score"]] for pair in pairs for side in ("first", "second")):
        notes.append("The runs do not cover the same items. A paired difference is over the items that both have.")
    unpaired = [name for name in scores if all(pair["score"] != name for pair in pairs)]
    if pairs and unpaired:
        notes.append(f"There are no paired differences of {', '.join(unpaired)}. Compare the runs' intervals.")
    if len(named) > 1 and not pairs:
        notes.append("There are no paired differences: the runs share no item that has these scores.")
    return notes
