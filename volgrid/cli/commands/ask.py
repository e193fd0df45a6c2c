from pathlib import Path
from typing import Annotated

from typer import BadParameter, Exit, Option

from volgrid.cli import options
from volgrid.cli.screen import say, show_failures_by_reason, warn

_RESUME = "The answers so far are saved, and another run sends only what is left."


def ask(
    items: options.Items,
    out: Annotated[Path, Option(metavar="FILE.jsonl", help="Where the answers go. Give it again to resume.")],
    model: Annotated[
        str, Option(metavar="NAME", help="The model as the server names it, or with --local its Hub name or folder.")
    ],
    server: Annotated[
        str | None, Option(metavar="URL", help="An OpenAI-compatible server, such as http://127.0.0.1:8000/v1.")
    ] = None,
    local: Annotated[bool, Option("--local", help="Run a transformers model or adapter here, with no server.")] = False,
    processor: Annotated[
        str | None, Option(metavar="NAME", help="With --local: another processor than the model's.")
    ] = None,
    device: Annotated[str | None, Option(metavar="D", help="With --local: such as cpu or cuda:1.")] = None,
    batch: Annotated[int, Option(min=1, metavar="N", help="With --local: requests to answer together.")] = 1,
    suite: options.SuiteName = None,
    store: options.EvidenceStore = None,
    subjects: options.Subjects = None,
    where: options.Where = None,
    images: options.Images = None,
    protocol: options.Protocol = None,
    dialect: options.AskedDialect = None,
    ablation: options.Ablations = None,
    prompts: options.Prompts = None,
    max_images: options.MaxImages = None,
    limit: options.Limit = None,
    temperature: Annotated[float, Option(min=0, metavar="T", help="The sampling temperature.")] = 0.0,
    max_tokens: Annotated[int, Option(min=1, metavar="N", help="The most tokens in a reply.")] = 2048,
    option: Annotated[
        list[str] | None, Option(metavar="NAME=JSON", help="A field of each request; null omits it.")
    ] = None,
    key_env: options.KeyEnv = "OPENAI_API_KEY",
    concurrency: options.Concurrency = 8,
    timeout: options.Timeout = 600,
    retries: options.Retries = 2,
) -> None:
    """Send a benchmark's items, with their images, to a model. They go only to the server that you name, if any."""
    from volgrid import ask_and_score
    from volgrid.asking import LocalModel, Server
    from volgrid.cli.summaries import show_counts

    fields = options.request_options(option)
    if local == (server is not None):
        raise BadParameter("give either a server's URL, or --local to run the model here", param_hint="--server")
    if not local and (processor or device or batch > 1):
        raise BadParameter("--processor, --device and --batch are for --local", param_hint="--server")
    subset = options.subset(subjects, where)
    asked_model = (
        LocalModel(model, temperature, max_tokens, fields, processor, device, batch)
        if server is None
        else Server(server, model, temperature, max_tokens, fields, key_env, concurrency, timeout, retries)
    )
    try:
        asked = ask_and_score.ask(
            items,
            out,
            asked_model,
            suite=suite,
            store=store,
            subjects=subset.subjects,
            where=subset.where,
            images=images,
            protocol=protocol,
            dialect=dialect,
            ablations=ablation or (),
            prompts=prompts,
            max_images=max_images,
            limit=limit,
            progress=True,
        )
    except KeyboardInterrupt:
        say(_RESUME)
        raise
    show_counts("Requests", asked.counts)
    for note in asked.notes:
        warn(f"note: {note}")
    show_failures_by_reason(asked.failures)
    if asked.failures:
        say(_RESUME)
        raise Exit(1)
    same_items = ", with the same --store, --subjects and --where" if subset else ""
    say(f"Next: volgrid score {out} --truth {items} --out RUN{same_items}")
