"""SPARC-Rad (Tripathi et al., arXiv 2608.00100): spatial and anatomical reasoning about one image.

Its questions and its code are not public, so the file format and the exact rules are volgrid's.

`decided_by` says which step settled an item.

1. `match`. The answer equals the reference or a synonym once both are normalised: lower case, no punctuation or
   articles, and common abbreviations, synonyms and number words mapped. No rule merges left with right or medial with
   lateral, and an item whose synonym is the opposite of its reference is refused. Where the reference is yes or no, an
   answer that opens with "Yes," or "No," is taken as that word.
2. `contrast`. An answer that names only the opposite side or direction is wrong, whatever the judge says. Items about
   relations are exempt, since "A is left of B" and "B is right of A" agree.
3. `judge`. The judge decides the rest. Without `--judge` they count as wrong, and accuracy is a lower bound.
4. `person`. Overrides all of these.

An unmatched answer is listed for a person if it is about laterality, a device or a relation, takes the opposite side,
or has no clear verdict from the judge. The list is `RUN/to_review.csv`, which is never overwritten.

A wrong answer's `error_type` is `laterality`, `wrong_structure`, `wrong_region`, `too_vague`, `relation`,
`modality_misunderstood` or `hallucinated_finding`. For each tag, `dispersion` gives the standard deviation and the
range of its subgroups' accuracies, and a chi-square test that they are equal.

Prompts: `question` (`$question`) and `judge`. Ablation: `no-images`.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from volgrid.asking import Prompt
from volgrid.asking.turns import Evidence, Inquiry, Turn
from volgrid.errors import InputError
from volgrid.geometry import View
from volgrid.metrics.scores import Score
from volgrid.runs.reviews import review_sheet
from volgrid.scoring.item_suite import ItemSuite
from volgrid.scoring.suite import Request
from volgrid.suites.sparc_rad import aggregates, item_table, verdicts
from volgrid.suites.sparc_rad.item_table import TAGS, SparcRadItem


class SparcRad(ItemSuite):
    name = "sparc-rad"
    shown = SparcRadItem
    scores = {"correct": Score("Accuracy"), "matched": Score("Accuracy by match alone")}  # noqa: RUF012
    error_types = verdicts.ERROR_TYPES
    breakdowns = TAGS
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

    def recognises(self, columns: frozenset[str]) -> bool:
        return "reasoning_type" in columns or columns >= {"question", "anatomy", "modality"}

    def read_items(self, path: Path, extra: Sequence[str] = ()) -> pl.DataFrame:
        return item_table.read_items(path, extra)

    def mark(self, items: pl.DataFrame, request: Request, counts: Counter[str]) -> pl.DataFrame:
        return verdicts.mark(items, request, counts)

    def worksheets(self, items: pl.LazyFrame) -> dict[str, pl.DataFrame]:
        waiting = items.filter("needs_review").collect()
        return {"to_review.csv": review_sheet(waiting)} if len(waiting) else {}

    def summarise(self, request: Request, items: pl.LazyFrame, summary: dict[str, Any]) -> None:
        aggregates.add_sections(items, summary)
        if request.judge is None:
            summary["notes"].append(
                "Without --judge an answer is right only if it matches, so accuracy is a lower bound."
            )

    def evidence(self, item: Mapping[str, Any], inquiry: Inquiry) -> Sequence[Evidence]:
        (shown,) = self.as_shown(pl.DataFrame([dict(item)]), inquiry.items)
        if shown.key and shown.slice is not None:
            return [Evidence((), key=shown.key, view=_view(shown.key, shown, inquiry))]
        return [Evidence((), path=inquiry.locate(shown.image))] if shown.image else []

    def show(self, item: SparcRadItem, inquiry: Inquiry) -> Iterable[Turn]:
        if "no-images" in inquiry.ablations:
            evidence = []
        elif item.key and item.slice is not None:
            evidence = [inquiry.frames(item.key, _view(item.key, item, inquiry))]
        elif item.image:
            evidence = [inquiry.image(item.image)]
        else:
            raise InputError("It has no image. Give it an `image` file, or a store `key` and a `slice`.")
        pictures = [picture for one in evidence for picture in one.pictures]
        return [Turn(Prompt("", (*pictures, inquiry.wording("question", question=item.question))), evidence)]


def _view(key: str, item: SparcRadItem, inquiry: Inquiry) -> View:
    return View.of(inquiry.scans.store[key].grid, item.plane, slices=[item.slice or 0], window=item.window)
