"""From a file of items to a file of a model's answers, for any suite."""

from collections.abc import Callable, Sequence
from pathlib import Path

from volgrid.answers import Dialect, get_dialect
from volgrid.chat import LocalModel, Server
from volgrid.errors import InputError
from volgrid.harness.asking import Asked, ask_items
from volgrid.harness.showing import Inquiry
from volgrid.harness.suite import Suite, checked_protocol, refuse_unused
from volgrid.harness.wording import Wording
from volgrid.suites.registry import choose_suite


def ask(
    items: Path | str,
    out: Path | str,
    server: Server | LocalModel,
    *,
    suite: str | Suite | None = None,
    store: Path | str | None = None,
    images: Path | str | None = None,
    protocol: str | None = None,
    dialect: str | Dialect | None = None,
    ablations: Sequence[str] = (),
    prompts: Path | str | None = None,
    max_images: int | None = None,
    limit: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Asked:
    """Ask a model a benchmark's items, and keep its answers in the JSON Lines file `out`, as `volgrid ask` does.

    Run again, it sends only the requests that failed, were never sent, or would now show the model something else.
    """
    if (out := Path(out)).suffix != ".jsonl":
        raise InputError(f"Answers are written as JSON Lines, so {out} must end in .jsonl.")
    chosen, inquiry = inquire(items, suite, store, images, protocol, dialect, ablations, prompts, max_images)
    return ask_items(chosen, inquiry, chosen.questions(inquiry)[:limit], out, server, progress)


def inquire(
    items: Path | str,
    suite: str | Suite | None,
    store: Path | str | None,
    images: Path | str | None,
    protocol: str | None,
    dialect: str | Dialect | None,
    ablations: Sequence[str],
    prompts: Path | str | None,
    max_images: int | None,
) -> tuple[Suite, Inquiry]:
    chosen = choose_suite([Path(items)], suite)
    refuse_unused(chosen, dialect=dialect, store=store)
    if unknown := [name for name in ablations if name not in chosen.ablations]:
        raise InputError(
            f"{chosen.name} has no ablation {unknown[0]!r}. It has: {', '.join(chosen.ablations) or 'none'}."
        )
    if max_images is not None and max_images < 1:
        raise InputError(f"The most images in a request must be 1 or more, not {max_images}.")
    if images is not None and not Path(images).is_dir():
        raise InputError(f"{images} is not a folder. Give --images the folder that holds the image files.")
    inquiry = Inquiry(
        Path(items),
        Wording.load(chosen.prompts, prompts),
        None if store is None else str(store),
        None if images is None else Path(images),
        checked_protocol(protocol),
        None if dialect is None else get_dialect(dialect),
        frozenset(ablations),
        max_images,
    )
    if store is not None:
        inquiry.scans  # noqa: B018 - a wrong store is refused once, not item by item
    return chosen, inquiry
