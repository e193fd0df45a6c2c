from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from volgrid.cli import options


def score(
    answers: Annotated[
        Path, Argument(help="A benchmark's answer file, a table of item_id and output, or a box table.")
    ],
    out: Annotated[Path, Option(metavar="RUN", help="The folder to write the run to.")],
    suite: Annotated[str | None, Option(metavar="NAME", help="The benchmark. By default the file tells.")] = None,
    truth: Annotated[Path | None, Option(metavar="FILE", help="The references, if the answers lack them.")] = None,
    protocol: Annotated[
        str | None, Option(metavar="P", help="published (the default for a benchmark's own files) or corrected.")
    ] = None,
    dialect: Annotated[
        str | None,
        Option(metavar="D", help="How the model writes boxes, such as tags or qwen3-vl. By default inferred."),
    ] = None,
    image_size: Annotated[str | None, Option(metavar="WxH", help="For items that give no size of their own.")] = None,
    store: Annotated[str | None, Option(metavar="STORE", help="Take image sizes and sides from these scans.")] = None,
    model: Annotated[str | None, Option(metavar="NAME", help="The model's name. By default the file's.")] = None,
    by_label: Annotated[bool, Option("--by-label", help="Match only boxes with the same label.")] = False,
    volume: Annotated[
        bool, Option("--volume", help="Add V-Score by track and by 3D box, and frame-range IoU.")
    ] = False,
    gap: Annotated[int, Option(min=0, metavar="N", help="Frames that a track may skip.")] = 0,
    by: Annotated[list[str] | None, Option(metavar="COLUMN", help="Break the scores down by this too.")] = None,
    resample_by: Annotated[
        str | None, Option(metavar="COLUMN", help="What intervals resample. By default the patient or the volume.")
    ] = None,
    cluster: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler.")] = None,
) -> None:
    """Score a model's answers, and write a run folder."""
    from volgrid import suites
    from volgrid.cli.summaries import show_run

    run = suites.score(
        answers,
        out,
        suite=suite,
        truth=truth,
        protocol=protocol,
        dialect=dialect,
        image_size=options.image_size(image_size),
        store=store,
        model=model,
        by_label=by_label,
        volume=volume,
        gap=gap,
        by=by or (),
        resample_by=resample_by,
        cluster=cluster,
    )
    show_run(run)
