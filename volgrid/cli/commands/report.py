from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from volgrid.cli import options
from volgrid.cli.screen import say, warn
from volgrid.failures import Failures

_MOST_NOTES = 5


def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Folders that `volgrid score` wrote, of one suite.")],
    out: Annotated[Path, Option(metavar="FILE.html", help="The file to write.")],
    store: Annotated[
        str | None, Option("--store", metavar="STORE", help="Put pictures of these scans in the file.")
    ] = None,
    examples: Annotated[
        int, Option(min=0, metavar="N", help="How many of each run's worst, best and random items get a viewer.")
    ] = 10,
    picture_mb: Annotated[float, Option(min=0, metavar="MB", help="The most that the pictures may take.")] = 12,
    title: Annotated[str | None, Option(metavar="TEXT", help="The page's heading.")] = None,
    images: options.ShownImages = None,
    subjects: options.Subjects = None,
    where: options.Where = None,
    force: options.Force = False,
) -> None:
    """Write one HTML file with the scores, the failures and a viewer of where each model looked."""
    from volgrid.report import write_report
    from volgrid.runs.run import open_runs

    subset = options.subset(subjects, where)
    failures = Failures()
    opened = open_runs(runs, failures)
    notes = write_report(
        opened,
        out,
        store=store,
        examples=examples,
        picture_mb=picture_mb,
        title=title,
        images=images,
        subjects=subset.subjects,
        where=subset.where,
        force=force,
    )
    for note, count in list(notes.items())[:_MOST_NOTES]:
        warn(f"note, on {count:,} of the examples: {note}")
    if len(notes) > _MOST_NOTES:
        warn(f"… and {len(notes) - _MOST_NOTES:,} more notes, each beside its item")
    say(f"Wrote {out} ({out.stat().st_size / 1e6:.1f} MB). It opens in a browser, offline.")
    failures.raise_all()
