from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from volgrid.cli import options
from volgrid.cli.screen import say, show_table, warn
from volgrid.failures import finishing
from volgrid.progress import reporting


def audit(
    cases: Annotated[Path, Argument(help="Cases in MedThinkVQA's format.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for audit.csv and audit.json.")],
    probe: Annotated[list[Path] | None, Option(metavar="RUN", help="A run that was asked without images.")] = None,
    every_probe: Annotated[bool, Option("--every-probe", help="Text solves a case only if all probes do.")] = False,
    judge: options.JudgeUrl = None,
    judge_model: options.JudgeModel = None,
    judge_option: options.JudgeOptions = None,
    key_env: options.KeyEnv = "OPENAI_API_KEY",
    concurrency: options.Concurrency = 8,
    timeout: options.Timeout = 600,
    retries: options.Retries = 2,
    prompts: options.Prompts = None,
    force: options.Force = False,
) -> None:
    """Flag multiple-choice cases that leak their diagnosis, need no image, or favour the longest option."""
    from volgrid.runs.display import p_value, score_rows
    from volgrid.suites.medthinkvqa.audits import write_audit

    how = {"key_env": key_env, "concurrency": concurrency, "timeout_s": timeout, "retries": retries}
    server = options.judge_server(judge, judge_model, judge_option, **how)
    with reporting(True, "Judging") as advance:
        found, failed = finishing(
            lambda: write_audit(cases, out, probe or (), every_probe, server, prompts, advance, force=force)
        )
    show_table(*score_rows({"scores": {name: share for name, share in found.items() if isinstance(share, dict)}}))
    if longest := found["longest_is_correct"]:
        say(f"By chance the longest option is right in {longest['chance']:.1%} of cases (p: {p_value(longest['p'])}).")
    say(f"Leaks were found by {found['leaks_by']}. Each case's flags are in {out / 'audit.csv'}")
    if found["ungraded"]:
        warn(f"failed: the judge left {found['ungraded']:,} cases ungraded. Run this again.")
    if failed:
        raise failed
    if found["ungraded"]:
        raise Exit(1)
