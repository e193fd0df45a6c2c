"""The part of summary.json that every suite has."""

import platform
from collections import Counter
from collections.abc import Sequence
from dataclasses import fields
from datetime import UTC, datetime
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import msgspec
import polars as pl

import volgrid
from volgrid.answers import Status
from volgrid.asking.judge import Judge
from volgrid.asking.protocols import CORRECTED, PUBLISHED
from volgrid.metrics.intervals import summarise
from volgrid.metrics.statistics import agreement
from volgrid.runs.display import number, percent
from volgrid.scoring.item_ids import RESPELLED
from volgrid.scoring.suite import Grading, Request, Suite

if TYPE_CHECKING:
    from volgrid.metrics.boxes.evaluation import Tally

_MOST_NAMED = 10
_SAMPLED_BOXES = 100_000
_SAME_BOX_LEAST = 5
_SAME_BOX_SHARE = 0.2  # a run warns if so many answers give one wrong box, as when a model copies the prompt's example


def common_summary(
    suite: Suite, request: Request, grading: Grading, items: pl.LazyFrame, tally: "Tally | None", counts: Counter[str]
) -> dict[str, Any]:
    columns = items.collect_schema().names()
    resample_by = request.resample_by or grading.resample_by
    breakdowns = [name for name in dict.fromkeys((*suite.breakdowns, *request.by)) if name in columns]
    labels = suite.labels(columns)
    pooled = [name for name, score in labels.items() if score.pooled]
    scores, by_group = summarise(items, list(labels), breakdowns, resample_by, pooled)
    statuses = dict(items.group_by("status").len().collect(engine="streaming").rows())
    summary: dict[str, Any] = {
        "protocol": grading.protocol,
        "model": request.model or grading.model,
        "headline": [name for name in suite.headline if name in scores],
        "scores": scores,
        "labels": {name: labels[name]._asdict() for name in scores},
        "breakdowns": {name: groups for name, groups in by_group.items() if set(groups) != {"(none)"}},
        "resampled_by": resample_by,
        "statuses": dict.fromkeys(map(str, Status), 0) | statuses,
        "counts": dict(sorted((+counts).items())),
        "tables": {},
        "notes": grading.notes,
        "settings": _settings(suite, request, grading),
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {"volgrid": volgrid.__version__, "python": platform.python_version()}
        | {package: version(package) for package in ("numpy", "numba", "polars")},
    }
    if scores and all(estimate["low"] is None for estimate in scores.values()):
        summary["notes"].append(f"There are no intervals, because all items share one {resample_by}.")
    if respelled := counts[RESPELLED]:
        summary["notes"].append(
            f"{respelled:,} ids differ from the references' only in zeros, case or spaces, and were matched."
        )
    if tally and tally.failures:
        from volgrid.metrics.boxes.failures import summarise_failures

        summary["failures"] = summarise_failures(tally.failures)
    ranking = tally.ranking() if tally and not tally.unscored else None
    if ranking:
        summary["ranking"] = ranking
    if request.judge:
        _add_judge(request.judge, summary)
    if "judge_correct" in columns:
        _add_judges_agreement(items, summary)
    return summary


def _add_judges_agreement(items: pl.LazyFrame, summary: dict[str, Any]) -> None:
    pairs = items.select("person_correct", "judge_correct").drop_nulls().collect()
    if len(pairs):
        summary["agreement"] = agreement(pairs["person_correct"].to_list(), pairs["judge_correct"].to_list())
        add_agreement(summary, "The judge against people", summary["agreement"])


def _settings(suite: Suite, request: Request, grading: Grading) -> dict[str, Any]:
    settings = {one.name: getattr(request.options, one.name) for one in fields(request.options)}
    if "subset" in suite.takes:
        settings |= {"where": request.subset.where, "subjects": request.subset.subjects}
    settings["store"] = request.store
    settings |= grading.settings
    if request.asked:
        settings["asked"] = request.asked
    return msgspec.to_builtins(settings, enc_hook=str)


def _add_judge(judge: Judge, summary: dict[str, Any]) -> None:
    summary["judge"] = {"server": judge.server.url, "settings": judge.server.settings(), "ungraded": 0, **judge.counts}
    if ungraded := judge.counts["ungraded"]:
        summary["notes"].append(
            f"The judge left {ungraded:,} ungraded. They are out of the scores, not wrong, which can bias them: run "
            f"this again to finish. {judge.last_error}"
        )


def add_repeated_box(summary: dict[str, Any], boxes: pl.LazyFrame) -> None:
    """A note if many answers hold one box that is no hit, as when a model copies the prompt's example."""
    corners = ["x1", "y1", "x2", "y2"]
    given = boxes.head(_SAMPLED_BOXES).filter(pl.col("side") == "predicted").select("row", "cause", *corners).collect()
    missed = given.filter(pl.col("cause") != "hit", pl.col("x2") > pl.col("x1")).unique(["row", *corners])
    answers = given["row"].n_unique()
    for *box, count in missed.group_by(corners).len().top_k(1, by=["len", *corners]).rows():
        if count >= max(_SAME_BOX_LEAST, _SAME_BOX_SHARE * answers):
            summary["notes"].append(
                f"Warning: {count:,} of {answers:,} answers with boxes give the same box, x1 y1 x2 y2 = "
                f"{' '.join(f'{value:g}' for value in box)}. The model may be copying the prompt's example."
            )


def naming(what: str, names: Sequence[object]) -> list[str]:
    """A note that counts and names some cases, if there are any."""
    if not names:
        return []
    shown = "; ".join(str(name)[:1000] for name in names[:_MOST_NAMED])
    if len(names) > _MOST_NAMED:
        shown += " …"
    return [f"{what} ({len(names):,}): {shown}"]


def add_table(summary: dict[str, Any], heading: str, headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """A table as people read it, for the screen and the report."""
    if rows:
        summary["tables"][heading] = {"headings": list(headings), "rows": [list(map(str, row)) for row in rows]}


def add_disagreement(summary: dict[str, Any]) -> None:
    """Takes the tallies of a sample out of the counts, and adds a note if the protocols disagree on it."""
    parts = []
    for score, label in summary["labels"].items():
        sampled = summary["counts"].pop(f"sampled_{score}", 0)
        differing = summary["counts"].pop(f"differing_{score}", 0)
        if differing:
            parts.append(f"{label['title']} on {differing:,} of {sampled:,} items")
    if parts:
        summary["notes"].append(
            f"The {PUBLISHED} and {CORRECTED} protocols disagree on a sample of this file: {' and '.join(parts)}. "
            f"These figures compare with the paper's; for what the answers mean, add --protocol {CORRECTED}"
            + (", which may ask for --image-size or --dialect." if "v_score" in summary["scores"] else ".")
        )


def add_agreement(summary: dict[str, Any], heading: str, found: dict[str, Any]) -> None:
    row = [f"{found['pairs']:,}", percent(found["agreement"]), number(found["cohens_kappa"]), number(found["phi_mcc"])]
    add_table(summary, heading, ["Pairs", "Agreement %", "Cohen's kappa", "Phi"], [row])
