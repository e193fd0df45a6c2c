"""The templates and assets. "runs/list.js" is a file of `report/runs`. Whatever fills a template is escaped."""

from base64 import b64encode
from functools import partial
from importlib.resources import files
from typing import Any

from jinja2 import Environment, FunctionLoader, StrictUndefined


def resource(folder: str, name: str) -> str:
    package, file = name.split("/")
    return (files("volgrid.report") / package / folder / file).read_text("utf-8")


_TEMPLATES = Environment(
    loader=FunctionLoader(partial(resource, "templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def fill(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)


def data_url(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{b64encode(content).decode()}"
