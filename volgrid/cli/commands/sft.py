from pathlib import Path
from typing import Annotated

import typer

from volgrid.cli.options import Force, Prompts, Subjects, Where, image_size, subset
from volgrid.cli.screen import say, warn
from volgrid.failures import finishing

_FAILURES_SHOWN = 20


def sft(
    questions: Annotated[Path, typer.Argument(metavar="QUESTIONS", help="A question file, or a folder of them.")],
    store: Annotated[str, typer.Option(help="The store that holds their scans.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for train.jsonl and the frames.")],
    subjects: Subjects = None,
    where: Where = None,
    trainer: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="F",
            help="llama-factory (default), ms-swift, trl, or plain (default for volumes); for rewards, grpo, "
            "ms-swift-grpo or verl.",
        ),
    ] = None,
    dialect: Annotated[str, typer.Option(metavar="D", help="How to write boxes, such as qwen3-vl.")] = "tags",
    preset: Annotated[str | None, typer.Option(metavar="NAME", help="A model family's frame size and window.")] = None,
    size: Annotated[str | None, typer.Option(metavar="N", help="Fit and pad frames to N×N pixels, or to WxH.")] = None,
    slices: Annotated[int | None, typer.Option(metavar="N", min=1, help="Show at most N frames of a volume.")] = None,
    reasoning: Annotated[
        bool, typer.Option("--reasoning", help="Put each trace before its answer, in <think>.")
    ] = False,
    holdout: Annotated[float, typer.Option(metavar="SHARE", help="Keep this share of the subjects for a test.")] = 0.0,
    seed: Annotated[int, typer.Option(min=0, help="Picks the subjects held out.")] = 0,
    processor: Annotated[
        str | None, typer.Option(metavar="NAME", help="Count tokens with this model's processor.")
    ] = None,
    protocol: Annotated[str | None, typer.Option(metavar="P", help="As for volgrid ask.")] = None,
    prompts: Prompts = None,
    force: Force = False,
) -> None:
    """Write questions as frames and fine-tuning records, and prove each target by reading it back."""
    from volgrid.supervision.sft import HELD_OUT_QUESTIONS, write_sft

    chosen = subset(subjects, where)
    prepared, failed = finishing(
        lambda: write_sft(
            questions,
            store,
            out,
            subjects=chosen.subjects,
            where=chosen.where,
            trainer=trainer,
            dialect=dialect,
            preset=preset,
            size=image_size(size),
            slices=slices,
            reasoning=reasoning,
            holdout=holdout,
            seed=seed,
            processor=processor,
            protocol=protocol,
            prompts=prompts,
            force=force,
        )
    )
    for place in prepared.unproved[:_FAILURES_SHOWN]:
        warn(f"failed: {place}: the target does not read back as the answer. Check the answer and its labels.")
    if prepared.unsupported:
        warn(f"note: questions left out because the chosen slices miss a finding: {prepared.unsupported:,}.")
    for note in prepared.notes:
        warn(f"note: {note}")
    say(f"Wrote {prepared.records:,} records and {prepared.frames:,} frames to {out}.")
    if holdout:
        say(f"{prepared.held_out:,} of them are held out. Their questions are in {out / HELD_OUT_QUESTIONS}.")
    if prepared.tokens:
        told = "Tokens in a record: median {median:,}, most {most:,}. In an answer: most {most_in_an_answer:,}."
        say(told.format_map(prepared.tokens))
    for level, score in prepared.best_v_score.items():
        say(f"Best V-Score reachable at {level} level: {score:.1%}, over {len(prepared.v_scores[level]):,} questions.")
    if prepared.unproved:
        warn(f"Targets that failed, all listed in summary.json: {len(prepared.unproved):,}.")
    if failed:
        raise failed
    if prepared.unproved:
        raise typer.Exit(1)
