from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from volgrid.cli import options


def score(
    answers: Annotated[
        Path,
        Argument(
            help="A file of answers, boxes or points; a folder of masks; or with --store, a mask's or a box set's name."
        ),
    ],
    out: Annotated[Path, Option(metavar="RUN", help="The folder to write the run to.")],
    suite: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="masks, findings, detection-maps, brats-gli (-ssa, -ped, -men, -met), kits23, rexgroundingct, luna16, "
            "centres, boxes, box-sets, sgmri-vqa, braintrace, sparc-rad or medthinkvqa. "
            "By default the file tells.",
        ),
    ] = None,
    truth: Annotated[
        Path | None,
        Option(metavar="FILE", help="The references, if the answers lack them: a file, or a name in --store."),
    ] = None,
    protocol: options.Protocol = None,
    dialect: Annotated[
        str | None,
        Option(metavar="D", help="How the model writes boxes, such as tags or qwen3-vl. By default inferred."),
    ] = None,
    image_size: Annotated[str | None, Option(metavar="WxH[xD]", help="For items without a size of their own.")] = None,
    store: Annotated[str | None, Option(metavar="STORE", help="Take image sizes and sides from these scans.")] = None,
    model: Annotated[str | None, Option(metavar="NAME", help="The model's name. By default the file's.")] = None,
    by_label: Annotated[bool, Option("--by-label", help="Match only boxes with the same label.")] = False,
    track_scores: Annotated[
        bool, Option("--track-scores", help="Add V-Score by track and by 3D box, and frame-range IoU.")
    ] = False,
    gap: Annotated[int, Option(min=0, metavar="N", help="Frames that a track may skip.")] = 0,
    by: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Break the scores down by this column, or field of --store's metadata."),
    ] = None,
    resample_by: Annotated[
        str | None, Option(metavar="COLUMN", help="What intervals resample. By default the patient or the volume.")
    ] = None,
    judge: options.JudgeUrl = None,
    judge_model: options.JudgeModel = None,
    judge_option: options.JudgeOptions = None,
    key_env: options.KeyEnv = "OPENAI_API_KEY",
    concurrency: options.Concurrency = 8,
    timeout: options.Timeout = 600,
    retries: options.Retries = 2,
    prompts: options.Prompts = None,
    text: Annotated[bool, Option("--text", help="SGMRI-VQA: score free text too. Downloads two models.")] = False,
    bert_model: Annotated[str | None, Option(metavar="NAME", help="For BERTScore. By default roberta-large.")] = None,
    review: Annotated[Path | None, Option(metavar="FILE", help="People's verdicts: item_id and correct.")] = None,
    step_labels: Annotated[Path | None, Option(metavar="FILE", help="MedThinkVQA: people's labels of steps.")] = None,
    cluster: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler.")] = None,
    tolerance_mm: Annotated[
        float | None, Option(metavar="MM", help="Masks: the tolerance of surface Dice. By default 1.")
    ] = None,
    resample: Annotated[
        bool, Option("--resample", help="Masks and maps: move a prediction onto its reference's grid.")
    ] = False,
    where: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="Masks, maps and box sets: only references with this metadata."),
    ] = None,
    subjects: Annotated[
        str | None, Option(metavar="A,B|FILE", help="Masks, maps and box sets: only these subjects.")
    ] = None,
    surfaces: Annotated[
        str | None,
        Option(metavar="voxels|area", help="Masks: MONAI's surface voxels (the default), or weighted by area."),
    ] = None,
    merge_labels: Annotated[
        bool | None, Option(help="Masks: score all labels as one, or by number even where only one side is binary.")
    ] = None,
    spacing: options.Spacing = None,
    trust: options.Trust = None,
    within: Annotated[
        float | None, Option(metavar="D", help="3D tables: a hit is a centre nearer than this to the reference's.")
    ] = None,
    threshold: Annotated[
        float | None,
        Option(metavar="P", help="Box sets: the confidence from which a box counts. By default the set's."),
    ] = None,
    force: options.Force = False,
) -> None:
    """Score a model's answers, boxes, masks or detections, and write a run folder."""
    from volgrid import ask_and_score
    from volgrid.cli.summaries import show_run
    from volgrid.progress import reporting

    wanted = None
    if where:
        from volgrid.store.metadata import conditions

        wanted = conditions(where)
    how = {"key_env": key_env, "concurrency": concurrency, "timeout_s": timeout, "retries": retries}
    server = options.judge_server(judge, judge_model, judge_option, **how)
    with reporting(True, "Judging") if server else nullcontext() as advance:
        run = ask_and_score.score(
            answers, out, suite=suite, truth=truth, protocol=protocol, dialect=dialect,
            image_size=options.image_size(image_size, depth=True), store=store, model=model, by_label=by_label,
            track_scores=track_scores, gap=gap, by=by or (), resample_by=resample_by, judge=server,
            prompts=prompts, text=text,
            bert_model=bert_model, review=review, step_labels=step_labels, cluster=cluster, progress=advance,
            tolerance_mm=tolerance_mm, resample=resample, where=wanted, within=within,
            subjects=options.names(subjects), surfaces=surfaces, threshold=threshold, merge_labels=merge_labels,
            spacing=options.spacing(spacing), trust=trust, force=force,
        )  # fmt: skip
    show_run(run)
    cases_failed = any(run.summary["counts"].get(f"unreadable_{side}") for side in ("references", "predictions"))
    if cases_failed or run.summary.get("judge", {}).get("ungraded"):
        raise Exit(1)
