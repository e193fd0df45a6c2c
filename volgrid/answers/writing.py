"""Each family's syntax, written out."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

NOTHING = "No findings."


class Written(NamedTuple):
    """A box in the dialect's own numbers and order. Frame 0 and an empty label are left out."""

    values: list[float]
    frame: int
    label: str


@dataclass(frozen=True, slots=True)
class Lines:
    """One box a line, after its frame marker. `label` is a template that wraps the written `{box}`."""

    box: str
    label: str = "{box} {label}"

    def __call__(self, boxes: Sequence[Written]) -> str:
        return "\n".join(map(self._line, boxes)) or NOTHING

    def _line(self, written: Written) -> str:
        line = self.box.format(*written.values)
        if written.label:
            line = self.label.format(box=line, label=" ".join(written.label.split()))
        return f"Frame {written.frame}: {line}" if written.frame else line


@dataclass(frozen=True, slots=True)
class JsonList:
    """A list of objects with the box under `key`, set into a `template`."""

    key: str
    template: str = "{}"

    def __call__(self, boxes: Sequence[Written]) -> str:
        entries = [{"frame": box.frame, self.key: box.values, "label": box.label} for box in boxes]
        filled = [{key: value for key, value in entry.items() if value} for entry in entries]
        return self.template.format(json.dumps(filled, ensure_ascii=False))
