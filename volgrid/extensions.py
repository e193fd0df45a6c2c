"""What other packages add to volgrid through entry points; see docs/extending.md."""

from functools import cache
from typing import TypeVar

from volgrid.errors import VolgridError

T = TypeVar("T")


@cache
def installed(group: str, kind: type[T]) -> tuple[T, ...]:
    """The instances of `kind` that the entry points of a `group` name. Each is loaded once in a process."""
    from importlib.metadata import entry_points  # slow to import, and most commands never come here

    extensions = []
    for entry in sorted(entry_points(group=group), key=lambda entry: entry.name):
        package = entry.dist.name if entry.dist else entry.module
        where = f"The package {package} adds {entry.name!r} to {group}"
        try:
            extension = entry.load()
        except Exception as error:
            raise VolgridError(f"{where}, which cannot be loaded ({error!r}). Mend or uninstall it.") from error
        if not isinstance(extension, kind):
            raise VolgridError(f"{where}, but {entry.value} is not an instance of {kind.__name__}. Name one that is.")
        extensions.append(extension)
    return tuple(extensions)
