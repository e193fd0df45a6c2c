"""Shortcuts in a set of cases: leaks in the history, cases that text alone solves, and longest-option bias.

A flag is set in these cases:
- `has_leak`: the history names an option. With `--judge`, also a synonym, or a suspected or past mention.
- `text_solvable`: a `--probe RUN` that was asked without images got it right; with `--every-probe`, all did.
- `longest_is_correct`: the one longest option is right. A binomial test compares the share with chance (ours).
"""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import polars as pl

from volgrid.asking import Server
from volgrid.asking.judge import Judge, JudgeCase
from volgrid.asking.wording import Wording
from volgrid.errors import InputError
from volgrid.failures import Failures
from volgrid.metrics.intervals import share
from volgrid.outputs import replacing_files
from volgrid.progress import Advance
from volgrid.runs import Run, open_run
from volgrid.runs.display import write_csv
from volgrid.suites.medthinkvqa.cases import LETTERS, open_table, read_cases
from volgrid.suites.medthinkvqa.prompts import PROMPTS

_TEXT_ONLY = {"no-images", "options-only"}


class Leak(msgspec.Struct):
    leaked_options: list[Literal["A", "B", "C", "D", "E", "F", "G", "H"]]
    level: Annotated[int, msgspec.Meta(ge=0, le=3)]
    reason: str = ""


def write_audit(
    path: Path,
    out: Path,
    probes: Sequence[Path],
    every_probe: bool,
    server: Server | None,
    prompts: Path | None,
    advance: Advance,
    *,
    force: bool = False,
) -> dict[str, Any]:
    judge = Judge(server, out / "judge.jsonl", advance) if server else None
    failures = Failures()
    cases = _cases_with_options(path, failures)
    flags, summary = _audit(cases, list(map(open_run, probes)), every_probe, judge, Wording.load(PROMPTS, prompts))
    summary["ungraded"] = judge.counts["ungraded"] if judge else 0
    with replacing_files(out, "audit", force=force) as draft:
        write_csv(flags, draft.file("audit.csv"))
        draft.file("audit.json").write_text(json.dumps(summary, indent=1) + "\n")
    failures.raise_all(summary)
    return summary


def _cases_with_options(path: Path, failures: Failures) -> pl.DataFrame:
    table = open_table(path)
    cases = read_cases(table).with_columns(table.ids("item_id"))
    is_bare = cases["options"].list.len().fill_null(0) < 2
    for row in is_bare.arg_true():
        with failures.case(table.place(row)):
            raise InputError(f"{table.place(row)}: the case has no options to audit. Give MedThinkVQA's case file.")
    if is_bare.all():
        failures.raise_first()
    return cases.filter(~is_bare)


def _audit(
    cases: pl.DataFrame, probes: Sequence[Run], every_probe: bool, judge: Judge | None, wording: Wording
) -> tuple[pl.DataFrame, dict[str, Any]]:
    """A row of flags for each case, and their summary. Nothing is removed."""
    rows = cases.select("item_id", "question", "options", "correct_answer").rows()
    flags = pl.concat(
        [_leaks(rows, judge, wording), _solvable(cases, probes, every_probe), _longest(rows)], how="horizontal"
    )
    summary: dict[str, Any] = {"cases": len(cases), "leaks_by": "judge and name" if judge else "name"}
    for name in ("has_leak", "leak_includes_correct_answer", "text_solvable", "longest_is_correct"):
        summary[name] = share(int(flags[name].sum()), flags[name].count()) if flags[name].count() else None
    if longest := summary["longest_is_correct"]:
        from scipy.stats import binomtest

        counts = cases["options"].list.len().filter(flags["longest_is_correct"].is_not_null())
        longest["chance"] = sum(1 / count for count in counts) / len(counts)
        longest["p"] = float(binomtest(int(flags["longest_is_correct"].sum()), len(counts), longest["chance"]).pvalue)
    return flags.insert_column(0, cases["item_id"]), summary


def _leaks(rows: list[tuple[Any, ...]], judge: Judge | None, wording: Wording) -> pl.DataFrame:
    """An option's very name is found without a judge. Where the judge fails and no name is found, a leak is unknown."""
    material = [
        {"history": history, "options": dict(zip(LETTERS, options, strict=False))} for _, history, options, _ in rows
    ]
    cases = [JudgeCase(row[0], wording("judge_leak"), shown, Leak) for row, shown in zip(rows, material, strict=True)]
    verdicts = [judgement.verdict for judgement in judge.grade(cases)] if judge else [Leak([], 0)] * len(rows)
    found = []
    for (_, history, options, right), verdict in zip(rows, verdicts, strict=True):
        named = {
            letter
            for letter, option in zip(LETTERS, options, strict=False)
            if _words(option).strip() and _words(option) in _words(history or "")
        }
        leaked = named | (
            set(verdict.leaked_options) & set(LETTERS[: len(options)]) if verdict and verdict.level else set()
        )
        level = 3 if named else verdict.level if leaked else 0
        found.append(
            (bool(leaked), level, "".join(sorted(leaked)), right in leaked) if verdict or named else (None,) * 4
        )
    schema = {
        "has_leak": pl.Boolean,
        "leak_level": pl.Int64,
        "leaked_options": pl.String,
        "leak_includes_correct_answer": pl.Boolean,
    }
    return pl.DataFrame(found, schema, orient="row")


def _words(text: str) -> str:
    return " {} ".format(" ".join(re.findall(r"\w+", text.casefold())))


def _solvable(cases: pl.DataFrame, probes: Sequence[Run], every_probe: bool) -> pl.DataFrame:
    """Over the probes that gave the case a letter; null if none did."""
    verdicts = []
    for run in probes:
        asked = run.summary["settings"].get("asked")
        if run.summary["suite"] != "medthinkvqa" or (
            asked and (not set(asked["ablations"]) & _TEXT_ONLY or "hint" in str(asked["ablations"]))
        ):
            raise InputError(
                f"{run.path} is not a text-only MedThinkVQA run. Ask with --ablation no-images, and score that."
            )
        verdicts.append(run.items.drop_nulls("prediction").select("item_id", "correct"))
    given = pl.concat([pl.DataFrame(schema={"item_id": pl.String, "correct": pl.Boolean}), *verdicts])
    solved = given.group_by("item_id").agg(
        text_solvable=pl.col("correct").all() if every_probe else pl.col("correct").any()
    )
    return cases.select("item_id").join(solved, on="item_id", how="left", maintain_order="left").drop("item_id")


def _longest(rows: list[tuple[Any, ...]]) -> pl.DataFrame:
    """Null where several options tie for longest."""
    lengths = [(list(map(len, options)), LETTERS.index(right)) for _, _, options, right in rows]
    flags = [sizes[right] == max(sizes) if sizes.count(max(sizes)) == 1 else None for sizes, right in lengths]
    return pl.DataFrame({"longest_is_correct": flags}, {"longest_is_correct": pl.Boolean})
