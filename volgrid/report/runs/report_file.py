"""The report as one file."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from volgrid.errors import InputError
from volgrid.formats.journal import read_journal
from volgrid.outputs import replacing_file
from volgrid.report.runs.checks import checked_run, refuse_too_many
from volgrid.report.runs.details import details
from volgrid.report.runs.examples import ExampleKind, choose_examples
from volgrid.report.runs.item_page import items_page
from volgrid.report.runs.items import RunItems
from volgrid.report.runs.listing import listings
from volgrid.report.runs.pictures import PictureCache
from volgrid.report.runs.reasons import reason
from volgrid.report.runs.scene_builder import SceneBuilder
from volgrid.report.runs.scenes import Scene
from volgrid.report.runs.selection import selected_items, summary_to_show
from volgrid.report.runs.sources import Sources
from volgrid.runs import Run
from volgrid.runs.comparison import run_names
from volgrid.runs.reviews import REVIEWS, Review
from volgrid.store import StoreLike
from volgrid.store.subset import Subset

_MOST_NAMES_IN_TITLE = 3


def write_report(
    runs: Sequence[Run | Path | str] | Run | Path | str,
    out: Path | str,
    *,
    store: StoreLike | None = None,
    examples: int = 10,
    picture_mb: float = 12,
    title: str | None = None,
    images: Path | str | None = None,
    subjects: Sequence[str] | None = None,
    where: Mapping[str, Any] | None = None,
    force: bool = False,
) -> dict[str, int]:
    """Write runs of one suite to an HTML file. Gives each reason that pictures are missing, and for how many items.

    Each run's `examples` worst, best and random items get a viewer. Their pictures take at most `picture_mb`.
    `images` is a folder of the image files that the items name. `subjects` and `where` choose the items that the file
    holds; its scores stay those of the whole runs. `force` replaces a file that somebody has made or changed.
    """
    out = Path(out)
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        raise InputError(f"{out} is not the name of an HTML file. Give --out one such as report.html.")
    if examples < 0 or not picture_mb >= 0:
        raise InputError(f"The examples ({examples}) and the pictures' megabytes ({picture_mb}) must be 0 or more.")
    subset = Subset(subjects, where)
    named = _named_runs([runs] if isinstance(runs, Run | Path | str) else runs)
    suite = next(iter(named.values())).summary["suite"]
    if not title:
        title = f"Report on {', '.join(named) if len(named) <= _MOST_NAMES_IN_TITLE else suite}"
    cache = PictureCache(picture_mb * 1e6)
    data, values = _content(named, subset, examples, Sources(store, images), cache)
    text = items_page("runs/report.html", data, pictures=cache.pictures, title=title, suite=suite, **values)
    with replacing_file(out, "report", force=force) as draft:
        draft.write_bytes(text.encode("utf-8", "replace"))
    notes = Counter(note for one in data["details"].values() for note in one["notes"])
    return dict(notes.most_common())


def _named_runs(runs: Sequence[Run | Path | str]) -> dict[str, Run]:
    opened = [checked_run(run) for run in runs]
    suites = {run.summary["suite"] for run in opened}
    if len(suites) != 1:
        found = ", ".join(f"{run.path} is {run.summary['suite']}" for run in opened) or "there are none"
        raise InputError(f"Give runs of one suite for a report ({found}).")
    refuse_too_many(opened)
    return dict(zip(run_names(opened), opened, strict=True))


def _content(
    named: dict[str, Run], subset: Subset, example_count: int, sources: Sources, cache: PictureCache
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The scripts' data and the template's values. Neither holds the runs' tables, which can be large."""
    from volgrid.report.runs.sections import sections

    whole = [RunItems(run, name) for name, run in named.items()]
    listed = selected_items(whole, subset, sources)
    data = _data(listed, example_count, SceneBuilder(sources, cache))
    if subset:
        named = {items.name: Run(items.run.path, summary_to_show(items)) for items in listed}
    runs = [
        {"name": items.name, "store": items.store, "listed": len(items), "total": items.summary["items"]}
        for items in listed
    ]
    return data, {"runs": runs, "has_selection": bool(subset), "sections": sections(named, whole)}


def _data(runs: list[RunItems], example_count: int, builder: SceneBuilder) -> dict[str, Any]:
    examples = [choose_examples(items, example_count) for items in runs]
    scenes = _scenes(runs, examples, builder)
    shown = {f"{at}/{row}": details(runs[at], row, scene) for (at, row), scene in scenes.items()}
    listed = listings(runs)
    for listing, items, kinds in zip(listed, runs, examples, strict=True):
        worst = [row for row, kind in kinds.items() if kind is ExampleKind.WORST]
        listing["examples"] = list(kinds.items())
        listing["reasons"] = {row: reason(items, row) for row in (*worst, *items.worst_by_label())}
        listing["verdicts"] = list(_verdicts(items).items())
    return {"runs": listed, "details": shown}


def _verdicts(items: RunItems) -> dict[int, Review]:
    """Those that the run was scored with, and those of a review, unless a table overruled them in that scoring."""
    verdicts = _scored_verdicts(items)
    for row, review in items.standing(read_journal(items.run.path / REVIEWS, Review)).items():
        contradicted = row in verdicts and verdicts[row].correct != review.correct
        given_since = (review.time or "") >= items.summary.get("created", "")
        if given_since or not contradicted:
            verdicts[row] = review
    return verdicts


def _scored_verdicts(items: RunItems) -> dict[int, Review]:
    if "person_correct" not in items.table:
        return {}
    judged = items.table.select("item_id", "^person_.*$").with_row_index().drop_nulls("person_correct")
    verdicts = {}
    for one in judged.to_dicts():
        row = one["index"]
        verdicts[row] = Review(
            one["item_id"], one["person_correct"], items.mark(row), one["person_error_type"], one.get("person_note")
        )
    return verdicts


def _scenes(
    runs: list[RunItems], examples: list[dict[int, ExampleKind]], builder: SceneBuilder
) -> dict[tuple[int, int], Scene]:
    """By run and row. One run's example is shown for every run that has the item.

    What the models saw has the first claim on the cache, and the scans beside it get what is left.
    """
    ids_by_run = [items.table["item_id"].gather(list(rows)) for items, rows in zip(runs, examples, strict=True)]
    turns = zip_longest(*ids_by_run)  # the runs take turns, so that each has pictures if the room runs out
    ids = list(dict.fromkeys(item_id for turn in turns for item_id in turn if item_id is not None))
    rows_by_run = [items.rows_of(ids) for items in runs]
    scenes = {}
    for item_id in ids:
        for at, rows in enumerate(rows_by_run):
            if item_id in rows:
                scenes[at, rows[item_id]] = builder.build(runs[at], rows[item_id])
    for scene in scenes.values():
        builder.add_companions(scene)
    return scenes
