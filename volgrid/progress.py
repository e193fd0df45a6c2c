"""What `progress` means, in every function that takes it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

Advance: TypeAlias = Callable[[int, int], None]
"""Is called with (done, total)."""

Progress: TypeAlias = bool | Advance | None
"""True shows a bar on standard error, if that is a terminal. A function is called with (done, total)."""


@contextmanager
def reporting(progress: Progress, description: str) -> Iterator[Advance]:
    """Yields the function to call as the work advances. `description` stands beside the bar, if there is one."""
    if callable(progress):
        yield progress
    elif progress:
        with _bar(description) as advance:
            yield advance
    else:
        yield lambda done, total: None


@contextmanager
def _bar(description: str) -> Iterator[Advance]:
    import rich.console
    import rich.progress

    console = rich.console.Console(stderr=True)
    columns = (*rich.progress.Progress.get_default_columns(), rich.progress.MofNCompleteColumn())
    with rich.progress.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
