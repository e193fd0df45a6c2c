"""A benchmark of one's own: how many lesions does a slice show?

    python examples/fifth_benchmark.py ITEMS.csv URL MODEL OUT

ITEMS.csv has `item_id`, `image` and `lesions`. Asking, resuming, statuses, intervals and the run folder come free.
"""

import sys
from pathlib import Path

import msgspec
import polars as pl

import volgrid
from volgrid.answers import read_count
from volgrid.suites import ItemSuite, Prompt, Turn


class VisibleItem(msgspec.Struct):
    """All that `show` can see. `lesions` is not here, so it cannot reach a prompt."""

    item_id: str
    image: str


class LesionCounts(ItemSuite):
    name = "lesion-counts"
    fields = ("image", "lesions")
    shown = VisibleItem
    breakdowns = ("lesions",)

    def show(self, item, inquiry):
        evidence = inquiry.image(item.image)
        yield Turn(Prompt("", (*evidence.pictures, "How many lesions does this slice show?")), [evidence])

    def mark(self, items, request, counts):
        said = pl.Series([read_count(text) for text in items["text"]], dtype=pl.Int64)
        return items.with_columns(
            correct=said.eq_missing(items["lesions"].cast(pl.Int64)),
            status=pl.coalesce("status", pl.when(said.is_null()).then(pl.lit("unreadable"))),
        )


if __name__ == "__main__":
    items, url, model, out = sys.argv[1:]
    asked = volgrid.ask(items, Path(out, "answers.jsonl"), volgrid.Server(url, model), suite=LesionCounts())
    run = volgrid.score(asked.path, Path(out, "run"), truth=items, suite=LesionCounts())
    print("Accuracy {mean:.0%}, 95% interval {low:.0%} to {high:.0%}".format(**run.summary["scores"]["correct"]))
