"""The judge's step verdicts against people's.

`--step-labels FILE` is a table of `title`, `clinical_history` and `human_factual1` onward, and optionally
`human_critical1` and `human_error_types1` onward. `step_agreement` gives Cohen's κ, φ and the counts.
"""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from volgrid.errors import InputError
from volgrid.formats.tables import read_table
from volgrid.metrics.statistics import agreement
from volgrid.suites.medthinkvqa.steps import ERROR_TYPES, Check

_TRUE, _FALSE = {"true", "t", "1", "yes", "y", "correct", "critical"}, {"false", "f", "0", "no", "n", "incorrect"}
_IMAGE, _REASONING, _KNOWLEDGE, _SCENARIO = ERROR_TYPES
_STEMS = {"reason": _REASONING, "image": _IMAGE, "clinic|scenario|senario": _SCENARIO, "medical|knowledge": _KNOWLEDGE}


def error_types(text: str | None) -> list[str]:
    parts = filter(None, map(str.strip, re.split(r"[;,/|]", text or "")))
    named = (next((name for stem, name in _STEMS.items() if re.search(stem, part, re.I)), part) for part in parts)
    return list(dict.fromkeys(named))


def step_agreement(path: Path, items: pl.DataFrame) -> dict[str, Any]:
    """Cases join on their title and history, and steps by position. The ratio and the counts are the people's."""
    judged = items.drop_nulls("explanation_steps_checks")
    checks = {
        _joined(title, history): msgspec.json.decode(text, type=list[Check])
        for title, history, text in judged.select("item_id", "question", "explanation_steps_checks").rows()
    }
    table = read_table(path, ["title", "clinical_history"])
    columns = {name.replace("_", ""): name for name in table.frame.columns}
    if "humanfactual1" not in columns:
        raise InputError(f"{path}: no column 'human_factual1'. Give one such column for each step.")
    cells = {short: table.text(name, optional=True).to_list() for short, name in columns.items()}
    person, judge, critical, skipped = list[bool](), list[bool](), list[bool](), 0
    errors, critical_errors = Counter[str](), Counter[str]()
    for row, names in enumerate(zip(cells["title"], cells["clinicalhistory"], strict=True)):
        verdicts = checks.get(_joined(*names), [])
        for number in (int(short[12:]) for short in cells if re.fullmatch(r"humanfactual[1-9]\d*", short)):
            factual, vital, kinds = (
                cells.get(f"human{name}{number}", [None] * len(table))[row]
                for name in ("factual", "critical", "errortypes")
            )
            if (label := _flag(factual)) is None or number > len(verdicts):
                skipped += factual is not None
                continue
            person.append(label)
            judge.append(verdicts[number - 1].is_factual)
            critical.append(bool(_flag(vital)))
            errors.update(error_types(kinds))
            critical_errors.update(error_types(kinds) if critical[-1] else ())
    if not person:
        raise InputError(f"{path}: no labelled step has a verdict of the judge. Add --judge, and check the titles.")
    return agreement(person, judge) | {
        "matched_step_pairs": len(person),
        "labels_skipped": skipped,
        "critical_step_ratio": sum(critical) / len(person),
        "error_type_counts": dict(errors),
        "critical_error_type_counts": dict(critical_errors),
    }


def _joined(title: str | None, history: str | None) -> str:
    return " ".join(f"{title or ''} {history or ''}".lower().split())


def _flag(cell: str | None) -> bool | None:
    word = (cell or "").lower().removesuffix(".0")
    return True if word in _TRUE else False if word in _FALSE else None
