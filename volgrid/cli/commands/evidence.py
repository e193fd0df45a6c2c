from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from volgrid.cli import options
from volgrid.cli.screen import show_failures_by_reason
from volgrid.progress import reporting


def evidence(
    items: options.Items,
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write to.")],
    suite: options.SuiteName = None,
    store: options.EvidenceStore = None,
    images: options.Images = None,
    dialect: options.AskedDialect = None,
    ablation: options.Ablations = None,
    prompts: options.Prompts = None,
    limit: options.Limit = None,
    force: options.Force = False,
) -> None:
    """Write the images and prompts that `ask` would send. For BrainTRACE: its image folders and native volumes."""
    from volgrid.ask_and_score import inquire
    from volgrid.asking.sending import export_all
    from volgrid.cli.summaries import show_counts

    chosen, inquiry = inquire(items, suite, store, images, None, dialect, ablation or (), prompts, None)
    inquiry = replace(inquiry, force=force)
    with reporting(True, "Rendering") as advance:
        counts, failures = export_all(chosen, inquiry, chosen.questions(inquiry)[:limit], out, advance)
    show_counts(f"In {out}", counts)
    show_failures_by_reason(failures)
    if failures:
        raise Exit(1)
