"""Writes reference.md and tests/surface.txt from the code: `python docs/reference.py`. Tests check both."""

import dataclasses
import enum
import inspect
from collections import Counter
from importlib import import_module
from pathlib import Path
from typing import get_args, is_typeddict

import typer

from volgrid.ask_and_score import score
from volgrid.cli import build_app
from volgrid.suite_registry import all_suites

MODULES = ["", ".store", ".ingest", ".formats", ".geometry", ".render", ".answers", ".metrics", ".data", ".rewards"]
MODULES += [".supervision", ".runs", ".suites", ".report"]
RECEIVED = {"Change", "Dialect", "Evaluation", "Inquiry", "Reading", "Report", "Request", "Run", "Scan", "Session"}
RECEIVED |= {"Store", "View", "MaskPair", "Distances", "SurfaceDistances", "SampledSession", "Sampler", "IntensityStep"}
RECEIVED |= {"ScanFile"}
"""Classes whose instances come from volgrid, so that their constructors are not public."""
ONLY = {
    "Dialect": "name named read write",
    "Evaluation": "items scores summary",
    "Evidence": "pictures label key view path",
    "Inquiry": "ablations image frames",
    "ItemSuite": "scores headline breakdowns resample_by ablations show mark",
    "Picture": "pixels read",
    "Prompt": "system parts",
    "Batch": "items counts",
    "Grading": "protocol model jobs resample_by notes",
    "Request": "answers truth protocol options file_model",
    "ScanFile": "check_size",
    "Run": "path summary items boxes",
    "Score": "title unit lower_is_better",
    "GridSampler": "overlap",
    "RandomSampler": "patches lesion_share by_class",
    "Volume": "voxels grid slope intercept modality units timed time_step_s names meta notes",
    "Suite": "options scores headline breakdowns reads_tables recognises grade labels summarise",
}
"""Classes of which only these members are public."""
PARTLY_PUBLIC_CONSTRUCTORS = {"Batch", "Grading", "Score", "Volume"}
"""Of their arguments, only those that are public members are public."""
OPENING = """\
# Reference

These commands and names are public. If a release changes one, the [changelog](../CHANGELOG.md) gives the step to take.
Anything else may change.
[reference.py](reference.py) writes this page from the code.
"""
LEAST_SHARING = 4
"""An option that so many commands have, in the same words, is described once."""


def commands():
    """Each command's name, summary, arguments and (flag, value, help) options."""
    for name, command in sorted(typer.main.get_command(build_app()).commands.items()):
        arguments = [one.metavar or one.name.upper() for one in command.params if one.param_type_name == "argument"]
        options = [
            (one.opts[0], "" if one.is_flag else one.metavar or "VALUE", _help(one))
            for one in command.params
            if one.param_type_name == "option"
        ]
        yield name, _summary(command.callback), arguments, options


def _help(option):
    default = "" if option.default in (None, False) else f" Default: `{option.default}`."
    required = "Required. " if option.required else ""
    suites = f" {option.rich_help_panel.replace('Options of', 'For')}." if option.rich_help_panel else ""
    return f"{required}{option.help or ''}{default}{suites}"


def names():
    """Each public (module, name, object), once."""
    seen = set()
    for module in (import_module(f"volgrid{suffix}") for suffix in MODULES):
        for name in module.__all__:
            if id(value := getattr(module, name)) not in seen:
                seen.add(id(value))
                yield module.__name__, name, value


def members(kind):
    """The public fields, properties and methods that volgrid defines on a class."""
    found = dict.fromkeys(field.name for field in dataclasses.fields(kind)) if dataclasses.is_dataclass(kind) else {}
    for owner in kind.__mro__:
        if owner.__module__.startswith("volgrid"):
            found |= {name: getattr(kind, name) for name in vars(owner)}
    public = ONLY[kind.__name__].split() if kind.__name__ in ONLY else [name for name in found if name[0] != "_"]
    return {name: found[name] for name in public}


def parameters(value):
    """As they are written in a call, without types."""
    is_class = inspect.isclass(value)
    if not (is_class or inspect.isfunction(value) or inspect.ismethod(value)) or (
        is_class and issubclass(value, Exception | enum.Enum)
    ):
        return None
    written = []
    for one in _with_forwarded(value):
        if one.kind is one.KEYWORD_ONLY and "*" not in written:
            written.append("*")
        if one.name != "self":
            written.append(
                str(one.replace(annotation=one.empty)).replace("=Ellipsis", "=…").replace("<class 'str'>", "str")
            )
    return written


def _with_forwarded(value):
    """With `**options` as the keywords that it stands for."""
    own = list(inspect.signature(value).parameters.values())
    if not own or own[-1].kind is not own[-1].VAR_KEYWORD:
        return own
    *named, rest = own
    if value is score:
        declared = [field for suite in all_suites().values() for field in dataclasses.fields(suite.options)]
        defaults = {field.name: field.default for field in declared}
        return [*named, *(_keyword(name, default) for name, default in defaults.items()), rest]
    unpacked = get_args(rest.annotation)
    if unpacked and is_typeddict(unpacked[0]):
        return [*named, *(_keyword(name, ...) for name in unpacked[0].__annotations__)]
    return own


def _keyword(name, default):
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)


def _summary(value):
    own = inspect.getdoc(value) if callable(value) and value.__doc__ else ""
    return " ".join(own.split("\n\n")[0].split())


def call(name, value):
    written = None if name in RECEIVED else parameters(value)
    if written is None:
        return name
    if name in PARTLY_PUBLIC_CONSTRUCTORS:
        written = [one for one in written if one.partition("=")[0] in ONLY[name].split()]
    return f"{name}({', '.join(written)})"


def surface():
    """A line for each command and each name, without descriptions."""
    for name, _, arguments, options in commands():
        yield " ".join(["volgrid", name, *arguments, *sorted(flag for flag, *_ in options)])
    for module, name, value in names():
        yield f"{module}.{call(name, value)}"
        if inspect.isclass(value):
            yield from (f"{module}.{name}.{call(*member)}" for member in members(value).items())


def option_line(flag, value, text):
    return f"- `{f'{flag} {value}'.strip()}`: {text}"


def page():
    uses = Counter(option for *_, options in commands() for option in options)
    shared = [option for option, count in uses.items() if count >= LEAST_SHARING]
    lines = [OPENING, "## Options of many commands\n", *(option_line(*option) for option in shared), ""]
    for name, summary, arguments, options in commands():
        usage = ["volgrid", name, *arguments, *(f"[{option[0]}]" for option in options if option in shared)]
        lines += [f"## volgrid {name}\n", f"`{' '.join(usage)}`: {summary}\n"]
        lines += [*(option_line(*option) for option in options if option not in shared), ""]
    section = None
    for module, name, value in names():
        lines += [f"\n## Python: {module}\n"] * (module != section)
        section, summary = module, _summary(value)
        lines.append(f"- `{call(name, value)}`{f': {summary}' if summary else ''}")
        if inspect.isclass(value) and (listed := members(value)):
            lines.append("    - " + ", ".join(f"`{call(member, one)}`" for member, one in listed.items()))
    return "\n".join(lines).replace("\n\n\n", "\n\n") + "\n"


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page())
    (Path(__file__).parents[1] / "tests/surface.txt").write_text("".join(f"{line}\n" for line in surface()))
