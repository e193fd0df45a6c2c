"""A-Score of closed questions by the benchmark's own scorer, faults included.

A set of letters is a bit mask, with A as 1.
"""

import re

import polars as pl

from volgrid.scoring.questions.closed import IS_WORDED, ClosedMark, mark_rows

_STATED_YES_NO = re.compile(r"(?:my|the) answer is[:\s*]*(yes|no)")
_STATED_NUMBER = re.compile(r"therefore,? the final answer is:[\s*]*(\d+)")


def published_marks(items: pl.DataFrame) -> pl.DataFrame:
    """The `score` and `readable` of each item, from its `text`."""
    final = conclusion()
    leading_word = final.str.extract(r"(?i)^(yes|no)\b")
    leading_letter = final.str.extract(r"^([A-D])\b")
    leading = pl.when(IS_WORDED).then(leading_word).otherwise(leading_letter)
    items = items.with_columns(text=pl.coalesce(leading, final, "text"))
    worded = mark_rows(items, IS_WORDED, ("reference", "text"), _mark_worded)

    items = items.with_columns(right=_letters_named(items, "reference"), chosen=_letters_named(items, "text"))
    right = pl.col("right")
    chosen = pl.col("chosen")
    first_agrees = (right > 0) & (_first_letter(right) == _first_letter(chosen))
    named = right.bitwise_count_ones() + chosen.bitwise_count_ones()
    f1 = 2 * (right & chosen).bitwise_count_ones() / named.clip(1)
    letter_score = pl.when(pl.col("qa_type") == "single_choice").then(first_agrees).otherwise(f1)
    return items.select(
        score=pl.when(IS_WORDED).then(worded["score"]).otherwise(letter_score),
        readable=pl.when(IS_WORDED).then(worded["readable"]).otherwise(chosen > 0),
    )


def conclusion() -> pl.Expr:
    """The rest of the line after the final-answer phrase in `text`, or null. It is looked for at volume level only."""
    text = pl.when(pl.col("level") == "volume").then("text")
    stated = text.str.extract(r"[Tt]herefore,? the final answer is:([^\n]*)")
    return stated.str.strip_chars().str.strip_chars_end(".*").str.strip_chars("* ")


def _first_letter(letters: pl.Expr) -> pl.Expr:
    return letters & -letters  # the lowest bit that is set


def _letters_named(items: pl.DataFrame, column: str) -> pl.Series:
    """The letters in brackets or, if there are none, those that stand alone. Case is lost, so "a" is option A."""
    without_denials = pl.when(~IS_WORDED).then(column).str.replace_all(r"It is not \([A-D]\)[^.]*\.", "")
    texts = items.select(without_denials.str.to_uppercase()).to_series()
    bracketed = _letter_mask(texts, r"\({}\)")
    alone = _letter_mask(texts.set(bracketed > 0, None), r"\b{}\b")
    return bracketed + alone


def _letter_mask(texts: pl.Series, pattern: str) -> pl.Series:
    bits = [texts.str.contains(pattern.format(letter)).cast(pl.Int64) * 2**bit for bit, letter in enumerate("ABCD")]
    return pl.select(pl.sum_horizontal(bits)).to_series()


def _mark_worded(reference: str, text: str) -> ClosedMark:
    reference = reference.lower().strip()
    text = text.lower().strip()
    wanted, given = _yes_no(reference), _yes_no(text)
    if wanted is None or given is None:
        wanted, given = _number(reference), _number(text)
    readable = wanted is not None and given is not None
    return ClosedMark(float(readable and wanted == given), readable)


def _yes_no(text: str) -> str | None:
    """As "y" or "n"."""
    words = text.split(maxsplit=1)
    first = words[0].strip(".,!;:") if words else ""
    if first in ("yes", "y", "no", "n"):
        return first[0]
    if stated := _STATED_YES_NO.search(text):
        return stated[1][0]
    if ("yes" in text) == ("no" in text):
        return None
    return "y" if "yes" in text else "n"


def _number(text: str) -> str | None:
    """As digits without leading zeros, since an answer's number may be too long for `int`. So zero is ""."""
    if whole := re.fullmatch(r"\+?(-?)(\d+)", text):
        return whole[1] + whole[2].lstrip("0")
    if stated := _STATED_NUMBER.search(text):
        return stated[1].lstrip("0")
    if numbers := re.findall(r"\b\d+\b", text):
        return numbers[-1].lstrip("0")
    if re.search(r"\b(?:none|zero)\b", text) or any(map(_denies_findings, text.split("\n"))):
        return ""
    return None


def _denies_findings(line: str) -> bool:
    no = re.search(r"\bno\b", line)
    return bool(no and re.search(r"\b(?:abnormal|finding)", line[no.end() :]))
