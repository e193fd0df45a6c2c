from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from volgrid.cli import options
from volgrid.cli.screen import show_failures_by_reason


def evidence(
    items: options.Items,
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write to.")],
    suite: options.SuiteName = None,
    store: options.EvidenceStore = None,
    subjects: options.Subjects = None,
    where: options.Where = None,
    images: options.Images = None,
    dialect: options.AskedDialect = None,
    ablation: options.Ablations = None,
    prompts: options.Prompts = None,
    limit: options.Limit = None,
    force: options.Force = False,
) -> None:
    """Write the images and prompts that `ask` would send. For BrainTRACE: its image folders and native volumes."""
    from volgrid.ask_and_score import write_evidence
    from volgrid.cli.summaries import show_counts

    counts, failures = write_evidence(
        items,
        out,
        suite=suite,
        store=store,
        subset=options.subset(subjects, where),
        images=images,
        dialect=dialect,
        ablations=ablation or (),
        prompts=prompts,
        limit=limit,
        force=force,
        progress=True,
    )
    show_counts(f"In {out}", counts)
    show_failures_by_reason(failures)
    if failures:
        raise Exit(1)
