"""Each family's syntax, written out, and the fast lane: reading back an answer that is exactly in that syntax."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, compress
from operator import not_
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volgrid.answers.labels import LONGEST_LABEL

_DIGITS_ONLY = bytes(byte if byte in b"0123456789." else ord(" ") for byte in range(256))

NOTHING = "No findings."


class BoxColumns(NamedTuple):
    """For each box: the position of its answer, its frame, its four numbers and its label."""

    answer: NDArray[np.int64]
    frames: NDArray[np.int64]
    numbers: NDArray[np.float64]
    labels: NDArray[Any]

    def where(self, kept: NDArray[np.bool_]) -> "BoxColumns":
        return BoxColumns(self.answer[kept], self.frames[kept], self.numbers[kept], self.labels[kept])


Row = tuple[int, Sequence[float], str]
Lane = Callable[[Sequence[str]], BoxColumns]
"""Gives the boxes of those answers that are exactly in a syntax."""


def as_columns(answers: Sequence[Sequence[Row]]) -> BoxColumns:
    frames, numbers, labels = zip(*chain.from_iterable(answers), strict=True) if any(answers) else ((), (), ())
    return BoxColumns(
        np.repeat(np.arange(len(answers)), list(map(len, answers))),
        np.array(frames, np.int64),
        np.fromiter(chain.from_iterable(numbers), np.float64, 4 * len(numbers)).reshape(-1, 4),
        np.array(labels, object),
    )


class WrittenBox(NamedTuple):
    """A box in the dialect's own numbers and order. Frame 0 and an empty label are left out."""

    values: list[float]
    frame: int
    label: str


@dataclass(frozen=True, slots=True)
class Lines:
    """One box a line, after its frame marker. `label` is a template that wraps the written `{box}`."""

    box: str
    label: str = "{box} {label}"

    def __call__(self, boxes: Sequence[WrittenBox]) -> str:
        return "\n".join(map(self._line, boxes)) or NOTHING

    def _line(self, written: WrittenBox) -> str:
        line = self.box.format(*written.values)
        if written.label:
            line = self.label.format(box=line, label=" ".join(written.label.split()))
        return f"Frame {written.frame}: {line}" if written.frame else line

    def lane(self) -> Lane:
        first, *between, last = (re.escape(part).replace(r"\ ", " ?") for part in re.split(r"\{.*?\}", self.box))
        numbers = r"\d{1,9}+(?:\.\d{1,9}+|)".join(["", *between, ""])
        box, after = f"{first}({numbers}){last}", self.label.startswith("{box}")
        label = re.escape(self.label.replace("{box}", "")).replace(r"\{label\}", rf"(.{{0,{LONGEST_LABEL}}}\S)")
        line = f"{box}(?:{label}|) *+" if after else f"(?:|{label}){box}"
        split = re.compile(
            rf"(?:Frame (\d{{1,9}}+)(?:: |(?:,| -|) (?=[<\[]))|(?!Frame )){line}\n|.*+\n", re.ASCII
        ).split

        def read(texts: Sequence[str]) -> BoxColumns:
            parts = split("\n".join([*texts, ""]))  # four to a line, so no object is made for a box
            frames, values, labels = (parts[at::4] for at in ((1, 2, 3) if after else (1, 3, 2)))
            answer = np.repeat(np.arange(len(texts)), [text.count("\n") + 1 for text in texts])
            numbered = np.fromiter(map({one: int(one or -1) for one in set(frames)}.get, frames), np.int64, len(frames))
            odd = np.fromiter(map(not_, values), bool, len(values))
            odd[1:] |= (np.diff(answer) == 0) & np.diff(numbered < 0)  # a frame on some lines, but not on all
            exact = (np.bincount(answer, odd) == 0)[answer]
            text = " ".join(compress(values, exact.tolist())).encode().translate(_DIGITS_ONLY)
            numbers = np.fromstring(text, np.float64 if b"." in text else np.int64, sep=" ").reshape(-1, 4)
            shared: dict[Any, str] = {None: ""}
            named = np.array(list(map(shared.setdefault, labels, labels)), object)
            return BoxColumns(answer[exact], numbered[exact].clip(0), numbers.astype(np.float64), named[exact])

        return read


@dataclass(frozen=True, slots=True)
class JsonList:
    """A list of objects with the box under `key`, set into a `template`."""

    key: str
    template: str = "{}"

    def __call__(self, boxes: Sequence[WrittenBox]) -> str:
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

        return lambda texts: as_columns(list(map(read, texts)))
