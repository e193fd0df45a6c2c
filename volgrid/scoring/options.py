"""How a suite declares its own options. `volgrid.score` takes them as keywords, and `volgrid score` as flags."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar

from volgrid.errors import InputError

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Flag:
    """An option on the command line. Without a `metavar` it is a switch, and takes no value."""

    name: str
    default: object
    help: str
    metavar: str | None
    parse: Callable[[str], object]
    chooses_suite: bool

    @property
    def text(self) -> str:
        return flag_text(self.name)

    @property
    def is_file(self) -> bool:
        return self.parse is Path

    def value(self, given: str | bool) -> object:
        if isinstance(given, bool):
            return given
        try:
            return self.parse(given)
        except InputError:
            raise
        except ValueError:
            raise InputError(f"{given!r} is not a value for {self.text} {self.metavar}. {self.help}") from None


def flag(
    default: T,
    help: str,
    metavar: str | None = None,
    parse: Callable[[str], object] = str,
    *,
    chooses_suite: bool = False,
) -> T:
    """A field of a suite's `options` that is also a flag of `volgrid score`. `parse` reads the text that follows it.

    Without a `metavar` it is a switch, which has a --no- form if its default is not False. With `parse=Path` it is
    an input, which the run records. If it `chooses_suite`, giving it is enough to choose its suite.
    `parse` may raise `ValueError`.
    """
    return field(default=default, metadata={"flag": (help, metavar, parse, chooses_suite)})


@dataclass(frozen=True, slots=True)
class NoOptions:
    """The options of a suite that has none."""


def flags_of(options: type) -> dict[str, Flag]:
    """The fields of an options class that were made with `flag`, by name."""
    return {
        one.name: Flag(one.name, one.default, *one.metadata["flag"])
        for one in fields(options)
        if "flag" in one.metadata
    }


def flag_text(name: str) -> str:
    return "--" + name.replace("_", "-")


def input_files(options: type, given: Mapping[str, Any]) -> dict[str, Path]:
    """The files among the `given` options."""
    names = [name for name, one in flags_of(options).items() if one.is_file]
    return {name: Path(given[name]) for name in names if given.get(name) is not None}


def make_options(options: type, given: Mapping[str, Any]) -> Any:
    """None stands for an option's default."""
    values = {**given, **input_files(options, given)}
    return options(**{one.name: values[one.name] for one in fields(options) if values.get(one.name) is not None})
