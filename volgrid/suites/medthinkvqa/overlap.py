"""Steps 1 and 2: ROUGE-L of the model's findings and summary against the experts'."""

import json
from collections import Counter

import numpy as np
import polars as pl

from volgrid.errors import MissingExtraError
from volgrid.metrics.text import rouge_l


def mark(items: pl.DataFrame, counts: Counter[str]) -> pl.DataFrame:
    """If any case gives a step, one that does not scores 0 on it. Findings are averaged over a case's images."""
    pairs: dict[str, list[tuple[int, str, str]]] = {"findings_rouge_l": [], "summary_rouge_l": []}
    if items["findings"].count():
        for row, (captions, findings, evidence) in enumerate(
            items.select("captions", "findings", "evidence").iter_rows()
        ):
            shown = _shown(evidence, len(captions))
            given = [*(findings or []), *[""] * len(shown)]
            pairs["findings_rouge_l"] += [
                (row, captions[at], text) for at, text in zip(shown, given, strict=False) if captions[at]
            ]
    if items["summary"].count():
        both = enumerate(items.select("imaging_findings", "summary").iter_rows())
        pairs["summary_rouge_l"] = [(row, wanted, given or "") for row, (wanted, given) in both if wanted]
    for name, found in pairs.items():
        if found:
            rows, references, answers = zip(*found, strict=True)
            try:
                totals = np.bincount(rows, rouge_l(references, answers), len(items))
            except MissingExtraError:
                counts["cases_without_rouge_for_want_of_the_text_extra"] = len(set(rows))
                continue
            with np.errstate(invalid="ignore"):
                items = items.with_columns(
                    pl.Series(name, totals / np.bincount(rows, minlength=len(items)), nan_to_null=True)
                )
    return items


def image_label(position: int) -> str:
    return f"Image {position + 1}"


def _shown(evidence: str | None, count: int) -> list[int]:
    """The positions of the images that the model was given: those that `volgrid ask` recorded, or else all."""
    labels = {one.get("label") for one in json.loads(evidence)} if evidence else None
    return [at for at in range(count) if labels is None or image_label(at) in labels]
