"""A suite's prompts, and the user's own in their place."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from string import Template

from volgrid.errors import InputError
from volgrid.formats import records


@dataclass(frozen=True, slots=True)
class Wording:
    texts: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def load(cls, defaults: Mapping[str, str], path: Path | str | None) -> "Wording":
        """A user's prompt may use only the placeholders of the one that it replaces, so it can reveal no more."""
        if path is None:
            return cls(defaults)
        try:
            own = tomllib.loads(records.read_bytes(Path(path)).decode())
        except ValueError as error:
            raise InputError(f'{path}: not a TOML file in UTF-8 ({error}). Write each prompt as name = "…".') from error
        for name, text in own.items():
            if name not in defaults or not isinstance(text, str):
                raise InputError(f"{path}: {name!r} is not a prompt's text. This suite's are: {', '.join(defaults)}.")
            allowed = Template(defaults[name]).get_identifiers()
            unknown = [word for word in Template(text).get_identifiers() if word not in allowed]
            if unknown:
                offered = ", ".join(f"${word}" for word in allowed) or "no placeholder"
                raise InputError(f"{path}: {name} uses ${unknown[0]}, and may use {offered}. Write $$ for a dollar.")
        return cls({**defaults, **own})

    def __call__(self, name: str, **values: str) -> str:
        """The prompt with its placeholders filled in once, so that an item's own text is never expanded."""
        return Template(self.texts[name]).safe_substitute(values).strip()
