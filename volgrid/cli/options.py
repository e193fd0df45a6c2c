"""Option values that several commands take."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from volgrid.errors import InputError
from volgrid.typed_sizes import SPACING_HELP, TRUST_HELP, parse_image_size, parse_spacing

if TYPE_CHECKING:
    from volgrid.store.subset import Subset

Subjects = Annotated[
    list[str] | None,
    Option(
        "--subjects",
        metavar="A,B*|FILE",
        help="Only these subjects: names or patterns with commas between, or a file of them. May be repeated.",
    ),
]
Where = Annotated[
    list[str] | None, Option("--where", metavar="NAME=VALUE", help="Only scans with this metadata. May be repeated.")
]
Items = Annotated[Path, Argument(help="A benchmark's questions, item table or cases.")]
Force = Annotated[bool, Option("--force", help="Replace files that this command did not write, or that have changed.")]
Port = Annotated[int, Option(min=0, max=65535, metavar="N", help="On 127.0.0.1; 0 takes any free one.")]
ShownImages = Annotated[
    Path | None, Option("--images", metavar="DIR", help="Show the image files in this folder that the items name.")
]
SuiteName = Annotated[
    str | None,
    Option(
        "--suite",
        metavar="NAME",
        help="Such as questions, sgmri-vqa, braintrace, sparc-rad or medthinkvqa. By default, detected from the file.",
    ),
]
Protocol = Annotated[
    str | None,
    Option("--protocol", metavar="P", help="published (the default for a benchmark's own files) or corrected."),
]
Prompts = Annotated[Path | None, Option("--prompts", metavar="FILE", help="A TOML file of your own prompts.")]
EvidenceStore = Annotated[str | None, Option("--store", metavar="STORE", help="Render the evidence from these scans.")]
Images = Annotated[
    Path | None, Option("--images", metavar="DIR", help="The folder of image files. By default the items'.")
]
AskedDialect = Annotated[str | None, Option("--dialect", metavar="D", help="How to ask for boxes. By default tags.")]
Ablations = Annotated[
    list[str] | None, Option("--ablation", metavar="NAME", help="Change what is shown, such as no-images.")
]
MaxImages = Annotated[int | None, Option("--max-images", min=1, metavar="N", help="The most images in a request.")]
Limit = Annotated[int | None, Option("--limit", min=1, metavar="N", help="Only the first N items.")]
Concurrency = Annotated[int, Option("--concurrency", min=1, metavar="N", help="Requests at a time.")]
KeyEnv = Annotated[str, Option("--key-env", metavar="NAME", help="The environment variable that holds the key.")]
Timeout = Annotated[float, Option("--timeout", metavar="S", help="Seconds to wait for a reply.")]
Retries = Annotated[int, Option("--retries", min=0, metavar="N", help="Further tries after a timeout, a 429 or a 5xx.")]
JudgeUrl = Annotated[str | None, Option("--judge", metavar="URL", help="An OpenAI-compatible server to judge with.")]
JudgeModel = Annotated[str | None, Option("--judge-model", metavar="NAME", help="The judge's model.")]
JudgeOptions = Annotated[
    list[str] | None,
    Option("--judge-option", metavar="NAME=JSON", help="A field of the judge's requests; null omits it."),
]
Spacing = Annotated[
    str | None,
    Option("--spacing", metavar="SLICE,ROW,COLUMN", help=SPACING_HELP),
]
Trust = Annotated[
    Any,
    Option(
        "--trust",
        metavar="sform|qform|pixdim|spm",
        parser=str,
        help=TRUST_HELP,
    ),
]
Channels = Annotated[
    str | None, Option("--channels", metavar="A,B,C", help="The sequence in each colour channel of the pictures.")
]


def subset(subjects: list[str] | None, where: list[str] | None) -> "Subset":
    """What --subjects and --where choose."""
    from volgrid.store.subset import Subset, conditions

    names = [name for text in subjects or () for name in _subject_names(text)]
    if subjects and not names:
        raise InputError(f"--subjects {subjects[0]!r} names no subject. Give some, or leave it out.")
    return Subset(names if subjects else None, conditions(where) or None)


def _subject_names(text: str) -> list[str]:
    """Separated by commas, or in a file with one a line or a column headed "subject"."""
    if os.path.isfile(text):  # noqa: PTH113 - `Path.is_file` raises for a long list of names
        from volgrid.formats.tables import read_names

        return read_names(Path(text), "subject")
    return [name.strip() for name in text.split(",") if name.strip()]


def spacing(text: str | None) -> tuple[float, float, float] | None:
    return None if text is None else parse_spacing(text)


def channels(text: str | None) -> list[str]:
    return [] if text is None else [name.strip() for name in text.split(",")]


def request_options(settings: list[str] | None) -> dict[str, Any]:
    """NAME=VALUE pairs. A value that is not JSON is text."""
    options = {}
    for setting in settings or ():
        name, equals, value = setting.partition("=")
        if not (name and equals):
            raise InputError(f"{setting!r} is not a request option. Write NAME=VALUE, as in top_p=0.9.")
        try:
            options[name] = json.loads(value)
        except ValueError:
            options[name] = value
    return options


def judge_server(url: str | None, model: str | None, settings: list[str] | None, **more: Any) -> Any:
    if url is None and (model or settings):
        raise InputError("A judge has no default host. Name its server with --judge URL.")
    if url is None:
        return None
    if not model:
        raise InputError("Name the judge's model with --judge-model.")
    from volgrid.asking import Server

    return Server(url, model, options=request_options(settings), **more)


def image_size(text: str | None) -> Any:
    return None if text is None else parse_image_size(text)
