from pathlib import Path
from shlex import quote
from typing import Annotated

from typer import Option

from volgrid.cli.options import Force
from volgrid.cli.screen import say, show_table

_NEXT = """
Look further:
  volgrid ls {store}
  volgrid review {run} --store {store}

Then try your own files:
  volgrid ingest MY_SCANS --store store --annotations boxes.csv
  volgrid render store SUBJECT/SESSION/SEQUENCE --out frames --boxes --gif
  volgrid score answers.jsonl --truth questions.jsonl --store store --out run
  volgrid report run --store store --out report.html"""


def demo(
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder, or an earlier demo's.")] = Path(
        "volgrid-demo"
    ),
    force: Force = False,
) -> None:
    """Take a synthetic cohort from scans to a report on two simulated models. Nothing is downloaded."""
    from volgrid.demo.tour import REPORT, tour
    from volgrid.runs import comparison, display

    runs = tour(out, say, force=force)
    say()
    show_table(*display.leaderboard_rows(comparison.compare(runs)))
    say(_NEXT.format(store=quote(str(out / "store")), run=quote(str(runs[-1].path))))
    say(f"\nSee where the simulated models looked: open {(out / REPORT).resolve().as_uri()}")
