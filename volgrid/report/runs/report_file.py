"""The report as one file."""

from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from volgrid.errors import InputError
from volgrid.formats.journal import read_journal
from volgrid.outputs import replacing_file
from volgrid.report.runs.details import details
from volgrid.report.runs.item_page import items_page
from volgrid.report.runs.items import RunItems, checked_run, refuse_too_many
from volgrid.report.runs.listing import listings
from volgrid.report.runs.panels import SceneBuilder
from volgrid.report.runs.pictures import PictureCache
from volgrid.report.runs.reasons import reason
from volgrid.report.runs.scenes import Scene, Sources
from volgrid.runs import Run
from volgrid.runs.comparison import run_names
from volgrid.runs.reviews import REVIEWS, Review


def write_report(
    runs: Sequence[Run | Path | str] | Run | Path | str,
    out: Path | str,
    *,
    store: Path | str | None = None,
    examples: int = 10,
    picture_mb: float = 12,
    title: str | None = None,
    images: Path | str | None = None,
    force: bool = False,
) -> dict[str, int]:
    """Write runs of one suite to an HTML file. Gives each reason that pictures are missing, and for how many items.

    Each run's `examples` worst, best and random items get a viewer. Their pictures take at most `picture_mb`.
    `images` is a folder of the image files that the items name. `force` replaces a file that somebody has made or
    changed.
    """
    out = Path(out)
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        raise InputError(f"{out} is not the name of an HTML file. Give --out one such as report.html.")
    if examples < 0 or not picture_mb >= 0:
        raise InputError(f"The examples ({examples}) and the pictures' megabytes ({picture_mb}) must be 0 or more.")
    opened = list(map(checked_run, [runs] if isinstance(runs, Run | Path | str) else runs))
    if len(suites := {run.summary["suite"] for run in opened}) != 1:
        found = ", ".join(f"{run.path} is {run.summary['suite']}" for run in opened) or "there are none"
        raise InputError(f"Give runs of one suite for a report ({found}).")
    refuse_too_many(opened)
    named = dict(zip(run_names(opened), opened, strict=True))
    cache, suite = PictureCache(picture_mb * 1e6), suites.pop()
    data, values = _content(named, examples, SceneBuilder(Sources(store, images), cache))
    title = title or f"Report on {', '.join(named) if len(named) < 4 else suite}"
    text = items_page("runs/report.html", data, pictures=cache.pictures, title=title, suite=suite, **values)
    with replacing_file(out, "report", force=force) as draft:
        draft.write_bytes(text.encode("utf-8", "replace"))
    return dict(Counter(note for one in data["details"].values() for note in one["notes"]).most_common())


def _content(named: dict[str, Run], examples: int, builder: SceneBuilder) -> tuple[dict[str, Any], dict[str, Any]]:
    """The scripts' data and the template's values. Neither holds the runs' tables, which can be large."""
    from volgrid.report.runs.overview import sections

    loaded = [RunItems(run, name) for name, run in named.items()]
    chosen = [items.examples(examples) for items in loaded]
    scenes = _scenes(loaded, chosen, builder)
    shown = {f"{at}/{row}": details(loaded[at], row, scene) for (at, row), scene in scenes.items()}
    values = {"runs": [{"store": items.store} for items in loaded], "sections": sections(named, loaded)}
    listed = [
        one | _examples(items, rows) | {"verdicts": _verdicts(items, run)}
        for one, items, rows, run in zip(listings(loaded), loaded, chosen, named.values(), strict=True)
    ]
    return {"runs": listed, "details": shown}, values


def _examples(items: RunItems, kinds: dict[int, str]) -> dict[str, Any]:
    worst = [*(row for row, kind in kinds.items() if kind == "worst"), *items.worst_by_label()]
    return {"examples": list(kinds.items()), "reasons": {row: reason(items, row) for row in worst}}


def _verdicts(items: RunItems, run: Run) -> list[tuple[int, Review]]:
    """Those that the run was scored with, and those of a review, unless a table overruled them in that scoring."""
    table, scored = items.table, {}
    if "person_correct" in table:
        for one in table.select("item_id", "^person_.*$").with_row_index().drop_nulls("person_correct").to_dicts():
            about = items.mark(one["index"]), one["person_error_type"], one.get("person_note")
            scored[one["index"]] = Review(one["item_id"], one["person_correct"], *about)
    reviewed = {
        row: review
        for row, review in items.standing(read_journal(run.path / REVIEWS, Review)).items()
        if review.correct == scored.get(row, review).correct or (review.time or "") >= run.summary.get("created", "")
    }
    return list((scored | reviewed).items())


def _scenes(runs: list[RunItems], chosen: list[dict[int, str]], builder: SceneBuilder) -> dict[tuple[int, int], Scene]:
    """By run and row. One run's example is shown for every run that has the item.

    What the models saw has the first claim on the cache, and the scans beside it get what is left.
    """
    turns = zip_longest(*(items.table["item_id"].gather(list(rows)) for items, rows in zip(runs, chosen, strict=True)))
    ids = list(dict.fromkeys(item for turn in turns for item in turn if item is not None))
    found = [items.rows_of(ids) for items in runs]
    places = [(at, rows[item]) for item in ids for at, rows in enumerate(found) if item in rows]
    scenes = {(at, row): builder.build(runs[at], row) for at, row in places}
    for scene in scenes.values():
        builder.add_companions(scene)
    return scenes
