"""What volgrid raises. Each message names the file, the place in it and the remedy."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType


class VolgridError(Exception):
    """A problem that the user can act on. The command line shows it without a traceback."""


class InputError(VolgridError, ValueError):
    """A file, an argument or a value is wrong, or is past a stated limit."""


class DamageError(VolgridError, OSError):
    """Stored bytes are not those that were written."""


class MissingExtraError(VolgridError, ImportError):
    """An optional dependency is not installed."""


def require(module: str, extra: str) -> ModuleType:
    """Import a module that comes with an extra, or say how to install it."""
    with needing_extra(extra):
        return import_module(module)


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs {error.name}, which comes with volgrid's {extra!r} extra. "
            f'In the volgrid checkout, run: pip install ".[{extra}]"'
        ) from error
