"""The report as one file."""

from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from volgrid.errors import InputError
from volgrid.files import written_whole
from volgrid.harness.scans import ScanFinder
from volgrid.report.details import details, scene_of
from volgrid.report.items import Items, checked_run, refuse_too_many
from volgrid.report.listing import listings
from volgrid.report.page import page
from volgrid.report.panels import Scene, SceneBuilder
from volgrid.report.pictures import PictureCache
from volgrid.runs import Run
from volgrid.runs.comparison import run_names

_SIDE, _QUALITY = 448, 80


def write_report(
    runs: Sequence[Run | Path | str] | Run | Path | str,
    out: Path | str,
    *,
    store: Path | str | None = None,
    examples: int = 10,
    picture_mb: float = 12,
    title: str | None = None,
) -> dict[str, int]:
    """Write runs of one suite to an HTML file. Gives each reason that pictures are missing, and for how many items.

    Each run's `examples` worst, best and random items get a viewer. Their pictures take at most `picture_mb`.
    """
    from volgrid.report.overview import sections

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
    finder, cache = None if store is None else ScanFinder(str(store)), PictureCache(_SIDE, _QUALITY, picture_mb * 1e6)
    loaded = [Items(run, name) for name, run in named.items()]
    chosen = [items.examples(examples) for items in loaded]
    scenes = _scenes(loaded, chosen, SceneBuilder(finder, cache))
    shown: dict[str, Any] = {f"{at}/{row}": details(loaded[at], row, scene) for (at, row), scene in scenes.items()}
    listed = [one | {"examples": list(rows.items())} for one, rows in zip(listings(loaded), chosen, strict=True)]
    data = {"runs": listed, "details": shown}
    suite = suites.pop()
    text = page(
        "report.html",
        data,
        cache.pictures,
        title=title or f"Report on {', '.join(named) if len(named) < 4 else suite}",
        suite=suite,
        runs=loaded,
        sections=sections(named),
    )
    with written_whole(out) as file:
        file.write(text.encode("utf-8", "replace"))
    return dict(Counter(note for one in shown.values() for note in one["notes"]).most_common())


def _scenes(runs: list[Items], chosen: list[dict[int, str]], builder: SceneBuilder) -> dict[tuple[int, int], Scene]:
    """By run and row. One run's example is shown for every run that has the item.

    What the models saw has the first claim on the cache, and the scans beside it get what is left.
    """
    turns = zip_longest(*(items.table["item_id"].gather(list(rows)) for items, rows in zip(runs, chosen, strict=True)))
    ids = list(dict.fromkeys(item for turn in turns for item in turn if item is not None))
    rows = [dict(zip(items.table["item_id"].to_list(), range(len(items)), strict=True)) for items in runs]
    places = [(at, row[item]) for item in ids for at, row in enumerate(rows) if item in row]
    scenes = {(at, row): scene_of(runs[at], row, builder) for at, row in places}
    for scene in scenes.values():
        builder.add_companions(scene)
    return scenes
