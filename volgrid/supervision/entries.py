"""A question with its place in its file, and the scan and the view that it is about."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import starmap
from pathlib import Path
from typing import NamedTuple

from volgrid.asking.item_subset import chosen_names, require_some
from volgrid.asking.questions.question_files import read_questions
from volgrid.asking.questions.records import PRESET, Question, as_text, flat_boxes, option_texts, solid_boxes
from volgrid.asking.scan_finder import ScanFinder
from volgrid.errors import InputError
from volgrid.geometry import Boxes, View
from volgrid.render import preset
from volgrid.store import Scan
from volgrid.store.subset import Subset


class QuestionEntry(NamedTuple):
    record: Question
    place: str

    @property
    def answer(self) -> str:
        return as_text(self.record.answer) or ""

    @property
    def reasoning(self) -> str:
        steps = self.record.reasoning
        if isinstance(steps, list):
            return "\n".join(map(str, steps))
        return as_text(steps) or ""

    @property
    def options(self) -> list[str]:
        return option_texts(self.record.choices, self.record.question)

    @property
    def stem(self) -> str:
        """The question without any options that it lists."""
        return re.split(r"(?:^|\s)\(A\)", self.record.question)[0]

    def listed_boxes(self) -> Boxes:
        """Those of `ground_truth`. An image's have no frame."""
        boxes = self.record.boxes
        is_volume = self.record.level == "volume"
        frames = [box.frame or box.slice_num or 0 for box in boxes] if is_volume else [0] * len(boxes)
        try:
            if self.record.ndim == 3:
                return solid_boxes(boxes)
            return flat_boxes(boxes, frames)
        except InputError:
            raise InputError(
                f"{self.place}: a box in ground_truth has a negative size or frame, or is not finite. Correct it."
            ) from None

    def view(self, scan: Scan) -> View:
        """The saved view, or else the benchmark's own frames: all of them, or at image level the one."""
        try:
            if self.record.view is None:
                return self._preset_view(scan)
            return self._checked(View.from_dict(self.record.view), scan)
        except InputError as error:
            raise InputError(f"{self.place}: {error}") from None

    def _preset_view(self, scan: Scan) -> View:
        view = preset(PRESET, scan)
        number = self.record.slice_num
        if number is None:
            return view
        if not 1 <= number <= len(view):
            raise InputError(f"slice_num is {number}, but {scan.key} has 1 to {len(view)}. Count from 1.")
        return view.replace(slices=[number - 1])

    def _checked(self, view: View, scan: Scan) -> View:
        if not view.grid.matches(scan.grid):
            raise InputError(f"Its view is of {view.grid}, but {scan.key} is {scan.grid}. Make the questions again.")
        if self.record.level == "image" and len(view) > 1:
            raise InputError(f"It has a slice_num, but its view has {len(view)} frames. Give an image one frame.")
        return view


def read_entries(path: Path) -> Iterator[QuestionEntry]:
    return starmap(QuestionEntry, read_questions(path))


def subset_test(path: Path, subset: Subset, store: str) -> Callable[[QuestionEntry], bool]:
    """Tells whether a question of the file at `path` is about a scan of the subset."""
    if not subset:
        return lambda entry: True
    chosen = chosen_names(map(_scan_name, read_entries(path)), subset, store)
    require_some(len(chosen))
    return lambda entry: _scan_name(entry) in chosen


def scan_lookup(finder: ScanFinder) -> Callable[[str], Scan | None]:
    """From a question's key or `volume_id` to its scan, which is remembered for the questions that follow."""

    @lru_cache(4096)
    def find(name: str) -> Scan | None:
        key = finder.key(name.removesuffix(".h5"))
        return finder.store[key] if key else None

    return find


def _scan_name(entry: QuestionEntry) -> str:
    return entry.record.scan_name.removesuffix(".h5")
