"""The `volgrid` command. Each module of `commands` holds the function of its own name."""

import atexit
import gc
import logging
import os
import pkgutil
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from importlib import import_module
from typing import Annotated, Any

import typer

import volgrid
from volgrid.cli import commands
from volgrid.cli.suite_flags import GroupedCommand, with_suite_flags
from volgrid.disk import is_out_of_room
from volgrid.errors import DamageError, VolgridError
from volgrid.failures import FailedCasesError
from volgrid.notes import Note


def _version(asked: bool) -> None:
    if asked:
        print(f"volgrid {volgrid.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Show the version.")] = False,
) -> None:
    """Store, render and score 3D medical scans. For research, not for clinical use."""


def _naming_output(command: Callable[..., None]) -> Callable[..., None]:
    """The error of a failed write, as on a full disk, does not say which file it was."""

    @wraps(command)
    def run(**arguments: Any) -> None:
        try:
            command(**arguments)
        except OSError as error:
            if (out := arguments.get("out")) and is_out_of_room(error):
                raise VolgridError(
                    f"{out}: could not be written ({error}). Free some space, or write elsewhere."
                ) from error
            raise

    return run


def build_app(*, suite_flags: bool = True) -> typer.Typer:
    """The `suite_flags` are those of `score`. Finding them imports every suite, which other commands are spared."""
    app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.callback()(_root)
    for module in pkgutil.iter_modules(commands.__path__):
        command = getattr(import_module(f"{commands.__name__}.{module.name}"), module.name)
        if module.name == "score":
            _add_score(app, command, suite_flags)
        else:
            app.command()(_naming_output(command))
    return app


def _add_score(app: typer.Typer, command: Callable[..., None], suite_flags: bool) -> None:
    suites = {}
    if suite_flags:
        from volgrid.suite_registry import all_suites

        suites = all_suites()
    epilog = f"The suites are {', '.join(suites)}."
    app.command(cls=GroupedCommand, epilog=epilog)(with_suite_flags(_naming_output(command), suites.values()))


@contextmanager
def _printing_notes() -> Iterator[None]:
    """A `Note` is printed as a line of the command's own. Other warnings are shown as Python shows them."""
    usual = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
        if issubclass(category, Note):
            from volgrid.cli.screen import warn

            warn(f"note: {message}")
        else:
            usual(message, category, *place, **more)

    with warnings.catch_warnings(action="always", category=Note):
        warnings.showwarning = show
        yield


def main(arguments: list[str] | None = None) -> None:
    """Exit with 0 when done, 1 if some inputs failed or there is damage, and 2 for bad usage or input."""
    if arguments is None:  # this process is ours
        gc.set_threshold(100_000)  # imports and decoded records make many objects, and almost no cycles
        atexit.register(gc.freeze)
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the matrices are small, and its idle threads spin
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch's large tensors then cost far fewer page faults
        compiling = logging.getLogger("volgrid_kernels")
        compiling.setLevel(logging.INFO)
        compiling.addHandler(logging.StreamHandler())
    words = sys.argv[1:] if arguments is None else arguments
    try:
        with _printing_notes():
            build_app(suite_flags="score" in words)(arguments, prog_name="volgrid")
    except FailedCasesError as error:
        from volgrid.cli.screen import show_failures_by_reason

        show_failures_by_reason(error.failures)
        sys.exit(1)
    except (VolgridError, OSError) as error:
        from volgrid.cli.screen import warn

        if isinstance(error, FileExistsError | NotADirectoryError):
            warn(f"error: {error}. A file stands where a folder is needed; give another path.")
        else:
            warn(f"error: {error}")
        sys.exit(1 if isinstance(error, DamageError) else 2)
