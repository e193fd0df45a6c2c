"""Lets a store, a scan or a run show itself as a page, without knowing the layer above it that makes pages.

`volgrid/__init__.py`, which stands above both, says which function makes each page. It is imported on first use.
"""

from pkgutil import resolve_name
from typing import Any

_MAKERS: dict[str, str] = {}


def provide(**makers: str) -> None:
    """Each page's function, as "module:name"."""
    _MAKERS.update(makers)


def make(page: str, subject: object, /, **options: object) -> Any:
    return resolve_name(_MAKERS[page])(subject, **options)
