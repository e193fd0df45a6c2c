"""Question files, and the scan and the view that each question is about."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from volgrid.asking.questions.records import (
    PRESET,
    GroundTruth,
    Question,
    ReferenceBox,
    as_text,
    option_texts,
    read_questions,
    solid_boxes,
)
from volgrid.asking.scan_finder import ScanFinder
from volgrid.disk import visible_files, written_whole
from volgrid.errors import InputError
from volgrid.geometry import Boxes, View
from volgrid.outputs import replacing_file
from volgrid.render import preset
from volgrid.store import Scan

LETTERS = "ABCDEFGH"
_LINES = (".jsonl", ".ndjson")


class TruthBox(ReferenceBox, omit_defaults=True):
    """Written without the fields that it does not have."""


class Truth(GroundTruth, omit_defaults=True):
    diagnosis: Any = None


class Record(Question, omit_defaults=True):
    """A question with the fields that scoring passes over."""

    ground_truth: Truth | None = None
    reasoning: Any = None
    num_slices: int | None = None
    modality: str | None = None
    sentence: str | None = None
    midline: float | str | None = None


class QuestionEntry(NamedTuple):
    record: Record
    place: str

    @property
    def answer(self) -> str:
        return as_text(self.record.answer) or ""

    @property
    def reasoning(self) -> str:
        steps = self.record.reasoning
        return "\n".join(map(str, steps)) if isinstance(steps, list) else as_text(steps) or ""

    @property
    def options(self) -> list[str]:
        return option_texts(self.record.choices, self.record.question)

    @property
    def stem(self) -> str:
        """The question without any options that it lists."""
        return re.split(r"(?:^|\s)\(A\)", self.record.question)[0]

    def listed_boxes(self) -> Boxes:
        """Those of `ground_truth`. An image's have no frame."""
        boxes = (self.record.ground_truth and self.record.ground_truth.bboxes) or []
        frames = [(box.frame or box.slice_num or 0) * (self.record.slice_num is None) for box in boxes]
        try:
            if self.record.ndim == 3:
                return solid_boxes(boxes)
            return Boxes.from_xywh(
                [(box.x, box.y, box.width, box.height) for box in boxes],
                frame=frames,
                label=np.array([box.label or "" for box in boxes], object),
            )
        except InputError:
            raise InputError(
                f"{self.place}: a box in ground_truth has a negative size or frame, or is not finite. Correct it."
            ) from None

    def view(self, scan: Scan) -> View:
        """The saved view, or else the benchmark's own frames: all of them, or at image level the one."""
        try:
            if self.record.view is None:
                view, number = preset(PRESET, scan), self.record.slice_num
                if number is not None and not 1 <= number <= len(view):
                    raise InputError(f"slice_num is {number}, but {scan.key} has 1 to {len(view)}. Count from 1.")
                return view if number is None else view.replace(slices=[number - 1])
            view = View.from_dict(self.record.view)
            if not view.grid.matches(scan.grid):
                raise InputError(
                    f"Its view is of {view.grid}, but {scan.key} is {scan.grid}. Make the questions again."
                )
            if self.record.slice_num is not None and len(view) > 1:
                raise InputError(f"It has a slice_num, but its view has {len(view)} frames. Give an image one frame.")
            return view
        except InputError as error:
            raise InputError(f"{self.place}: {error}") from None


def scan_lookup(finder: ScanFinder) -> Callable[[str], Scan | None]:
    """From a question's key or `volume_id` to its scan, which is remembered for the questions that follow."""

    @lru_cache(4096)
    def find(name: str) -> Scan | None:
        key = finder.key(name.removesuffix(".h5"))
        return finder.store[key] if key else None

    return find


def read_entries(path: Path) -> Iterator[QuestionEntry]:
    """Of a JSON or JSON Lines file, or of a folder of JSON files."""
    for file in _files(path):
        yield from starmap(QuestionEntry, read_questions(file, Record))


def read_whole(path: Path) -> Iterator[dict[str, Any]]:
    """The same records, with every field that they have."""
    return (record for file in _files(path) for record, _ in read_questions(file, dict[str, Any]))


def _files(path: Path) -> list[Path]:
    files = visible_files(path, "*.json") if path.is_dir() else [path]
    if not files:
        raise InputError(f"{path} is a folder without JSON files. Give the question file.")
    return files


def save_records(path: Path, rows: Iterable[Any], command: str, *, force: bool) -> None:
    """As the output of that command."""
    if path.suffix.lower() not in (".json", *_LINES):
        raise InputError(f"{path}: records are written as JSON. Give a name that ends in .json or .jsonl.")
    with replacing_file(path, command, force=force) as draft:
        write_records(draft, rows)


def write_records(path: Path, rows: Iterable[Any]) -> None:
    """One a line, as JSON Lines or as a JSON list."""
    start, between, end = (b"[\n", b",\n", b"\n]\n") if path.suffix.lower() == ".json" else (b"", b"\n", b"\n")
    with written_whole(path) as file:
        file.write(start)
        for at, row in enumerate(rows):
            file.write(between * (at > 0) + msgspec.json.encode(row))
        file.write(end * (file.tell() > 0))
