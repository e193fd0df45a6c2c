"""The letter and the three steps in a reply."""

import html
import re
from contextlib import suppress
from typing import Any

import polars as pl

from volgrid.answers.structured import json_object
from volgrid.scoring.marking import chosen_letters, spread
from volgrid.suites.medthinkvqa.cases import LETTERS

_STEPS = ("step1_per_image_findings", "step2_integrated_summary", "step3_differential_reasoning")


def cleaned(reply: str) -> str:
    """As the benchmark's wrapper for local models leaves a reply."""
    reply = html.unescape(reply)
    if tagged := re.search(r"(?is)<answer>(.*?)(?:</answer>|\Z)", reply):
        return tagged[1].strip()
    return re.sub(r"(?is)<think>.*?(?:</think>|\Z)|</think>|<\|im_end\|>|<\|endoftext\|>", "", reply).strip()


def strict_letters(texts: pl.Series, options: pl.Series) -> pl.Series:
    """The benchmark's one reading that never gives a false letter: a lone option key, or an option's whole text."""
    rows = texts.str.contains("[<&]").arg_true()
    texts = texts.clone().scatter(rows, [cleaned(text) for text in texts.gather(rows)]) if len(rows) else texts

    def plain(text: pl.Expr) -> pl.Expr:
        return text.str.replace_all(r"\s+", " ").str.strip_chars().str.to_lowercase()

    frame = pl.DataFrame({"text": texts, "options": options}).with_columns(plain(pl.col("text")))
    option, said = pl.col("options").list.get, pl.col("text")
    keys = [
        pl.when((said == key.lower()) & option(at, null_on_oob=True).is_not_null()).then(pl.lit(key))
        for at, key in enumerate(LETTERS)
    ]
    found = frame.select(pl.coalesce(keys)).to_series()
    rows = found.is_null().arg_true()
    named = [pl.when(said == plain(option(at, null_on_oob=True))).then(pl.lit(key)) for at, key in enumerate(LETTERS)]
    return found.scatter(rows, frame[rows].select(pl.coalesce(named)).to_series()) if len(rows) else found


def with_parts(items: pl.DataFrame, published: bool) -> pl.DataFrame:
    """Adds the `prediction`, and the `findings`, `summary`, `rationale` and `prediction_discussion` that were given."""
    rows = (items["text"].str.contains("{", literal=True) | items["prediction_twi"].is_not_null()).arg_true()
    parts = [_object(text) | _object(steps) for text, steps in items[rows].select("text", "prediction_twi").rows()]

    def column(key: str) -> pl.Series:
        return spread(len(items), rows, [_text(part.get(key)) for part in parts], pl.String)

    findings = [
        [_text(one) or "" for one in given] if isinstance(given := part.get(_STEPS[0]), list) else None
        for part in parts
    ]
    stated = column("answer").fill_null(items["output" if published else "text"]).fill_null("")
    stated = stated.set((items["status"] == "over_limit").fill_null(False), "")
    unnamed = pl.col("options").list.len().fill_null(0) == 0
    options = items.select(
        pl.when(unnamed).then(pl.lit([f"option {key}" for key in "ABCDE"])).otherwise("options")
    ).to_series()
    return items.with_columns(
        prediction=(strict_letters if published else chosen_letters)(stated, options),
        findings=spread(len(items), rows, findings, pl.List(pl.String)),
        summary=column(_STEPS[1]),
        rationale=pl.coalesce("rationale", column(_STEPS[2])),
        prediction_discussion=pl.coalesce("prediction_discussion", column("discussion")),
    ).drop("prediction_twi")


def _object(text: str | None) -> dict[str, Any]:
    with suppress(ValueError):
        return json_object(text or "")
    return {}


def _text(value: Any, depth: int = 0) -> str | None:
    """Models nest what was asked for as plain text."""
    if isinstance(value, dict | list) and depth < 4:
        named = value.items() if isinstance(value, dict) else (("", one) for one in value)
        return "\n".join(f"{name}: {text}" if name else text for name, one in named if (text := _text(one, depth + 1)))
    return None if value is None or isinstance(value, dict | list) else str(value)
