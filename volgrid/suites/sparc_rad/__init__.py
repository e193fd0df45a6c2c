"""SPARC-Rad (Tripathi et al., arXiv 2608.00100): spatial and anatomical reasoning about one image.

Its questions and its code are not public, so the file format and the exact rules are volgrid's.
"""

import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from volgrid.chat import Prompt
from volgrid.errors import InputError
from volgrid.formats.tables import read_table
from volgrid.geometry import View
from volgrid.metrics.agreement import chi_square
from volgrid.runs.display import number, percent
from volgrid.runs.reviews import review_sheet
from volgrid.suites.answer_tables import ID_ALIASES
from volgrid.suites.item_suite import ItemSuite
from volgrid.suites.showing import Inquiry, Turn
from volgrid.suites.sparc_rad import verdicts
from volgrid.suites.sparc_rad.normalising import normalised, opposed
from volgrid.suites.suite import Request
from volgrid.suites.summary import add_table

_TAGS = ("modality", "anatomy", "reasoning_type")
_ALIASES = (
    ID_ALIASES
    | dict.fromkeys(("answer", "reference_answer"), "reference")
    | dict.fromkeys(("image_path", "path", "file"), "image")
    | {"accepted_synonyms": "synonyms", "reasoning": "reasoning_type"}
)
_MODALITIES = {
    "ct": "CT",
    "mr": "MRI",
    "mri": "MRI",
    "xray": "X-ray",
    "x-ray": "X-ray",
    "x ray": "X-ray",
    "radiograph": "X-ray",
}


class Shown(msgspec.Struct, frozen=True):
    item_id: str
    question: str
    image: str | None = None
    key: str | None = None
    slice: int | None = None
    plane: str | None = None
    window: str = "volume"


class SparcRad(ItemSuite):
    name = "sparc-rad"
    shown = Shown
    scores = ("correct", "matched")
    breakdowns = _TAGS
    ablations = ("no-images",)
    prompts = {  # noqa: RUF012
        "question": "Use this image alone, and answer in as few words as you can.\n\n$question",
        "judge": (
            "Decide whether an answer about a medical image is anatomically and spatially equivalent to the reference "
            "or one of its synonyms. You do not see the image. Other wording is fine. Another side, level, structure, "
            "count or relation is wrong, and so is an answer that hedges between several or is too vague to tell. "
            "Set certainty to partial or ambiguous where a person should look. Give a wrong answer its error type."
        ),
    }

    def recognises(self, fields: frozenset[str]) -> bool:
        return "reasoning_type" in fields or fields >= {"question", "anatomy", "modality"}

    def read_items(self, path: Path, extra: Sequence[str] = ()) -> pl.DataFrame:
        table = read_table(path, ["item_id", "question", "reference"], _ALIASES)
        optional = dict.fromkeys((*_TAGS, *(name for name in (*Shown.__struct_fields__, *extra) if table.has(name))))
        items = pl.DataFrame(table.text(name, optional=True) for name in optional).with_columns(
            table.ids("item_id"), table.text("question"), table.text("reference"), table.lists("synonyms")
        )
        items = items.with_columns(pl.col(_TAGS).str.to_lowercase()).with_columns(
            pl.col("modality").replace(_MODALITIES)
        )
        texts = (
            items.select(text=pl.concat_list("reference", pl.col("synonyms").fill_null([])))
            .with_row_index()
            .explode("text")
        )
        distinct = texts.select(pl.col("text").unique()).with_columns(accepted=normalised(pl.col("text")))
        accepted = (
            texts.join(distinct, on="text", maintain_order="left")
            .group_by("index", maintain_order=True)
            .agg("accepted")
        )
        items = items.with_columns(accepted["accepted"])
        pairs = items.with_row_index().filter(pl.col("accepted").list.len() > 1, ~verdicts.is_relation())
        pairs = (
            pairs.select("index", "accepted", first=pl.col("accepted").list.first())
            .explode("accepted")
            .unique(["first", "accepted"], keep="first", maintain_order=True)
        )
        if len(clash := pairs.filter(opposed(pl.col("first"), pl.col("accepted")).is_not_null())):
            row, synonym, reference = clash.row(0)
            raise InputError(
                f"{table.place(row)}: the synonym {synonym!r} is the opposite of {reference!r}. Remove it."
            )
        return items

    def mark(self, items: pl.DataFrame, request: Request, counts: Counter[str]) -> pl.DataFrame:
        return verdicts.mark(items, request, counts)

    def worksheets(self, items: pl.LazyFrame) -> dict[str, pl.DataFrame]:
        waiting = items.filter("needs_review").collect()
        return {"to_review.csv": review_sheet(waiting)} if len(waiting) else {}

    def summarise(self, request: Request, items: pl.LazyFrame, summary: dict[str, Any]) -> None:
        errors = Counter(
            dict(
                items.filter(~pl.col("correct"))
                .group_by(pl.col("error_type").fill_null("untyped"))
                .len()
                .collect()
                .rows()
            )
        )
        summary["error_types"] = {name: errors[name] for name in (*verdicts.ERROR_TYPES, "untyped")}
        add_table(
            summary,
            "Errors",
            ["Type", "Items"],
            [[name.replace("_", " "), n] for name, n in summary["error_types"].items() if n],
        )
        summary["decided_by"] = dict(
            sorted(items.drop_nulls("decided_by").group_by("decided_by").len().collect().rows())
        )
        summary["dispersion"] = {
            tag: _dispersion(found)
            for tag, groups in summary["breakdowns"].items()
            if len(
                found := [
                    scores["correct"] for name, scores in groups.items() if "correct" in scores and name != "(none)"
                ]
            )
            > 1
        }
        rows = [
            [tag, percent(one["sd"]), percent(one["range"]), number(one["p"])]
            for tag, one in summary["dispersion"].items()
        ]
        add_table(
            summary, "Spread of accuracy across subgroups", ["By", "SD, points", "Range, points", "Chi-square p"], rows
        )
        if request.judge is None:
            summary["notes"].append(
                "Without --judge an answer is right only if it matches, so accuracy is a lower bound."
            )

    def show(self, item: Shown, inquiry: Inquiry) -> Iterable[Turn]:
        if "no-images" in inquiry.ablations:
            evidence = []
        elif item.key and item.slice is not None:
            view = View.of(inquiry.scans.store[item.key].grid, item.plane, slices=[item.slice], window=item.window)
            evidence = [inquiry.frames(item.key, view)]
        elif item.image:
            evidence = [inquiry.image(item.image)]
        else:
            raise InputError("It has no image. Give it an `image` file, or a store `key` and a `slice`.")
        pictures = [picture for one in evidence for picture in one.pictures]
        return [Turn(Prompt("", (*pictures, inquiry.wording("question", question=item.question))), evidence)]


def _dispersion(groups: list[dict[str, Any]]) -> dict[str, float]:
    """Of the subgroups' accuracies, each weighing the same."""
    means, counts = [one["mean"] for one in groups], [one["count"] for one in groups]
    right = [round(mean * count) for mean, count in zip(means, counts, strict=True)]
    return {"sd": statistics.stdev(means), "range": max(means) - min(means), "p": chi_square(right, counts)}
