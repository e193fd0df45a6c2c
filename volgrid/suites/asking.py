"""From a file of items to a file of a model's answers, for any suite."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from volgrid.answers import Dialect, get_dialect
from volgrid.chat import LocalModel, Prompt, PythonModel, Server
from volgrid.errors import InputError
from volgrid.geometry import Boxes
from volgrid.harness.asking import Asked, ask_items
from volgrid.harness.showing import NATIVE, Inquiry
from volgrid.harness.suite import Suite, checked_protocol, refuse_unused
from volgrid.harness.wording import Wording
from volgrid.render import VOLUME_PRESETS, VolumePreset
from volgrid.suites.registry import choose_suite


def ask(
    items: Path | str,
    out: Path | str,
    server: Server | LocalModel | PythonModel | Callable[[Prompt], str | Boxes | None],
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
    volumes: str | VolumePreset | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Asked:
    """Ask a model a benchmark's items, and keep its answers in the JSON Lines file `out`, as `volgrid ask` does.

    Run again, it sends only the requests that failed, were never sent, or would now show the model something else.
    A callable is given each `Prompt`, and is asked everything again unless it is a `PythonModel` that says `resume`.
    `volumes` is the preset with which a benchmark's volume items are shown as arrays.
    """
    if (out := Path(out)).suffix != ".jsonl":
        raise InputError(f"Answers are written as JSON Lines, so {out} must end in .jsonl.")
    chosen, inquiry = inquire(items, suite, store, images, protocol, dialect, ablations, prompts, max_images)
    refuse_unused(chosen, volumes=volumes)
    if isinstance(volumes, str) and volumes not in (NATIVE, *VOLUME_PRESETS):
        raise InputError(f"There is no volume preset {volumes!r}. Choose from {', '.join((*VOLUME_PRESETS, NATIVE))}.")
    inquiry = replace(inquiry, volumes=volumes)
    model = server if isinstance(server, Server | LocalModel | PythonModel) else PythonModel.of(server)
    return ask_items(chosen, inquiry, chosen.questions(inquiry)[:limit], out, model, progress)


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
