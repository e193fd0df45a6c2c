"""The benchmark's own summary sections, in its percentages and with its rounding."""

from typing import Any

import polars as pl

from volgrid.asking.protocols import PUBLISHED
from volgrid.scoring.summary import add_disagreement, add_table
from volgrid.suites.braintrace import bootstrap

_CASES, _STEPS = 70, 6
_BUCKETS = {
    "1 Det": "L1-ABN", "2 App": "L2-APP", "3 Effect": "L3-EFF", "4 Traj": "L4-TRJ",
    "5 Imp": "IMP", "5 Comp": "CMP", "5 Diff": "DIF",
}  # fmt: skip
_TRACK = pl.col("track").fill_null("_unspecified")


def cds(accuracy: float, chance: float) -> float:
    """How far accuracy has come from chance to perfect. All three are percentages."""
    return 0.0 if chance == 100 else max(0.0, (accuracy - chance) / (100 - chance)) * 100


def add_sections(items: pl.LazyFrame, summary: dict[str, Any]) -> None:
    add_disagreement(summary)
    _closed_form(
        items.drop_nulls("correct")
        .select("correct", "track", "level", "sub_category", pl.col("options").list.len())
        .collect(),
        summary,
    )
    _open_ended(items.filter(pl.col("item_pass").is_not_null(), pl.col("quality").is_not_null()).collect(), summary)
    _chain(items.drop_nulls("case_id").collect(), summary)


def _groups(items: pl.DataFrame, name: pl.Expr) -> list[tuple[str, pl.DataFrame]]:
    parts = items.with_columns(group=name).partition_by("group", as_dict=True)
    return sorted(((str(value), part) for (value,), part in parts.items()), key=lambda pair: pair[0])


def _closed_form(items: pl.DataFrame, summary: dict[str, Any]) -> None:
    names = {
        "per_track_overall": _TRACK,
        "per_level": pl.col("level").fill_null("_unspecified"),
        "per_track_subcat": _TRACK + "::" + pl.col("sub_category").fill_null("_unspecified"),
    }
    sections: dict[str, Any] = {section: {} for section in names}
    rows = []
    groups = [(section, *group) for section, name in names.items() for group in _groups(items, name)]
    intervals = bootstrap.exact_intervals([group["correct"].to_numpy() for _, _, group in groups])
    for (section, value, group), (low, high) in zip(groups, intervals, strict=True):
        flags, options = group["correct"].to_numpy(), group["options"].filter(group["options"] >= 2)
        accuracy = flags.sum() / len(flags) * 100
        found = sections[section].setdefault(value, {"n": len(flags), "n_correct": int(flags.sum())})
        found |= {"accuracy_pct": round(float(accuracy), 2), "ci95_pct": [round(low, 2), round(high, 2)]}
        if section != "per_track_subcat":
            chance = sum(1 / count for count in options.to_list()) / (len(options) or 1) * 100
            found |= {"chance_pct": round(chance, 2), "cds_pct": round(cds(float(accuracy), chance), 2)}
            found |= {} if summary["protocol"] == PUBLISHED else {"above_chance": low > chance}
            figures = [f"{accuracy:.2f} [{low:.2f}, {high:.2f}]", f"{chance:.2f}", f"{found['cds_pct']:.2f}"]
            rows.append([f"level {value}" if section == "per_level" else value, f"{len(flags):,}", *figures])
    summary["closed_form"] = sections
    add_table(summary, "Closed-form, items resampled", ["Group", "Items", "Accuracy %", "Chance %", "CDS %"], rows)


def _open_ended(items: pl.DataFrame, summary: dict[str, Any]) -> None:
    bucket = (pl.col("level") + " " + pl.col("sub_category")).replace_strict(_BUCKETS, default="_unbucketed")
    means = {
        "item_pass_rate_pct": (pl.col("item_pass").mean() * 100, 2),
        "mean_slot_match_rate": (pl.col("slot_match").mean(), 4),
        "mean_quality_1_5": (pl.col("quality").mean(), 3),
        "faithfulness_composite": (pl.col("faithfulness").mean(), 4),
        "n_critical_errors_mean": (pl.col("critical_errors").mean(), 3),
        "n_unsupported_claims_mean": (pl.col("unsupported_claims").mean(), 3),
    }
    summary["open_ended"] = sections = {
        section: {
            value: {"n": len(group)}
            | {key: round(group.select(mean).item(), places) for key, (mean, places) in means.items()}
            for value, group in _groups(items, name)
        }
        for section, name in (("by_bucket", bucket), ("by_track", _TRACK), ("by_track_bucket", _TRACK + "::" + bucket))
    }
    headings = [
        "Group",
        "Items",
        "Pass %",
        "Slot match",
        "Quality 1–5",
        "Faithfulness",
        "Critical errors",
        "Unsupported",
    ]
    add_table(
        summary, "Open-ended", headings, [[name, *one.values()] for name, one in sections["by_track_bucket"].items()]
    )


def _chain(steps: pl.DataFrame, summary: dict[str, Any]) -> None:
    """What the judge left ungraded leaves the denominators, even the fixed ones."""
    cases = steps.drop_nulls("case_success")
    step_count, case_count, listed = steps["step_pass"].count(), len(cases), steps["case_id"].n_unique()
    if not step_count:
        return
    if summary["protocol"] == PUBLISHED and listed < _CASES:
        step_count, case_count = step_count + max(0, _CASES * _STEPS - len(steps)), case_count + _CASES - listed
        summary["notes"].append(
            f"The item table has {listed} of the {_CASES} chains. The scores above are over those; the published "
            f"protocol's step_pass_pct and cesr_pct in summary.json count the other {_CASES - listed} as failed."
        )
    failed, standing, attrition = cases["first_failed_step"], len(cases), []
    for step in steps["step_id"].unique(maintain_order=True):
        lost, there = int((failed == step).sum()), steps.filter(step_id=step)["step_pass"]
        standing -= lost
        attrition.append(
            {
                "step_id": step,
                "passed": int(there.sum()),
                "graded": there.count(),
                "first_failures": lost,
                "cases_standing": standing,
            }
        )
    summary["chain"] = {
        "steps": step_count,
        "cases": case_count,
        "graded_cases": len(cases),
        "step_pass_pct": round(steps["step_pass"].sum() / step_count * 100, 2),
        "cesr_pct": round(cases["case_success"].sum() / case_count * 100, 2) if case_count else None,
        "ge_k_of_6": {
            str(k): round((cases["steps_passed"] >= k).sum() / case_count * 100, 2)
            for k in range(1, _STEPS + 1)
            if case_count
        },
        "attrition": attrition,
    }
    headings = ["Step", "Passed", "Graded", "Cases that first fail here", "Cases still standing"]
    add_table(summary, "Where cases fail", headings, [list(one.values()) for one in attrition])
