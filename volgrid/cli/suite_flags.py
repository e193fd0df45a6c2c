"""Gives `volgrid score` a flag for each option that a suite declares, and groups them in its help."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option
from typer.core import TyperCommand

from volgrid.errors import VolgridError

if TYPE_CHECKING:
    from volgrid.scoring.options import Flag
    from volgrid.scoring.suite import Suite

GivenFlags = Mapping[str, str | bool | None]


class GroupedCommand(TyperCommand):
    """Lists each option under its `rich_help_panel`, which Typer's plain help leaves out."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
            heading = getattr(parameter, "rich_help_panel", None) or usual
            if record := parameter.get_help_record(ctx):
                groups.setdefault(heading, []).append(record)
        for heading, records in groups.items():
            with formatter.section(heading):
                formatter.write_dl(records)


def with_suite_flags(command: Callable[..., None], suites: Iterable["Suite"]) -> Callable[..., None]:
    """The command, with the suites' flags in the place of its last parameter, which is `**flags`.

    They reach it as text, since two suites may each read a flag of one name in their own way.
    """
    *own, _ = inspect.signature(command).parameters.values()
    taken = {"help", *(parameter.name for parameter in own)}
    parameters = own + [_parameter(flag, users) for flag, users in _declared(suites, taken)]

    @wraps(command)
    def run(**arguments: Any) -> None:
        command(**arguments)

    # Typer reads both of these.
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def suite_options(suite: "Suite", given: GivenFlags) -> dict[str, object]:
    """The flags that were given, as the keywords of `volgrid.score`."""
    from volgrid.scoring.suite import refuse_unused

    flags = suite.flags
    values = {name: value for name, value in given.items() if value is not None}
    # Another suite's flag that is set to nothing asks for nothing, as in `volgrid.score`.
    refuse_unused(suite, **{name: value for name, value in values.items() if name not in flags and value != "0"})
    return {name: flags[name].value(value) for name, value in values.items() if name in flags}


def _declared(suites: Iterable["Suite"], taken: set[str]) -> list[tuple["Flag", list[str]]]:
    """Each flag as it is first declared, with the names of all the suites that declare it."""
    declared: dict[str, tuple[Flag, list[str]]] = {}
    for suite in suites:
        for name, flag in suite.flags.items():
            first, users = declared.setdefault(name, (flag, []))
            if name in taken or (first.metavar is None) != (flag.metavar is None):
                raise VolgridError(
                    f"The suite {suite.name} declares {flag.text}, which `volgrid score` has with another meaning. "
                    "Give that option another name."
                )
            users.append(suite.name)
    return list(declared.values())


def _parameter(flag: "Flag", users: list[str]) -> inspect.Parameter:
    names = flag.text
    if flag.metavar is None and flag.default is not False:
        names += f"/--no-{flag.text.removeprefix('--')}"
    option = Option(names, metavar=flag.metavar, help=flag.help, rich_help_panel=f"Options of {', '.join(users)}")
    annotation = Annotated[bool | None, option] if flag.metavar is None else Annotated[str | None, option]
    return inspect.Parameter(flag.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
