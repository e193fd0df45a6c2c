"""Each family's syntax, written out, and the fast lane: reading back an answer that is exactly in that syntax."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volgrid.answers.labels import LONGEST_LABEL

Row = tuple[Any, Any, str]
"""A box's frame, its four numbers and its label. The frame and the numbers may still be text."""
_DIGITS_ONLY = bytes(byte if byte in b"0123456789." else ord(" ") for byte in range(256))

NOTHING = "No findings."


class Lane(NamedTuple):
    """`read` gives an answer's boxes, or none if it is not exactly in the syntax. `values` joins their numbers."""

    read: Callable[[str], Sequence[Row]]
    values: Callable[[list[Any]], NDArray[Any]]


def joined(numbers: list[Sequence[float]]) -> NDArray[np.float64]:
    return np.fromiter(chain.from_iterable(numbers), np.float64, 4 * len(numbers))


def _from_text(numbers: list[str]) -> NDArray[Any]:
    text = " ".join(numbers).encode().translate(_DIGITS_ONLY)
    return np.fromstring(text, np.float64 if b"." in text else np.int64, sep=" ")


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

    def lane(self) -> Lane:
        first, *between, last = (re.escape(part).replace(r"\ ", " ?") for part in re.split(r"\{.*?\}", self.box))
        numbers = r"\d{1,9}+(?:\.\d{1,9}+)?+".join(["", *between, ""])
        box, after = f"{first}({numbers}){last}", self.label.startswith("{box}")
        label = re.escape(self.label.replace("{box}", "")).replace(r"\{label\}", rf"(.{{0,{LONGEST_LABEL}}}\S)")
        line = f"{box}(?:{label})? *+" if after else f"(?:{label})??{box}"
        framed, unframed = (
            re.compile(f"^{frame}{line}$", re.ASCII | re.MULTILINE).findall for frame in (r"Frame (\d{1,9}+): ", "()")
        )

        def read(text: str) -> Sequence[Row]:
            rows = framed(text) if text.startswith("Frame ") else unframed(text)
            if len(rows) != text.count("\n") + 1:
                return ()
            return rows if after else [(frame, values, label) for frame, label, values in rows]

        return Lane(read, _from_text)


@dataclass(frozen=True, slots=True)
class JsonList:
    """A list of objects with the box under `key`, set into a `template`."""

    key: str
    template: str = "{}"

    def __call__(self, boxes: Sequence[Written]) -> str:
        entries = [{"frame": box.frame, self.key: box.values, "label": box.label} for box in boxes]
        filled = [{key: value for key, value in entry.items() if value} for entry in entries]
        return self.template.format(json.dumps(filled, ensure_ascii=False))

    def lane(self) -> Lane:
        """Any spacing and order of keys will do, and so will a code fence."""
        import msgspec

        frame = Annotated[int, msgspec.Meta(ge=0, lt=10**9)]
        fields: Any = [("frame", frame, 0), (self.key, tuple[float, float, float, float]), ("label", str, "")]
        entry = msgspec.defstruct("Entry", fields, kw_only=True, forbid_unknown_fields=True, gc=False)
        decode = msgspec.json.Decoder(list[entry]).decode  # type: ignore[valid-type]
        before, after = self.template.format("\0").split("\0")

        def read(text: str) -> Sequence[Row]:
            if text.startswith("```json") and text.endswith("```"):
                text = text[len("```json") : -len("```")].strip()
            if not (text.startswith(before) and text.endswith(after)):
                return ()
            try:
                entries = decode(text[len(before) : len(text) - len(after)])
            except ValueError:
                return ()
            if "\\" in text or text.count(f'"{self.key}"') != len(entries):  # an escape, or a key given twice
                return ()
            return list(map(msgspec.structs.astuple, entries))

        return Lane(read, joined)
