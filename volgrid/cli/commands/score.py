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
        Option(metavar="NAME", help="Such as masks, boxes or kits23. By default, detected from the file's columns."),
    ] = None,
    truth: Annotated[
        Path | None,
        Option(metavar="FILE", help="The references, if the answers lack them: a file, or a name in --store."),
    ] = None,
    protocol: options.Protocol = None,
    store: Annotated[str | None, Option(metavar="STORE", help="Take image sizes and sides from these scans.")] = None,
    subjects: options.Subjects = None,
    where: options.Where = None,
    model: Annotated[str | None, Option(metavar="NAME", help="The model's name. By default the file's.")] = None,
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
    review: Annotated[Path | None, Option(metavar="FILE", help="People's verdicts: item_id and correct.")] = None,
    cluster: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler.")] = None,
    force: options.Force = False,
    **flags: str | bool | None,
) -> None:
    """Score a model's answers, boxes, masks or detections, and write a run folder."""
    from volgrid import ask_and_score
    from volgrid.cli.suite_flags import suite_options
    from volgrid.cli.summaries import show_run
    from volgrid.suite_registry import choose_scoring_suite

    subset = options.subset(subjects, where)
    server = options.judge_server(
        judge, judge_model, judge_option, key_env=key_env, concurrency=concurrency, timeout_s=timeout, retries=retries
    )
    chosen = choose_scoring_suite(answers, truth, suite, store, flags)
    run = ask_and_score.score(
        answers,
        out,
        suite=chosen,
        truth=truth,
        protocol=protocol,
        store=store,
        subjects=subset.subjects,
        where=subset.where,
        model=model,
        by=by or (),
        resample_by=resample_by,
        judge=server,
        prompts=prompts,
        review=review,
        cluster=cluster,
        progress=True,
        force=force,
        **suite_options(chosen, flags),
    )
    show_run(run)
    cases_failed = any(run.summary["counts"].get(f"unreadable_{side}") for side in ("references", "predictions"))
    if cases_failed or run.summary.get("judge", {}).get("ungraded"):
        raise Exit(1)
