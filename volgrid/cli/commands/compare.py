from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from volgrid.cli.options import Force
from volgrid.cli.screen import say, show_table
from volgrid.failures import Failures


def compare(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Folders that `volgrid score` wrote.")],
    score: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A score to compare; the first ranks. By default the headline ones."),
    ] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write the tables here, as CSV and Markdown.")] = None,
    force: Force = False,
) -> None:
    """Rank runs, and give their differences on the items that they share."""
    from volgrid.runs import comparison, display
    from volgrid.runs.run import open_runs

    failures = Failures()
    result = comparison.compare(open_runs(runs, failures), score or ())
    show_table(*display.leaderboard_rows(result))
    if len(result.differences):
        say()
        show_table(*display.difference_rows(result))
    say(display.basis(result.labels))
    for note in result.notes:
        say(f"Note: {note}")
    if out:
        say(f"Wrote {', '.join(map(str, display.write_comparison(result, out, force=force)))}")
    failures.raise_all()
